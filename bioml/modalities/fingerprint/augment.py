"""Training augmentation for prints: crops and brightness for pixels, warps for fields."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from bioml.modalities.fingerprint.config import Augment, Scan
from bioml.ops.fusion import materialize

_PAPER = 190  # the grey level past a crop's edge
_MID_GREY = 128
_STRETCH_PER_ZOOM = 0.4  # the most stretch and shear, as a share of `Augment.zoom`
_MOST_SHIFT = 0.1  # of a field's side
_SIDE_PER_BEND = 90  # A bend's standard deviation is the side over this.
_MOST_GAIN = 1.1  # of a field's values, where it is not faded


def random_crop(
    scan: Scan, settings: Augment, pixels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A shifted, rotated and zoomed crop. With `five_crops` it lies at the centre or a corner."""
    # Points are complex, x + iy, so that one product rotates and zooms.
    spare = (scan.side - scan.crop) / 2
    shift = complex(*rng.uniform(-spare, spare, 2))
    if scan.five_crops:
        shift = spare * rng.choice([0, 1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])
    zoom, turn = rng.uniform(-1, 1, 2) * [settings.zoom, np.radians(settings.rotation)]
    step = np.exp(zoom + 1j * turn)
    start = shift + (1 + 1j) / 2 * (scan.side - step * scan.crop)
    matrix = step.real, -step.imag, start.real, step.imag, step.real, start.imag
    crop = Image.fromarray(pixels[..., 0]).transform(
        (scan.crop, scan.crop), Image.Transform.AFFINE, matrix, fillcolor=_PAPER
    )
    return np.asarray(crop)[..., None]


def jitter(settings: Augment, key: Array, pixels: Array) -> Array:
    """Change the brightness and contrast of eight-bit pixels at random."""
    brightness, contrast = jax.random.uniform(key, (2,), minval=-1) * settings.jitter
    changed = pixels * (1 + contrast) + _MID_GREY * (brightness - contrast)
    return jnp.clip(changed, 0, 255).astype(jnp.uint8)


def warp_field(settings: Augment, key: Array, field: Array) -> Array:
    """Turn, zoom, stretch, shift and bend a field, and its angles with it; `jitter` fades it."""
    pose_key, bend_key, fade_key = jax.random.split(key, 3)
    side = len(field)
    rows, columns = _source_places(settings, pose_key, bend_key, side)
    values = _nearest_cells(field, rows, columns)
    jacobian = [jnp.gradient(part) for part in materialize((columns, rows))]
    fading = jax.image.resize(jax.random.normal(fade_key, (6, 6)), (side, side), "linear")
    fine = _warp_orientations(values[0:2], jacobian)
    coarse = _warp_orientations(values[2:4], jacobian)
    gain = jnp.clip(1 + 2 * settings.jitter * fading, 0, _MOST_GAIN)
    planes = jnp.stack([*fine, *coarse, values[4], values[5]])
    return jnp.moveaxis(materialize(planes * gain[None]), 0, -1)


def _source_places(
    settings: Augment, pose_key: Array, bend_key: Array, side: int
) -> tuple[Array, Array]:
    """The row and the column that each cell of the warped field comes from."""
    turn, zoom, stretch, shear, dx, dy = jax.random.uniform(pose_key, (6,), minval=-1)
    centre = (side - 1) / 2
    y, x = jnp.indices((side, side)) - centre
    points = x + 1j * y
    similarity = jnp.exp(settings.zoom * zoom + 1j * np.radians(settings.rotation) * turn)
    places = points * similarity
    strain = _STRETCH_PER_ZOOM * settings.zoom * (stretch + 1j * shear) * (x - 1j * y)
    shift = _MOST_SHIFT * side * (dx + 1j * dy)
    places += strain + shift
    knots = jax.random.normal(bend_key, (2, 4, 4))
    row_bends, column_bends = jax.image.resize(knots, (2, side, side), "cubic")
    rows = places.imag + centre + side / _SIDE_PER_BEND * row_bends
    columns = places.real + centre + side / _SIDE_PER_BEND * column_bends
    return rows, columns


def _nearest_cells(field: Array, rows: Array, columns: Array) -> Array:
    """The field at these places, with its channels first. It is 0 past its edges."""
    side = len(field)
    row = jnp.round(rows).astype(int)
    column = jnp.round(columns).astype(int)
    inside = (jnp.minimum(row, column) >= 0) & (jnp.maximum(row, column) < side)
    cells = materialize(jnp.where(inside, row * side + column, 0))
    planes = field.astype(jnp.float32).reshape(side * side, -1).T
    return materialize(materialize(planes)[:, cells] * inside[None])


def _warp_orientations(doubled: Array, jacobian: list[Any]) -> tuple[Array, Array]:
    """The planes c cos 2t and c sin 2t after a warp, which keeps the coherence c.

    The source's structure tensor T becomes J^T T J. `jacobian` holds the gradients of the source's
    x and of its y, each downwards and then rightwards.
    """
    cos, sin = doubled
    (x_down, x_right), (y_down, y_right) = jacobian
    coherence = jnp.hypot(cos, sin)

    def product(ux: Array, uy: Array, vx: Array, vy: Array) -> Array:
        """u^T T v."""
        return (coherence + cos) * ux * vx + sin * (ux * vy + vx * uy) + (coherence - cos) * uy * vy

    right = product(x_right, y_right, x_right, y_right)
    mixed = product(x_right, y_right, x_down, y_down)
    down = product(x_down, y_down, x_down, y_down)
    scale = coherence / (right + down + 1e-9)
    return (right - down) * scale, 2 * mixed * scale
