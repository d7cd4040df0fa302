"""The ear modality: it identifies ears or finds them, as `method` says."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bioml.data.boxes import draw_boxes
from bioml.data.samples import Sample
from bioml.data.sources import Source
from bioml.ear.config import EarConfig
from bioml.ear.databases import LAYOUTS
from bioml.ear.recipes import Framing, make_recipe, network_input, search
from bioml.errors import InputError
from bioml.job import Experiment, Fitted, Modality, Output, Table
from bioml.matching.plugins import with_plugin
from bioml.pipeline import ACQUISITION, Recipe
from bioml.progress import say


def _synthesize(config: EarConfig) -> list[Sample]:
    from bioml.ear.synthetic import synthesize

    return synthesize(config.synthetic, config.seed, photos=config.detects or bool(config.detector))


def _recipe(config: EarConfig) -> Recipe | None:
    return None if config.detects else with_plugin(make_recipe(config), config)


def _experiment(config: EarConfig, *fields: Any) -> Experiment:
    from bioml.ear.finding import DetectionExperiment  # A gallery needs neither.
    from bioml.ear.identifying import EarExperiment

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
        say(f"{sample.name}: no ear was found")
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
