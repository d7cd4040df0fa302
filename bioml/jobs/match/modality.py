"""A whole modality from a function that gives its recipe."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bioml.data.layouts import Layout
from bioml.data.samples import Sample
from bioml.data.sources import Source
from bioml.jobs.job import Experiment, Fitted, Modality, Output
from bioml.jobs.match.config import MatchConfig, Synthetic
from bioml.jobs.match.plugins import with_plugin
from bioml.jobs.pipeline import Recipe


def matching_modality(
    config: type[MatchConfig],
    make_recipe: Callable[[Any], Recipe],
    synthesize: Callable[[Synthetic, int], list[Sample]],
    layouts: Sequence[Layout] = (),
    *,
    headline: tuple[str, ...] = (),
) -> Modality:
    def recipe(config: MatchConfig) -> Recipe:
        return with_plugin(make_recipe(config), config)

    def experiment(config: MatchConfig, *fields: Any) -> Experiment:
        from bioml.jobs.match.experiment import MatchExperiment  # A gallery needs none of it.

        return MatchExperiment(config, *fields, recipe=recipe(config))

    def predict(config: MatchConfig, model: Fitted, sample: Sample) -> Iterator[Output]:
        acquire = make_recipe(config).acquirer(model)
        yield from acquire.apply(acquire.draw, sample).items()

    return Modality(
        config=config,
        source=lambda _: Source(layouts),
        synthesize=lambda config: synthesize(config.synthetic, config.seed),
        experiment=experiment,
        learned_stages=lambda config: recipe(config).learned,
        predict=predict,
        headline=("rank1", "eer", "fnmr_at_fmr_0.001", "fta", *headline),
        recipe=recipe,
    )
