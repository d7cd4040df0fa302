"""Matching of dense descriptors on long objects that roll, twist and bend, such as fingers."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.ops.fusion import materialize

STRIP = 8  # columns in a strip; every second row and column is compared


def strip_match(
    probes: Float[ArrayLike, "m c h w"],
    gallery: Float[ArrayLike, "n c h w"],
    *,
    shift: tuple[int, int] = (18, 10),
    stiffness: float = 4.0,
) -> Float[Array, "m n"]:
    """The mean product of two maps' descriptors where they overlap, under the best alignment.

    The gallery's map is a chain of upright strips. A strip moves by up to `shift` rows and columns,
    and by at most one of each more than the strip before it, at a cost of `stiffness` for each.
    The best chain is found exactly, by dynamic programming. The overlap is the last strip's move's.
    """
    probes, gallery = jnp.asarray(probes), jnp.asarray(gallery, jnp.float32)
    count, channels, height, width = gallery.shape
    if height % 2 or width % STRIP:
        raise ValueError(f"a map needs even rows and {STRIP} columns a strip: {height} x {width}")
    cells = gallery[..., ::2, ::2].reshape(count, channels, height // 2, width // STRIP, -1)
    strips = cells.transpose(3, 2, 4, 1, 0).reshape(width // STRIP, -1, count)
    rows, columns = (np.arange(2 * n + 1) for n in shift)
    overlap = np.outer(height - abs(rows - shift[0]), width - abs(columns - shift[1])) / 4

    def match(probe: Array) -> Array:
        padded = jnp.pad(
            probe.astype(jnp.float32).transpose(1, 2, 0), [*zip(shift, shift, strict=True), (0, 0)]
        )

        def add_strip(chain: Array, strip: tuple[Array, Array]) -> tuple[Array, None]:
            left, own = strip
            under = jax.lax.dynamic_slice_in_dim(padded, left, STRIP + 2 * shift[1], axis=1)
            # Laid out so that the cells under a moved strip are one run of memory.
            runs = under[:, columns[:, None] + np.arange(0, STRIP, 2)].swapaxes(0, 1)
            halves = materialize([runs[:, n::2].reshape(len(columns), -1) for n in (0, 1)])
            step = len(own) // (height // 2)
            patches = jnp.stack([halves[y % 2][:, y // 2 * step :][:, : len(own)] for y in rows])
            return _slip(chain, stiffness) + jnp.matmul(patches, own, precision="highest"), None

        start = jnp.zeros((*overlap.shape, count))
        chain, _ = jax.lax.scan(add_strip, start, (jnp.arange(0, width, STRIP), strips))
        return (chain / overlap[..., None]).max(axis=(0, 1))

    return jnp.asarray(jax.lax.map(match, probes))


def _slip(scores: Float[Array, "dy dx n"], cost: float) -> Float[Array, "dy dx n"]:
    """The best within one cell of each displacement, less the cost of getting there."""
    padded = materialize(jnp.pad(scores, ((1, 1), (1, 1), (0, 0)), constant_values=-np.inf))
    rows, columns, _ = scores.shape
    options = (
        padded[y : y + rows, x : x + columns] - cost * (abs(y - 1) + abs(x - 1))
        for y, x in np.ndindex(3, 3)
    )
    return reduce(jnp.maximum, options)
