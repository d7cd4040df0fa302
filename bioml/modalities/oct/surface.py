"""Find the skin's surface in a B-scan, and cut out the band below it."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Int, Real, Shaped

from bioml.ops import bm3d, cheapest_path, estimate_noise
from bioml.ops.fusion import materialize

ABOVE = 4  # rows of a band that lie above the surface
_COLUMNS = 8  # A-scans that are averaged into one
ARTEFACT_ROWS = 3  # at the top, which are bright in real scans
THICKEST_LINE = 15  # rows; what is bright for longer is tissue, not a surface
QUIET_PERCENTILE = 5  # of the rows' means: the empty rows above or below the finger
_SMOOTHED_COLUMNS = 5  # of averaged A-scans, in each of two passes over the surface
SURFACE_SMOOTHING = _COLUMNS * _SMOOTHED_COLUMNS  # A-scans
_STEP = 128  # B-scans are padded to multiples of this, so that few shapes are ever compiled.


def cut_band(
    bscan: Shaped[np.ndarray, "z x"], depth: int, *, denoise: bool = False
) -> tuple[Int[np.ndarray, " x"], Float[np.ndarray, "depth x"]]:
    """`flatten` for a B-scan of any size, and BM3D if asked."""
    padded = np.pad(bscan, [(0, -side % _STEP) for side in bscan.shape], "edge")
    top, band = jax.device_get(_cut_band(depth, denoise, padded, np.array(bscan.shape, np.int32)))
    return top[: bscan.shape[1]], band[:, : bscan.shape[1]]


@partial(jax.jit, static_argnums=(0, 1))
def _cut_band(depth: int, denoise: bool, bscan: Array, size: Array) -> tuple[Array, Array]:
    top, band = flatten(bscan, size, depth=depth)
    if denoise:
        # Mirrored, the padding has the noise of the scan itself.
        folded = jnp.arange(band.shape[1]) % (2 * size[1])
        band = band[:, jnp.minimum(folded, 2 * size[1] - 1 - folded)]
        # Neighbouring columns share their speckle, which would pass for signal.
        band = bm3d(band, estimate_noise(band[:, ::3]))
    return top, band


def below(
    image: Shaped[np.ndarray, "z x"], top: Int[np.ndarray, " x"], depth: int
) -> Float[np.ndarray, "depth x"]:
    """Each column's `depth` rows from its `top` on. Outside the image is nan."""
    rows = top + np.arange(depth)[:, None]
    taken = np.take_along_axis(image, rows.clip(0, len(image) - 1), axis=0).astype(np.float32)
    taken[(rows < 0) | (rows >= len(image))] = np.nan
    return taken


def restored(
    band: Shaped[np.ndarray, "depth x"], top: Int[np.ndarray, " x"], height: int
) -> Shaped[np.ndarray, "z x"]:
    """A band back in its B-scan. Outside it is 0."""
    image = np.zeros((height, len(top)), band.dtype)
    depths, columns = np.nonzero(band)
    rows = depths + top[columns]
    inside = (rows >= 0) & (rows < height)
    image[rows[inside], columns[inside]] = band[depths[inside], columns[inside]]
    return image


def flatten(
    bscan: Real[ArrayLike, "z x"], size: Int[ArrayLike, "2"] | None = None, *, depth: int
) -> tuple[Int[Array, " x"], Float[Array, "depth x"]]:
    """The row at which each column's band starts, and the band.

    Background is 0 in it and the skin's mean square is 1, so gain and offset have no effect.
    Without skin it is all 0. Pixels that are nan hold no data: they count in no estimate, and are 0
    in the band. Past its true `size`, a B-scan may have its edges repeated.
    """
    pixels = jnp.asarray(bscan)
    height, width = pixels.shape if size is None else jnp.asarray(size)
    columns = pixels.shape[1]
    padded = jnp.pad(pixels, ((0, 0), (0, -columns % _COLUMNS)), mode="edge")
    ascans = (padded[:, n::_COLUMNS].astype(jnp.float32) for n in range(_COLUMNS))
    coarse = reduce(jnp.add, ascans) / _COLUMNS
    real_rows = jnp.arange(len(coarse)) < height
    real_columns = jnp.arange(0, columns, _COLUMNS) < width
    measured = real_rows[:, None] & real_columns[None] & ~jnp.isnan(coarse)

    def quietest(image: Array) -> Array:
        row_means = image.mean(axis=1, where=measured)  # nan in a row without data
        return jnp.nan_to_num(jnp.nanpercentile(row_means, QUIET_PERCENTILE))

    floor = quietest(coarse)
    noise = quietest(jnp.abs(coarse - floor))
    signal = jnp.where(measured, coarse - floor, 0).at[:ARTEFACT_ROWS].set(0)
    surface, skin = find_surface(signal, noise, real_rows, real_columns)
    centres = _COLUMNS * jnp.arange(len(surface)) + (_COLUMNS - 1) / 2
    top = jnp.round(jnp.interp(jnp.arange(columns), centres, surface)).astype(jnp.int32) - ABOVE
    rows = top[None] + jnp.arange(depth)[:, None]
    band = jnp.take_along_axis(pixels, rows.clip(0, height - 1), axis=0) - floor
    band = jnp.where((rows >= ARTEFACT_ROWS) & (rows < height) & ~jnp.isnan(band), band, 0)
    on_skin = jnp.repeat(skin, _COLUMNS)[:columns] & (jnp.arange(columns) < width)
    power = jnp.sum(jnp.mean(band**2, axis=0) * on_skin) / jnp.maximum(on_skin.sum(), 1)
    return top, jnp.where(power > 0, band * jax.lax.rsqrt(power), 0)


def find_surface(
    image: Float[Array, "z x"],
    noise: Float[Array, ""],
    real_rows: Bool[Array, " z"],
    real_columns: Bool[Array, " x"],
) -> tuple[Float[Array, " x"], Bool[Array, " x"]]:
    """The depth of the steepest rise in each column, and whether there is skin below it.

    Taken over a whole column, the steepest rise is often the cover glass or the dermis. So it is
    sought along the thin bright line that has tissue below it, none above, and no such line below.
    """
    real = real_rows[:, None] & real_columns[None]
    smooth = jnp.maximum(_mean(_mean(image * real, -1, 1) * real, -1, 1), 0) * real
    half = THICKEST_LINE // 2
    body = _highest(-_highest(-smooth, -half, half), -half, half)
    line = smooth - body
    tissue = _mean(body, 8, 70)
    line_over_tissue = jnp.sqrt(jnp.minimum(line, 5 * tissue))
    tissue_just_below = jnp.sqrt(_mean(body, 6, 20))
    line_below = jnp.sqrt(_highest(line, 9, 60))
    tissue_above = jnp.sqrt(_mean(body, -24, -8))
    evidence = line_over_tissue + tissue_just_below - line_below - 1.5 * tissue_above
    scale = jnp.sqrt(line.max()) + 1e-20
    # Where the skin is too dim to see, following it must cost no more than crossing empty space.
    path = cheapest_path(
        jnp.where(real_rows[:, None], -jnp.maximum(evidence, 0) / scale, 1),
        steepest=6,
        bending=0.008,
    )
    near = jnp.abs(jnp.arange(len(image))[:, None] - path[None] + 2) <= 5
    rise = _mean(smooth, 0, 1) - _mean(smooth, -2, -1)
    rise = jnp.where(near & real_rows[:, None], rise, -jnp.inf)
    surface = rise.argmax(axis=0).astype(jnp.float32)
    nearest_real = jnp.minimum(jnp.arange(len(surface)), real_columns.sum() - 1)
    for _ in range(2):
        edged = jnp.pad(surface[nearest_real], _SMOOTHED_COLUMNS // 2, mode="edge")
        shifted = (edged[n : n + len(surface)] for n in range(_SMOOTHED_COLUMNS))
        surface = reduce(jnp.add, shifted) / _SMOOTHED_COLUMNS
    below = jnp.take_along_axis(tissue, path[None], axis=0)[0]
    return surface[nearest_real], below > jnp.maximum(2 * noise, 0.01 * scale**2)


def _mean(image: Array, first: int, last: int) -> Array:
    """Over the rows from `first` to `last` below each one. Outside the image is 0."""
    size = last - first + 1
    return _over_rows(jnp.add, image, first, size) / size


def _highest(image: Array, first: int, last: int) -> Array:
    return _over_rows(jnp.maximum, image, first, last - first + 1)


def _over_rows(
    combine: Callable[[Array, Array], Array], image: Array, first: int, size: int
) -> Array:
    """A sliding window, built from windows of doubling length."""
    margin = abs(first) + size
    runs = jnp.pad(image, ((margin, margin), (0, 0)))
    start = margin + first
    parts = []
    for bit in range(size.bit_length()):
        if size >> bit & 1:
            parts.append(runs[start : start + len(image)])
            start += 1 << bit
        runs = materialize(combine(runs[: -(1 << bit)], runs[1 << bit :]))
    return reduce(combine, parts)
