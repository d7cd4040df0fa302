"""From a photo or a crop to an ear's template."""

from typing import Any

import numpy as np
from PIL import Image

from bioml.data.acquisition import Acquisition, Pictures
from bioml.data.boxes import draw_boxes
from bioml.jobs.job import State
from bioml.jobs.match.stages import COSINE, draw_vector
from bioml.jobs.pipeline import Recipe, Stage
from bioml.modalities.ear import detector, networks, windows
from bioml.modalities.ear.config import EarConfig
from bioml.modalities.ear.views import shrunk
from bioml.models.ear_cnn import WINDOW
from bioml.runtime.config import Settings
from bioml.runtime.errors import AcquisitionError

_SMALLEST = 8
_KEPT_SIDE = 256  # of a training crop in memory


class Framing(Settings):
    size: tuple[int, int]
    grey: bool
    least_score: float


def make_recipe(config: EarConfig) -> Recipe:
    large = config.method == "embedding"
    size = config.embedding.size if large else (WINDOW, WINDOW)
    framing = Framing(size=size, grey=not large, least_score=config.least_score)
    acquisition = Acquisition(
        framing,
        _extract,
        _draw,
        show=np.asarray,
        image=_as_floats,
        shape=(*size, 3) if large else size,
        uses_jax=True,
        colour=True,
    )
    template = networks.embed if large else networks.class_shares
    stage = Stage("template", Settings(), template, draw_vector)
    return Recipe(acquisition, (stage,), COSINE, frozenset({stage.name}))


def find_ears(state: State, pixels: np.ndarray) -> np.ndarray:
    """Rows of x, y, width, height and score, the best first, by either kind of detector."""
    return (windows if "aspect" in state else detector).find_ears(state, Image.fromarray(pixels))


def search(pixels: np.ndarray, finder: State | None) -> np.ndarray:
    """Scored boxes, the best first. Without a detector, the whole image is surely an ear."""
    if finder is None:
        return np.array([[0, 0, pixels.shape[1], len(pixels), 1.0]])
    return find_ears(finder, pixels)


def cropped_ear(least_score: float, pixels: np.ndarray, found: np.ndarray) -> Image.Image:
    if not len(found) or found[0, 4] < least_score:
        raise AcquisitionError("no ear was found: lower least_score if there is one")
    x, y, width, height = np.round(found[0, :4]).astype(int)
    pixels = pixels[y : y + height, x : x + width]
    if min(pixels.shape[:2]) < _SMALLEST:
        raise AcquisitionError(f"the ear is under {_SMALLEST} pixels a side: too small to identify")
    crop = shrunk(pixels, _KEPT_SIDE)
    if np.ptp(np.asarray(crop), axis=(0, 1)).max() < 4:
        raise AcquisitionError("the image is blank")
    return crop


def network_input(settings: Framing, pixels: np.ndarray, found: np.ndarray) -> np.ndarray:
    crop = cropped_ear(settings.least_score, pixels, found)
    if settings.grey:
        return np.asarray(crop.convert("L").resize(settings.size[::-1], Image.Resampling.BILINEAR))
    return np.asarray(crop.resize(settings.size[::-1], Image.Resampling.BICUBIC))


def _extract(settings: Framing, pixels: np.ndarray, finder: State | None = None) -> np.ndarray:
    return network_input(settings, pixels, search(pixels, finder))


def _draw(settings: Framing, pixels: np.ndarray, finder: State | None = None) -> Pictures:
    found = search(pixels, finder)[:1]
    return {
        "overlay": draw_boxes(pixels, found, side=640),
        "crop": network_input(settings, pixels, found),
    }


def _as_floats(crop: Any) -> Any:
    return crop / np.float32(255)
