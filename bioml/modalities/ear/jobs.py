"""What bioml does with ears: it identifies them, or detects them in photos."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bioml.data.boxes import draw_boxes
from bioml.data.samples import Sample
from bioml.data.sources import Source
from bioml.jobs.fitted import Fitted
from bioml.jobs.job import Job, Product, Table
from bioml.jobs.match.job import matching_job
from bioml.modalities.ear.config import EarConfig, EarDetectorConfig
from bioml.modalities.ear.databases import LAYOUTS
from bioml.modalities.ear.recipes import detector_recipe, make_acquisition, make_recipe
from bioml.modalities.ear.roi import find_ears, search
from bioml.runtime.progress import log


def _synthesize(config: EarConfig) -> list[Sample]:
    from bioml.modalities.ear.synthetic import synthesize  # SciPy's splines are slow to import.

    photos = isinstance(config, EarDetectorConfig) or bool(config.detector)
    return synthesize(config.synthetic, config.seed, photos=photos)


def _predict_crop(config: EarConfig, model: Fitted, sample: Sample) -> Iterator[Product]:
    if config.plugged and config.plugged.find_roi:
        yield from _MATCH.predict(config, model, sample)
        return
    acquisition = make_acquisition(config)
    detector = model.states.get(acquisition.name, {})
    outcome = acquisition.acquire(detector, sample)
    yield "quality", outcome.quality
    yield "crop", outcome.value
    pixels = sample.read_colour()
    found = search(pixels, detector)
    if detector:
        yield from _boxes(config, sample, pixels, found)
    else:
        yield "overlay", draw_boxes(pixels, found)


def _predict_boxes(config: EarConfig, model: Fitted, sample: Sample) -> Iterator[Product]:
    pixels = sample.read_colour()
    yield from _boxes(config, sample, pixels, find_ears(model.states["detector"], pixels))


def _boxes(
    config: EarConfig, sample: Sample, pixels: np.ndarray, found: np.ndarray
) -> Iterator[Product]:
    found = found[found[:, 4] >= config.least_score]
    if not len(found):
        log.info(f"{sample.name}: no ear was found")
    rows = [(*np.round(box[:4], 1).tolist(), round(float(box[4]), 4)) for box in found]
    yield "boxes", Table(("x", "y", "width", "height", "score"), rows)
    yield "overlay", draw_boxes(pixels, found)


_MATCH = matching_job(EarConfig, make_acquisition, make_recipe, _synthesize, LAYOUTS)
JOBS = {
    "match": replace(
        _MATCH,
        evaluator="bioml.modalities.ear.experiments:EarExperiment",
        predict=_predict_crop,
        headline=("rank1", "eer", "fta"),
    ),
    "detect": Job(
        config=EarDetectorConfig,
        source=Source(LAYOUTS, needs="path"),
        synthesize=_synthesize,
        recipe=detector_recipe,
        evaluator="bioml.modalities.ear.experiments:EarDetection",
        predict=_predict_boxes,
        headline=("ap", "precision", "recall", "window_accuracy", "fta"),
    ),
}
