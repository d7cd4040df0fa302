"""The ear recipes: the paper's identifier, and the two detectors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bioml.data.boxes import draw_boxes
from bioml.data.pictures import Pictures
from bioml.data.protocols import shuffled_owners
from bioml.data.samples import Sample
from bioml.jobs.detect import read_marked
from bioml.jobs.fitted import State
from bioml.jobs.match.comparisons import COSINE
from bioml.jobs.recipe import Acquisition, Recipe, Size, Stage, TrainingSet
from bioml.modalities.ear import detector, identifier, roi, windows
from bioml.modalities.ear.config import EarConfig
from bioml.modalities.ear.views import MarkedPhoto, marked_photo
from bioml.models.ear_cnn import WINDOW
from bioml.runtime.config import Settings
from bioml.runtime.errors import InputError

_PEOPLE_A_VALIDATING_ONE = 8


def make_acquisition(config: EarConfig) -> Acquisition:
    large = config.asks_for_embedding
    size = config.embedding.size if large else (WINDOW, WINDOW)
    return Acquisition(
        roi.Framing(size=size, grey=not large, least_score=config.least_score),
        roi.acquire,
        roi.draw_ear,
        shape=(*size, 3) if large else size,
        image=_as_floats,
        show=np.asarray,
        ready_made=roi.ready_made,
        borrows="detector" if config.detector else None,
        colour=True,
    )


def make_recipe(config: EarConfig, acquisition: Acquisition) -> Recipe:
    fit = partial(identifier.train_identifier, config, acquisition)
    stage = Stage("template", Settings(), identifier.class_shares, fit=fit, tuned=True)
    return Recipe(acquisition, (stage,), COSINE)


def detector_recipe(config: EarConfig) -> Recipe:
    """A detector is all acquisition: it gives scored boxes."""
    fit = partial(_train_detector, config)
    return Recipe(
        Acquisition(Settings(), _detect, _draw, shape=(0, 5), fit=fit, colour=True, name="detector")
    )


def _detect(_: Settings, state: State, pixels: np.ndarray, size: Size) -> np.ndarray:
    return roi.find_ears(state, pixels)


def _draw(_: Settings, state: State, pixels: np.ndarray) -> Pictures:
    return {"overlay": draw_boxes(pixels, roi.find_ears(state, pixels))}


def _train_detector(config: EarConfig, data: TrainingSet) -> State:
    if config.method == "detector" and not _has_masks(data.samples):
        raise InputError("the data marks no ears to train on: give a manifest with a 'mask' column")
    learning, validating = data.samples, data.validation
    if config.method == "detector":
        validating = []
    elif config.training.patience and not validating:
        people = shuffled_owners(data.samples, data.seed)
        held_out = set(people[: len(people) // _PEOPLE_A_VALIDATING_ONE])
        learning = [sample for sample in data.samples if sample.owner not in held_out]
        validating = [sample for sample in data.samples if sample.owner in held_out]

    def read(samples: Sequence[Sample]) -> list[MarkedPhoto]:
        photos = data.each(lambda s: marked_photo(*read_marked(s)), samples, "Reading photos")
        return list(photos.values())

    marked = read(learning)
    if not any(len(boxes) for _, boxes in marked):
        raise data.too_few("a photo with an ear in it")
    if config.method == "detector":
        return detector.train_detector(config, marked, data.folder)
    return windows.train_windows(config, marked, read(validating), data.folder)


def _has_masks(samples: Sequence[Sample]) -> bool:
    return any(sample.mask is not None for sample in samples)


def _as_floats(crop: Any) -> Any:
    return crop / np.float32(255)
