"""From a print of any size and turn to what a network sees: upright pixels, or their field."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw
from scipy import ndimage

from bioml import ops
from bioml.data.images import to_picture
from bioml.data.pictures import stretched
from bioml.jobs.outcome import Outcome
from bioml.jobs.quality import Factors
from bioml.modalities.fingerprint import compass
from bioml.modalities.fingerprint.config import FingerprintConfig, Scan
from bioml.modalities.fingerprint.finder import find_print, within
from bioml.modalities.fingerprint.framing import Frame, between_margins, cut_out, resampled, square
from bioml.modalities.fingerprint.overlap import crossed_share
from bioml.modalities.fingerprint.quality import print_factors, require_one_print
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.errors import AcquisitionError

FIELD = 96, 96, 6
_SIDE = 480  # pixels of the square that the field is computed on
_CELL = _SIDE // FIELD[0]
_SMALLEST = 160  # pixels along the longer side
_MOST_TILT = np.radians(25)  # Classifiers learn to bear this, so such a print is left as it is.
_LEAST_DRAWN_COHERENCE = 0.15
_CORNERS = "top_left", "top_right", "bottom_right", "bottom_left"  # of the upright print

_orientations = tuned_jit(ops.ridge_orientations)


class Upright(NamedTuple):
    """A framed print that points up."""

    frame: Frame
    field: Float[np.ndarray, "96 96 6"]
    factors: Factors


def acquire(config: FingerprintConfig, image: Float[np.ndarray, "h w"]) -> Outcome:
    """Its value is a float16 field of shape `FIELD`, or eight-bit pixels as (side, side, 1)."""
    return _prepared(config, set_upright(image))


def ready_made(config: FingerprintConfig, image: Float[np.ndarray, "h w"]) -> Outcome:
    """For a print that is upright and framed already."""
    if image.min() == image.max():
        raise AcquisitionError("no fingerprint: the image is blank")
    frame = Frame(image, outline=np.zeros(0, complex), origin=0j)
    return _prepared(config, Upright(frame, _field(image), {}))


def _prepared(config: FingerprintConfig, upright: Upright) -> Outcome:
    frame, field, factors = upright
    corners = [(float(corner.real), float(corner.imag)) for corner in frame.corners]
    landmarks = dict(zip(_CORNERS, corners, strict=True))
    if config.network.kind == "field":
        return Outcome(field.astype(np.float16), factors, landmarks)
    pixels = square(frame.pixels, config.scan.side)
    normalised = 0.5 + (pixels - pixels.mean()) / (5 * pixels.std())
    picture = _with_noisy_border(to_picture(normalised), config.scan.noisy_border)
    return Outcome(picture[..., None], factors, landmarks)


def _with_noisy_border(picture: np.ndarray, share: float) -> np.ndarray:
    """The paper's test of attention to the middle. Each print has its own noise, every time."""
    width = round(share * len(picture))
    if not width:
        return picture
    noisy = np.random.default_rng(int(picture.sum())).integers(256, size=picture.shape, dtype="u1")
    noisy[width:-width, width:-width] = picture[width:-width, width:-width]
    return noisy


def set_upright(image: Float[np.ndarray, "h w"]) -> Upright:
    """Find the print and turn it up. One that fills its image and points up is only trimmed."""
    if max(image.shape) < _SMALLEST:
        raise AcquisitionError(
            f"no fingerprint, or one under {_SMALLEST} pixels long: too small to show its ridges"
        )
    region = find_print(image)
    frame = between_margins(image, region) or cut_out(image, region, 0.0)
    field = _field(frame.pixels)
    bearing = compass.take_bearing(_flow(frame, field))
    crossed = crossed_share(frame, region.period)
    require_one_print(region, bearing, crossed)
    factors = print_factors(region, bearing, crossed)
    quarters = round(bearing.turn / (np.pi / 2))
    if abs(bearing.turn - quarters * np.pi / 2) > _MOST_TILT:
        frame = cut_out(image, region, bearing.turn)
    elif quarters:
        frame = frame.quarter_turned(quarters)
    else:
        return Upright(frame, field, factors)
    return Upright(frame, _field(frame.pixels), factors)


def draw_overlay(
    image: Float[np.ndarray, "h w"], acquired: Outcome, caption: str = ""
) -> np.ndarray:
    """The upright print with its ridges' orientations."""
    origin, right, _, bottom = (complex(*acquired.landmarks[name]) for name in _CORNERS)
    size = round(abs(right - origin)), round(abs(bottom - origin))
    # Past the image lies white, so it is the negative that is resampled.
    pixels = 1 - resampled(1 - image, origin, (right - origin) / size[0], size)
    picture = Image.fromarray(stretched(square(pixels, _SIDE))).convert("RGB")
    pen = ImageDraw.Draw(picture)
    field = acquired.value if acquired.value.shape == FIELD else _field(pixels)
    field = field[2::4, 2::4].astype(np.float32)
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


def _field(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(_orientations(square(pixels, _SIDE)))


def _flow(frame: Frame, field: np.ndarray) -> np.ndarray:
    """The coarse orientations within the outline, in a square that just holds it."""
    outline = frame.outline
    middle = (
        complex(outline.real.min() + outline.real.max(), outline.imag.min() + outline.imag.max())
        / 2
    )
    side = max(np.ptp(outline.real), np.ptp(outline.imag))
    y, x = (np.indices((compass.SIDE, compass.SIDE)) + 0.5) / compass.SIDE - 0.5
    places = middle + side * (x + 1j * y)
    height, width = frame.pixels.shape
    from_middle = (places - complex(width, height) / 2) / max(height, width)
    cells = len(field) * (np.stack([from_middle.imag, from_middle.real]) + 0.5) - 0.5
    flow = ndimage.map_coordinates(field[..., 2] + 1j * field[..., 3], cells, order=1)
    return np.asarray(flow * within(outline, places))
