"""Matching of dense descriptors on long objects that roll, twist and bend, such as fingers."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

BLOCK = 8  # cells along a block's side; every second one is compared


def strip_match(
    probes: Float[ArrayLike, "m c h w"],
    gallery: Float[ArrayLike, "n c h w"],
    *,
    shift: tuple[int, int] = (12, 10),
    stiffness: float = 2.0,
) -> Float[Array, "m n"]:
    """The mean product of two maps' descriptors where they overlap, under the best alignment.

    The gallery's map is a chain of upright strips, one block wide. A strip moves by up to `shift`
    rows and columns, and by at most one of each more than the strip before it, at a cost of
    `stiffness` for each. Each of its blocks may slip one more, at a quarter of that cost. The best
    chain is found exactly, by dynamic programming.
    """
    probes, gallery = jnp.asarray(probes), jnp.asarray(gallery, jnp.float32)
    count, channels, height, width = gallery.shape
    if height % BLOCK or width % BLOCK:
        raise ValueError(f"a map's sides must be multiples of {BLOCK}, not {height} x {width}")
    cells = gallery[..., ::2, ::2].reshape(count, channels, height // BLOCK, 4, width // BLOCK, 4)
    blocks = cells.transpose(4, 2, 3, 5, 1, 0).reshape(width // BLOCK, height // BLOCK, -1, count)
    moves = [np.arange(2 * n + 1) for n in shift]
    within = np.arange(0, BLOCK, 2)
    top, dy, dx, row, column = np.ix_(np.arange(0, height, BLOCK), *moves, within, within)
    overlap = np.outer(
        *(1 - abs(m - m.mean()) / n for m, n in zip(moves, (height, width), strict=True))
    )

    def match(probe: Array) -> Array:
        padded = jnp.pad(
            probe.astype(jnp.float32).transpose(1, 2, 0), [*zip(shift, shift, strict=True), (0, 0)]
        )

        def add_strip(chain: Array, strip: tuple[Array, Array]) -> tuple[Array, None]:
            left, own = strip
            under = jax.lax.dynamic_slice_in_dim(padded, left, BLOCK + 2 * shift[1], axis=1)
            patches = under[top + dy + row, dx + column].reshape(len(own), overlap.size, -1)
            products = jnp.matmul(patches, own, precision="highest").reshape(-1, *chain.shape)
            return _slip(chain, stiffness) + reduce(jnp.add, _slip(products, stiffness / 4)), None

        start = jnp.zeros((*overlap.shape, count))
        chain, _ = jax.lax.scan(add_strip, start, (jnp.arange(0, width, BLOCK), blocks))
        return (chain / overlap[..., None]).max(axis=(0, 1)) / (height * width / 4)

    return jnp.asarray(jax.lax.map(match, probes))


def _slip(scores: Float[Array, "*blocks dy dx n"], cost: float) -> Float[Array, "*blocks dy dx n"]:
    """The best within one cell of each displacement, less the cost of getting there."""
    margins = [(0, 0)] * (scores.ndim - 3) + [(1, 1), (1, 1), (0, 0)]
    padded = jax.lax.optimization_barrier(jnp.pad(scores, margins, constant_values=-np.inf))
    rows, columns = scores.shape[-3:-1]
    return reduce(
        jnp.maximum,
        (
            padded[..., y : y + rows, x : x + columns, :] - cost * (abs(y - 1) + abs(x - 1))
            for y, x in np.ndindex(3, 3)
        ),
    )
