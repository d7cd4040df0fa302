"""From a photo or a crop to the ear that a network sees."""

from typing import Any

import numpy as np
from PIL import Image

from bioml.data.boxes import draw_boxes
from bioml.data.pictures import Pictures
from bioml.jobs.fitted import State
from bioml.jobs.outcome import Outcome
from bioml.jobs.quality import ramp
from bioml.jobs.recipe import Size
from bioml.modalities.ear import detector, quality, windows
from bioml.modalities.ear.views import shrunk
from bioml.runtime.config import Settings
from bioml.runtime.errors import AcquisitionError

_SMALLEST = 8
_KEPT_SIDE = 256  # of a crop, unless a larger ROI is asked for
_BLANK_RANGE = 4  # grey levels
_OVERLAY_SIDE = 640
_SURE_SCORE = 0.8  # of a detector. Below it, the quality falls by up to half.


class Framing(Settings):
    size: tuple[int, int]
    grey: bool
    least_score: float


def acquire(settings: Framing, finder: State, pixels: np.ndarray, size: Size) -> Outcome:
    found = search(pixels, finder)
    outcome, measures = _assessed(settings, pixels, found, size)
    quality.require_ear(measures)
    if not finder:
        return outcome
    x, y, width, height, score = found[0].tolist()
    unsure = ramp(score, fatal=-_SURE_SCORE, perfect=_SURE_SCORE)
    return Outcome(
        outcome.value,
        {**outcome.factors, "the detector is unsure of the ear": unsure},
        {"top_left": (x, y), "bottom_right": (x + width, y + height)},
    )


def ready_made(settings: Framing, pixels: np.ndarray, size: Size) -> Outcome:
    return _assessed(settings, pixels, search(pixels, {}), size)[0]


def draw_ear(settings: Framing, finder: State, pixels: np.ndarray) -> Pictures:
    found = search(pixels, finder)[:1]
    return {
        "overlay": draw_boxes(pixels, found, side=_OVERLAY_SIDE),
        "crop": network_input(settings, pixels, found, settings.size),
    }


def find_ears(state: State, pixels: np.ndarray) -> np.ndarray:
    """Rows of x, y, width, height and score, the best first, by either kind of detector."""
    return (windows if "aspect" in state else detector).find_ears(state, Image.fromarray(pixels))


def search(pixels: np.ndarray, finder: State) -> np.ndarray:
    """Scored boxes, the best first. Without a detector, the whole image is surely an ear."""
    if not finder:
        return np.array([[0, 0, pixels.shape[1], len(pixels), 1.0]])
    return find_ears(finder, pixels)


def cropped_ear(
    least_score: float, pixels: np.ndarray, found: np.ndarray, side: int = _KEPT_SIDE
) -> Image.Image:
    if not len(found) or found[0, 4] < least_score:
        raise AcquisitionError("no ear was found: lower least_score if there is one")
    x, y, width, height = np.round(found[0, :4]).astype(int)
    pixels = pixels[y : y + height, x : x + width]
    if min(pixels.shape[:2]) < _SMALLEST:
        raise AcquisitionError(f"the ear is under {_SMALLEST} pixels a side: too small to identify")
    crop = shrunk(pixels, side)
    if np.ptp(np.asarray(crop), axis=(0, 1)).max() < _BLANK_RANGE:
        raise AcquisitionError("the image is blank")
    return crop


def network_input(settings: Any, pixels: np.ndarray, found: np.ndarray, size: Any) -> np.ndarray:
    return _resized(settings, _crop(settings, pixels, found, size), size)


def _assessed(
    settings: Framing, pixels: np.ndarray, found: np.ndarray, size: Size
) -> tuple[Outcome, quality.Measures]:
    crop = _crop(settings, pixels, found, size)
    measures = quality.measure(crop)
    factors = quality.factors(measures, min(found[0, 2:4]))
    return Outcome(_resized(settings, crop, size), factors), measures


def _crop(settings: Any, pixels: np.ndarray, found: np.ndarray, size: Any) -> Image.Image:
    side = _KEPT_SIDE if tuple(size) == settings.size else max(_KEPT_SIDE, *size)
    return cropped_ear(settings.least_score, pixels, found, side)


def _resized(settings: Any, crop: Image.Image, size: Any) -> np.ndarray:
    if settings.grey:
        return np.asarray(crop.convert("L").resize(size[::-1], Image.Resampling.BILINEAR))
    return np.asarray(crop.resize(size[::-1], Image.Resampling.BICUBIC))
