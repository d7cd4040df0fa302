"""From a print of any size to what a network sees: a square of pixels, or an orientation field."""

from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw
from scipy import fft, ndimage

from bioml import ops
from bioml.data.images import resize, to_picture
from bioml.data.pictures import stretched
from bioml.modalities.fingerprint.config import FingerprintConfig, Scan
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.errors import AcquisitionError

FIELD = 96, 96, 6
_SIDE = 480  # pixels of the square that the field is computed on
_CELL = _SIDE // FIELD[0]
_WORKING_SIDE = 768  # pixels, for finding margins and counting ridges
_PAPER_PERCENTILE = 85

# What tells a print from a blank margin. Activity is the mean step along a row or a column.
_ACTIVE_SHARE = 0.12  # of the 90th percentile of the activity
_LEAST_ACTIVITY = 1e-4
_FEWEST_ACTIVE_LINES = 16

# What tells one upright print from other images. An aspect is the width over the height.
_SMALLEST = 160  # pixels along the longer side
_LEAST_ASPECT = 0.33
_MOST_ASPECT = 1.6
_SLAP_ASPECT = 1.2  # A wider image may hold several fingers, so its ridges are counted.
_MOST_RIDGES = 115  # across one rolled print; four fingers side by side have more
_RIDGE_COHERENCE = 0.35  # A cell shows ridges above this coherence
_RIDGE_CONTRAST = 0.4  # and this contrast.
_LEAST_RIDGED_SHARE = 0.1  # of the cells
_LEAST_FINE_SHARE = 0.025  # of the contrast that is as fine as ridges

_LEAST_DRAWN_COHERENCE = 0.15

_orientations = tuned_jit(ops.ridge_orientations)


def prepare(config: FingerprintConfig, image: Float[np.ndarray, "h w"]) -> np.ndarray:
    """A float16 field of shape `FIELD`, or eight-bit pixels of shape (side, side, 1)."""
    framed = _frame(image)
    square = _square(framed, _SIDE)
    field = np.asarray(_orientations(square))
    _require_ridges(framed, square, field)
    if config.network.kind == "field":
        return field.astype(np.float16)
    pixels = _square(framed, config.scan.side)
    normalised = 0.5 + (pixels - pixels.mean()) / (5 * pixels.std())
    return to_picture(normalised)[..., None]


def draw_overlay(image: Float[np.ndarray, "h w"], caption: str = "") -> np.ndarray:
    """The framed print with its ridges' orientations."""
    pixels = _square(_frame(image), _SIDE)
    picture = Image.fromarray(stretched(pixels)).convert("RGB")
    pen = ImageDraw.Draw(picture)
    field = np.asarray(_orientations(pixels))[2::4, 2::4]
    for (y, x), doubled in np.ndenumerate(field[..., 2] + 1j * field[..., 3]):
        middle = 4 * _CELL * complex(x + 0.5, y + 0.5)
        half = 8j * np.sqrt(doubled)  # The root halves the angle; ridges run across the gradient.
        if abs(doubled) > _LEAST_DRAWN_COHERENCE:
            pen.line([(p.real, p.imag) for p in (middle - half, middle + half)], (255, 60, 30), 2)
    pen.text((8, _SIDE - 32), caption, "yellow", font_size=22, stroke_width=3, stroke_fill="black")
    return np.asarray(picture)


def mirror(inputs: Any) -> Any:
    """Left for right, in NumPy or JAX. That also negates the sines of a field's angles."""
    is_field = inputs.shape[-1] > 1
    signs = np.array([1, -1, 1, -1, 1, 1] if is_field else [1], inputs.dtype)
    return inputs[..., ::-1, :] * np.expand_dims(signs, tuple(range(inputs.ndim - 1)))


def fixed_crops(settings: Scan, pixels: Any) -> list[Any]:
    """The centre; with `five_crops`, also the corners."""
    spare = settings.side - settings.crop
    corners = [(spare // 2, spare // 2)]
    if settings.five_crops:
        corners += [(y, x) for y in (0, spare) for x in (0, spare)]
    return [pixels[y : y + settings.crop, x : x + settings.crop] for y, x in corners]


def _require_ridges(framed: np.ndarray, square: np.ndarray, field: np.ndarray) -> None:
    shape = framed.shape
    height, width = shape
    if max(shape) < _SMALLEST:
        raise AcquisitionError(
            f"the print is under {_SMALLEST} pixels long: too small to show its ridges"
        )
    several = width > _SLAP_ASPECT * height and _ridges_across(framed) > _MOST_RIDGES
    if several or not _LEAST_ASPECT < width / height < _MOST_ASPECT:
        raise AcquisitionError("too long or too wide for one upright print: cut each print out")
    top, left = (round(len(field) * (1 - side / max(shape)) / 2) for side in shape)
    cells = field[top : len(field) - top, left : len(field) - left]  # without the square's padding
    coherence = np.hypot(cells[..., 2], cells[..., 3])
    contrast = cells[..., 4]
    ridged = np.mean((coherence > _RIDGE_COHERENCE) & (contrast > _RIDGE_CONTRAST))
    # The field is blind to contrast, so it finds directions in smooth shading too.
    pixels = square[_CELL * top : _SIDE - _CELL * top, _CELL * left : _SIDE - _CELL * left]
    fine = np.median(np.abs(pixels - ndimage.uniform_filter(pixels, 9))) / pixels.std()
    if ridged < _LEAST_RIDGED_SHARE or fine < _LEAST_FINE_SHARE:
        raise AcquisitionError("no fingerprint: too little of the image shows ridges")


def _ridges_across(image: np.ndarray) -> int:
    """How many ridges would fit along the longer side: the peak of the slopes' spectrum."""
    power = np.abs(fft.rfft2(_square(image, _WORKING_SIDE) - image.mean())) ** 2
    waves_down = fft.fftfreq(_WORKING_SIDE, 1 / _WORKING_SIDE)[:, None]
    waves_across = np.arange(_WORKING_SIDE // 2 + 1)
    waves = np.hypot(waves_down, waves_across).astype(int)
    rings = np.bincount(waves.ravel(), (power * waves**2).ravel())[:300]
    return int(ndimage.gaussian_filter1d(rings, 6).argmax())


def _frame(image: np.ndarray) -> np.ndarray:
    """The image without its blank margins."""
    if min(image.shape) < 2:
        raise AcquisitionError("no fingerprint: the image is a single line")
    shrink = min(1, _WORKING_SIDE / max(image.shape))
    small = resize(image, *np.ceil(np.array(image.shape) * shrink))
    bounds = []
    for axis in (1, 0):
        activity = np.abs(np.diff(small, axis=axis)).mean(axis=axis)
        threshold = max(_ACTIVE_SHARE * np.percentile(activity, 90), _LEAST_ACTIVITY)
        active = np.flatnonzero(activity > threshold)
        if len(active) < _FEWEST_ACTIVE_LINES:
            raise AcquisitionError("no fingerprint: the image is blank, or black on transparent")
        in_small = np.array([active[0], active[-1] + 1])
        start, stop = in_small * image.shape[1 - axis] // len(activity)
        bounds.append(slice(start, stop))
    return image[tuple(bounds)]


def _square(image: np.ndarray, side: int) -> np.ndarray:
    """Resized to fit, and padded with the grey of its paper."""
    shape = np.maximum(np.round(np.array(image.shape) * side / max(image.shape)).astype(int), 1)
    margins = [(spare // 2, spare - spare // 2) for spare in side - shape]
    fitted = resize(image, *shape)
    paper = np.percentile(fitted[::4, ::4], _PAPER_PERCENTILE)
    return np.pad(fitted, margins, "linear_ramp", end_values=paper)
