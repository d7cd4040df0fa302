"""The matching job of any modality, from its acquisition and its own features."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from bioml.data.layouts import Layout
from bioml.data.samples import Sample
from bioml.data.sources import Source
from bioml.jobs.fitted import Fitted
from bioml.jobs.job import Job, Product
from bioml.jobs.match.config import MatchConfig
from bioml.jobs.match.plugins import plugged_acquisition, plugged_recipe
from bioml.jobs.recipe import Acquisition, Recipe


def matching_job(
    config: type[MatchConfig],
    acquisition: Callable[[Any], Acquisition],
    own_recipe: Callable[[Any, Acquisition], Recipe],
    synthesize: Callable[[Any], Iterable[Sample]],
    layouts: Sequence[Layout] = (),
    *,
    headline: tuple[str, ...] = (),
) -> Job:
    """Plug-ins and the embedding stage come with it. The functions take a config first."""

    def acquisition_of(config: MatchConfig) -> Acquisition:
        return plugged_acquisition(config, acquisition(config))

    def recipe(config: MatchConfig) -> Recipe:
        return plugged_recipe(config, acquisition_of(config), own_recipe)

    return Job(
        config=config,
        source=Source(layouts),
        synthesize=synthesize,
        recipe=recipe,
        evaluator="bioml.jobs.match.experiment:MatchExperiment",
        predict=partial(_predict, acquisition_of),
        plugin_shape=lambda config: acquisition(config).shape,
        headline=("rank1", "eer", "fnmr_at_fmr_0.001", "fta", *headline),
    )


def _predict(
    acquisition_of: Callable[[Any], Acquisition], config: MatchConfig, model: Fitted, sample: Sample
) -> Iterator[Product]:
    acquisition = acquisition_of(config)
    state = model.states.get(acquisition.name, {})
    yield "quality", acquisition.acquire(state, sample).quality
    yield from acquisition.pictures(state, sample).items()
