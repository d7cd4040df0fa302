"""Descriptions of each pixel's neighbourhood, for images of shape (rows, columns)."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.ops.fusion import materialize

LBP_BINS = 59


def pixel_features(image: Float[ArrayLike, "h w"]) -> Float[Array, "h w 9"]:
    """Nine values a pixel. Edges are repeated.

    They are the grey level; the direction, in radians, and the magnitude of the central-difference
    gradient; the mean, maximum, minimum and variance of the eight neighbours; the pixel's distance
    from that mean; and its distance from the image's centre, at which a corner is 1.
    """
    pixels = jnp.asarray(image, jnp.float32)
    height, width = pixels.shape
    padded = materialize(jnp.pad(pixels, 1, mode="edge"))
    ring = [padded[y : y + height, x : x + width] for y, x in np.ndindex(3, 3) if (y, x) != (1, 1)]
    down, right = (ring[6] - ring[1]) / 2, (ring[4] - ring[3]) / 2
    mean = reduce(jnp.add, ring) / 8
    y, x = (np.arange(size) - (size - 1) / 2 for size in pixels.shape)
    features = (
        pixels,
        jnp.arctan2(down, right),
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
    image: Float[ArrayLike, "h w"], *, radius: float = 1.0, grid: tuple[int, int] = (1, 1)
) -> Float[Array, "rows columns 59"]:
    """The shares of the local binary patterns of eight neighbours, in each cell of a grid.

    The 58 patterns with at most two changes round the circle have a bin each, in the order of
    their codes; the others share the last. Bit 0 is the right neighbour, and bits run
    anticlockwise. Edges are repeated.
    """
    pixels = jnp.asarray(image, jnp.float32)
    height, width = pixels.shape
    reach = int(radius) + 1
    padded = materialize(jnp.pad(pixels, reach, mode="edge"))
    codes = jnp.zeros(pixels.shape, int)
    for bit in range(8):
        place = np.round(radius * np.exp(-0.25j * np.pi * bit), 5) + reach * (1 + 1j)
        (top, down), (left, right) = divmod(place.imag, 1), divmod(place.real, 1)
        # Interpolating differences keeps a flat area's at exactly 0.
        rise = sum(
            abs(1 - y - down)
            * abs(1 - x - right)
            * (jax.lax.dynamic_slice(padded, (int(top) + y, int(left) + x), pixels.shape) - pixels)
            for y, x in np.ndindex(2, 2)
        )
        codes |= jnp.asarray(rise >= 0, int) << bit
    uniform = np.array(
        [(code ^ (code >> 1 | code % 2 << 7)).bit_count() <= 2 for code in range(256)]
    )
    bins = jnp.asarray(np.where(uniform, np.cumsum(uniform) - 1, LBP_BINS - 1))[codes]
    rows, columns = np.ix_(
        np.arange(height) * grid[0] // height, np.arange(width) * grid[1] // width
    )
    counts = jnp.zeros((*grid, LBP_BINS)).at[rows, columns, bins].add(1)
    return counts / jnp.maximum(counts.sum(axis=2, keepdims=True), 1)
