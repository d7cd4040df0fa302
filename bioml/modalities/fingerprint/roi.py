"""From a print of any size to what a network sees: a square of pixels, or an orientation field."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from PIL import Image, ImageDraw
from scipy import fft, ndimage

from bioml import ops
from bioml.data.images import resize, to_picture
from bioml.data.pictures import stretched
from bioml.modalities.fingerprint.config import Augment, FingerprintConfig, Scan
from bioml.ops.fusion import materialize
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.errors import AcquisitionError

FIELD = 96, 96, 6
_SIDE = 480
_CELL = _SIDE // FIELD[0]
_SMALLEST = 160
_FINE = 0.025  # the least share of the contrast that is as fine as ridges
_MOST_RIDGES = 115  # across one rolled print; four fingers side by side have more
_RIDGED = 0.1  # the least share of a frame with coherent ridges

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
    return to_picture(0.5 + (pixels - pixels.mean()) / (5 * pixels.std()))[..., None]


def draw_overlay(image: Float[np.ndarray, "h w"], caption: str = "") -> np.ndarray:
    """The framed print with its ridges' orientations."""
    pixels = _square(_frame(image), _SIDE)
    picture = Image.fromarray(stretched(pixels)).convert("RGB")
    pen, field = ImageDraw.Draw(picture), np.asarray(_orientations(pixels))[2::4, 2::4]
    for (y, x), doubled in np.ndenumerate(field[..., 2] + 1j * field[..., 3]):
        middle, half = 20 * complex(x + 0.5, y + 0.5), 8j * np.sqrt(doubled)
        if abs(doubled) > 0.15:
            pen.line([(p.real, p.imag) for p in (middle - half, middle + half)], (255, 60, 30), 2)
    pen.text((8, _SIDE - 32), caption, "yellow", font_size=22, stroke_width=3, stroke_fill="black")
    return np.asarray(picture)


def mirror(inputs: Any) -> Any:
    """Left for right, in NumPy or JAX. That also negates the sines of a field's angles."""
    signs = np.array([1, -1, 1, -1, 1, 1] if inputs.shape[-1] > 1 else [1], inputs.dtype)
    return inputs[..., ::-1, :] * np.expand_dims(signs, tuple(range(inputs.ndim - 1)))


def fixed_crops(settings: Scan, pixels: Any) -> list[Any]:
    """The centre; with `five_crops`, also the corners."""
    spare = settings.side - settings.crop
    corners = [(spare // 2, spare // 2)]
    if settings.five_crops:
        corners += [(y, x) for y in (0, spare) for x in (0, spare)]
    return [pixels[y : y + settings.crop, x : x + settings.crop] for y, x in corners]


def random_crop(
    scan: Scan, settings: Augment, pixels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    spare = (scan.side - scan.crop) / 2
    shift = complex(*rng.uniform(-spare, spare, 2))
    if scan.five_crops:
        shift = spare * rng.choice([0, 1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])
    zoom, turn = rng.uniform(-1, 1, 2) * [settings.zoom, np.radians(settings.rotation)]
    step = np.exp(zoom + 1j * turn)
    start = shift + (1 + 1j) / 2 * (scan.side - step * scan.crop)
    matrix = step.real, -step.imag, start.real, step.imag, step.real, start.imag
    crop = Image.fromarray(pixels[..., 0]).transform(
        (scan.crop,) * 2, Image.Transform.AFFINE, matrix, fillcolor=190
    )
    return np.asarray(crop)[..., None]


def jitter(settings: Augment, key: Array, pixels: Array) -> Array:
    """Brightness and contrast."""
    brightness, contrast = jax.random.uniform(key, (2,), minval=-1) * settings.jitter
    return jnp.clip(pixels * (1 + contrast) + 128 * (brightness - contrast), 0, 255).astype(
        jnp.uint8
    )


def warp_field(settings: Augment, key: Array, field: Array) -> Array:
    """Turn, zoom, stretch, shift and bend a field, and its angles with it; `jitter` fades it."""
    pose, bends, fading = jax.random.split(key, 3)
    turn, zoom, stretch, shear, dx, dy = jax.random.uniform(pose, (6,), minval=-1)
    side = len(field)
    y, x = jnp.indices((side, side)) - (side - 1) / 2
    places = (x + 1j * y) * jnp.exp(
        settings.zoom * zoom + 1j * np.radians(settings.rotation) * turn
    )
    places += 0.4 * settings.zoom * (stretch + 1j * shear) * (x - 1j * y) + 0.1 * side * (
        dx + 1j * dy
    )
    bent = jax.image.resize(jax.random.normal(bends, (2, 4, 4)), (2, side, side), "cubic")
    rows, columns = (
        part + (side - 1) / 2 + side / 90 * b
        for part, b in zip((places.imag, places.real), bent, strict=True)
    )
    row, column = (jnp.round(n).astype(int) for n in (rows, columns))
    inside = (jnp.minimum(row, column) >= 0) & (jnp.maximum(row, column) < side)
    cells = materialize(jnp.where(inside, row * side + column, 0))
    planes = field.astype(jnp.float32).reshape(side * side, -1).T
    values = materialize(materialize(planes)[:, cells] * inside[None])
    # The source's structure tensor T is J^T T J here.
    (xy, xx), (yy, yx) = (jnp.gradient(part) for part in materialize((columns, rows)))
    faded = jax.image.resize(jax.random.normal(fading, (6, 6)), (side, side), "linear")
    warped = []
    for cos, sin in (values[0:2], values[2:4]):
        size = jnp.hypot(cos, sin)
        along, mixed, down = (
            (size + cos) * a * b + sin * (a * d + b * c) + (size - cos) * c * d
            for a, b, c, d in ((xx, xx, yx, yx), (xx, xy, yx, yy), (xy, xy, yy, yy))
        )
        scale = size / (along + down + 1e-9)
        warped += [(along - down) * scale, 2 * mixed * scale]
    strength = jnp.clip(1 + 2 * settings.jitter * faded, 0, 1.1)
    return jnp.moveaxis(
        materialize(jnp.stack([*warped, values[4], values[5]]) * strength[None]), 0, -1
    )


def _require_ridges(framed: np.ndarray, square: np.ndarray, field: np.ndarray) -> None:
    height, width = shape = framed.shape
    if max(shape) < _SMALLEST:
        raise AcquisitionError(
            f"the print is under {_SMALLEST} pixels long: too small to show its ridges"
        )
    several = width > 1.2 * height and _ridges_across(framed) > _MOST_RIDGES
    if several or not 0.33 < width / height < 1.6:
        raise AcquisitionError("too long or too wide for one upright print: cut each print out")
    top, left = (round(len(field) * (1 - side / max(shape)) / 2) for side in shape)
    own = field[top : len(field) - top, left : len(field) - left]
    ridged = np.mean((np.hypot(own[..., 2], own[..., 3]) > 0.35) & (own[..., 4] > 0.4))
    # The field is blind to contrast, so it finds directions in smooth shading too.
    pixels = square[_CELL * top : _SIDE - _CELL * top, _CELL * left : _SIDE - _CELL * left]
    fine = np.median(np.abs(pixels - ndimage.uniform_filter(pixels, 9))) / pixels.std()
    if ridged < _RIDGED or fine < _FINE:
        raise AcquisitionError("no fingerprint: too little of the image shows ridges")


def _ridges_across(image: np.ndarray) -> int:
    """How many ridges would fit along the longer side: the peak of the slopes' spectrum."""
    power = np.abs(fft.rfft2(_square(image, 768) - image.mean())) ** 2
    waves = np.hypot(fft.fftfreq(768, 1 / 768)[:, None], np.arange(385)).astype(int)
    rings = np.bincount(waves.ravel(), (power * waves**2).ravel())[:300]
    return int(ndimage.gaussian_filter1d(rings, 6).argmax())


def _frame(image: np.ndarray) -> np.ndarray:
    """The image without its blank margins."""
    if min(image.shape) < 2:
        raise AcquisitionError("no fingerprint: the image is a single line")
    small = resize(image, *np.ceil(np.array(image.shape) * min(1, 768 / max(image.shape))))
    bounds = []
    for axis in (1, 0):
        activity = np.abs(np.diff(small, axis=axis)).mean(axis=axis)
        busy = np.flatnonzero(activity > max(0.12 * np.percentile(activity, 90), 1e-4))
        if len(busy) < 16:
            raise AcquisitionError("no fingerprint: the image is blank, or black on transparent")
        bounds.append(
            slice(*(np.array([busy[0], busy[-1] + 1]) * image.shape[1 - axis] // len(activity)))
        )
    return image[tuple(bounds)]


def _square(image: np.ndarray, side: int) -> np.ndarray:
    """Resized to fit, and filled out with its own paper."""
    shape = np.maximum(np.round(np.array(image.shape) * side / max(image.shape)).astype(int), 1)
    margins = [(spare // 2, spare - spare // 2) for spare in side - shape]
    fitted = resize(image, *shape)
    paper = np.percentile(fitted[::4, ::4], 85)
    return np.pad(fitted, margins, "linear_ramp", end_values=paper)
