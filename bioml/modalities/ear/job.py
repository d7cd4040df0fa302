"""The ear modality: it identifies ears or finds them, as `method` says."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bioml.data.boxes import draw_boxes
from bioml.data.samples import Sample
from bioml.data.sources import Source
from bioml.jobs.job import Experiment, Fitted, Modality, Output, Table
from bioml.jobs.match.plugins import with_plugin
from bioml.jobs.pipeline import ACQUISITION, Recipe
from bioml.modalities.ear.config import EarConfig
from bioml.modalities.ear.databases import LAYOUTS
from bioml.modalities.ear.recipes import Framing, make_recipe, network_input, search
from bioml.runtime.errors import InputError
from bioml.runtime.progress import log


def _synthesize(config: EarConfig) -> list[Sample]:
    from bioml.modalities.ear.synthetic import synthesize

    return synthesize(config.synthetic, config.seed, photos=config.detects or bool(config.detector))


def _recipe(config: EarConfig) -> Recipe | None:
    return None if config.detects else with_plugin(make_recipe(config), config)


def _experiment(config: EarConfig, *fields: Any) -> Experiment:
    from bioml.modalities.ear.finding import DetectionExperiment  # A gallery needs neither.
    from bioml.modalities.ear.identifying import EarExperiment

    if recipe := _recipe(config):
        return EarExperiment(config, *fields, recipe=recipe)
    if config.plugin:
        raise InputError("an ear detector takes no plugin: use a config that identifies ears")
    return DetectionExperiment(config, *fields)


def _predict(config: EarConfig, model: Fitted, sample: Sample) -> Iterator[Output]:
    pixels, detector = (
        sample.read_colour(),
        model.states.get("detector", model.states.get(ACQUISITION)),
    )
    found = search(pixels, detector)
    if not config.detects:
        framing = make_recipe(config).acquisition.settings
        assert isinstance(framing, Framing)
        yield "crop", network_input(framing, pixels, found)
    found = found[found[:, 4] >= config.least_score]
    if not len(found):
        log.info(f"{sample.name}: no ear was found")
    if detector is not None:
        rows = [(*np.round(box[:4], 1).tolist(), round(float(box[4]), 4)) for box in found]
        yield "boxes", Table(("x", "y", "width", "height", "score"), rows)
    yield "overlay", draw_boxes(pixels, found)


def _learned(config: EarConfig) -> set[str]:
    if not (recipe := _recipe(config)):
        return {"detector"}
    return recipe.learned | ({ACQUISITION} if config.detector else set())


EAR = Modality(
    config=EarConfig,
    source=lambda config: Source(LAYOUTS, needs="path" if config.detects else "subject"),
    synthesize=_synthesize,
    experiment=_experiment,
    learned_stages=_learned,
    predict=_predict,
    headline=("rank1", "eer", "ap", "precision", "recall", "window_accuracy", "fta"),
    recipe=_recipe,
)
