"""Descriptions of each pixel's neighbourhood, for images of shape (rows, columns)."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Shaped

from bioml.ops.fusion import materialize
from bioml.ops.inputs import (
    as_image,
    check_pair,
    check_positive,
    check_static,
    require,
)

LBP_BINS = 59


def pixel_features(image: Shaped[ArrayLike, "h w"]) -> Float[Array, "h w 9"]:
    """Describe each pixel by nine values, for a classifier that tells object from background.

    They are the grey level; the direction, in radians, and the magnitude of the central-difference
    gradient; the mean, maximum, minimum and variance of the eight neighbours; the pixel's distance
    from that mean; and its distance from the image's centre, at which a corner is 1. Edges are
    repeated.

    Args:
        image: One grey image, in any range. Use `jax.vmap` for a batch.

    Example:
        >>> jax.jit(pixel_features)(jnp.eye(4)).shape
        (4, 4, 9)
    """
    pixels = as_image(image)
    height, width = pixels.shape
    padded = materialize(jnp.pad(pixels, 1, mode="edge"))
    ring = [padded[y : y + height, x : x + width] for y, x in np.ndindex(3, 3) if (y, x) != (1, 1)]
    down = (ring[6] - ring[1]) / 2
    right = (ring[4] - ring[3]) / 2
    is_flat = (down == 0) & (right == 0)  # There the direction is 0, and has no gradient.
    mean = reduce(jnp.add, ring) / 8
    y, x = (np.arange(size) - (size - 1) / 2 for size in pixels.shape)
    features = (
        pixels,
        jnp.arctan2(down, jnp.where(is_flat, 1, right)),
        jnp.hypot(down, right),
        mean,
        reduce(jnp.maximum, ring),
        reduce(jnp.minimum, ring),
        reduce(jnp.add, ((value - mean) ** 2 for value in ring)) / 8,
        jnp.abs(pixels - mean),
        jnp.hypot(y[:, None], x[None]) / max(np.hypot(y[0], x[0]), 1e-9),
    )
    return jnp.stack(features, axis=-1)


def lbp_histograms(
    image: Shaped[ArrayLike, "h w"], *, radius: float = 1.0, grid: tuple[int, int] = (1, 1)
) -> Float[Array, "rows columns 59"]:
    """Describe texture by the shares of its local binary patterns, in each cell of a grid.

    The 58 patterns with at most two changes round the circle have a bin each, in the order of
    their codes; the others share the last. Bit 0 is the right neighbour, and bits run
    anticlockwise. Edges are repeated.

    Args:
        image: One grey image, in any range. Use `jax.vmap` for a batch.
        radius: Distance of the eight neighbours, in pixels.
        grid: Number of cells down and across.

    Example:
        >>> jax.jit(lbp_histograms, static_argnames="grid")(jnp.eye(4), grid=(1, 2)).shape
        (1, 2, 59)
    """
    pixels = as_image(image)
    height, width = pixels.shape
    check_static(radius=radius)
    check_positive(radius=radius)
    check_pair(1, "grid", grid)
    require(
        grid[0] <= height and grid[1] <= width,
        f"a grid of {grid} leaves cells of a {height} x {width} image empty: make it coarser",
    )
    reach = int(radius) + 1
    padded = materialize(jnp.pad(pixels, reach, mode="edge"))
    codes = jnp.zeros(pixels.shape, int)
    for bit in range(8):
        place = np.round(radius * np.exp(-0.25j * np.pi * bit), 5) + reach * (1 + 1j)
        top, down = divmod(place.imag, 1)
        left, right = divmod(place.real, 1)
        # Interpolating differences keeps a flat area's at exactly 0.
        rise = sum(
            abs(1 - y - down)
            * abs(1 - x - right)
            * (jax.lax.dynamic_slice(padded, (int(top) + y, int(left) + x), pixels.shape) - pixels)
            for y, x in np.ndindex(2, 2)
        )
        codes |= jnp.asarray(rise >= 0, int) << bit
    bins = jnp.asarray(_bins_of_codes())[codes]
    rows, columns = np.ix_(
        np.arange(height) * grid[0] // height, np.arange(width) * grid[1] // width
    )
    counts = jnp.zeros((*grid, LBP_BINS)).at[rows, columns, bins].add(1)
    return counts / jnp.maximum(counts.sum(axis=2, keepdims=True), 1)


def _bins_of_codes() -> np.ndarray:
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    changes = np.sum(bits != np.roll(bits, 1, axis=1), axis=1)
    uniform = changes <= 2
    return np.where(uniform, np.cumsum(uniform) - 1, LBP_BINS - 1)
