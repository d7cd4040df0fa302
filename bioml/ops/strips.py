"""Matching of dense descriptors on long objects that roll, twist and bend, such as fingers."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Shaped

from bioml.ops.fusion import materialize
from bioml.ops.inputs import (
    Scalar,
    as_array,
    check_not_negative,
    check_pair,
    check_shape,
    check_static,
    require,
)

STRIP = 8  # columns in a strip; every second row and column is compared


def strip_match(
    probes: Shaped[ArrayLike, "m c h w"],
    gallery: Shaped[ArrayLike, "n c h w"],
    *,
    shift: tuple[int, int] = (18, 10),
    stiffness: Scalar = 4.0,
    by_chance: bool = False,
) -> Float[Array, "m n"]:
    """Score maps of descriptors against each other, allowing for a finger that rolls and bends.

    A score is the mean product of two maps' descriptors where they overlap, under the best
    alignment. The gallery's map is a chain of upright strips, each of which moves by at most one
    row and one column more than the strip before it. The best chain is found exactly, by dynamic
    programming. The overlap is taken at the last strip's move.

    Args:
        probes: A stack of `line_descriptors`' maps, with an even number of rows and a multiple
            of 8 columns.
        gallery: Another stack of maps of the same size.
        shift: The furthest move of a strip, in the map's rows and columns.
        stiffness: The cost of each row or column between neighbouring strips' moves, in summed
            products. May be traced.
        by_chance: Lower the mean by the square root of the share that overlaps. Unrelated maps
            then vary as much at every move, and a small overlap has no advantage.

    Example:
        >>> maps = jnp.ones((1, 1, 4, 8))
        >>> jax.jit(strip_match, static_argnames="shift")(maps, maps, shift=(0, 0)).tolist()
        [[1.0]]
    """
    probes = as_array(probes, "probes", "count, channels, rows, columns", None)
    gallery = as_array(gallery, "gallery", "count, channels, rows, columns")
    count, channels, height, width = gallery.shape
    check_shape(probes, "probes", (len(probes), channels, height, width))
    require(
        height % 2 == 0 and width % STRIP == 0,
        f"a map of {height} x {width} needs even rows and a multiple of {STRIP} columns: crop it",
    )
    check_pair(0, "shift", shift)
    require(
        shift[0] < height and shift[1] < width,
        f"a shift of {shift} leaves nothing of a map of {height} x {width}: make it smaller",
    )
    check_static(by_chance=by_chance)
    check_not_negative(stiffness=stiffness)
    cells = gallery[..., ::2, ::2].reshape(count, channels, height // 2, width // STRIP, STRIP // 2)
    strips = jax.lax.collapse(cells.transpose(3, 2, 4, 1, 0), 1, 4)
    rows, columns = (np.arange(2 * n + 1) for n in shift)
    overlap = np.outer(height - abs(rows - shift[0]), width - abs(columns - shift[1])) / 4
    if by_chance:
        overlap = np.sqrt(overlap * overlap.max())

    def match(probe: Array) -> Array:
        margins = (shift[0], shift[0]), (shift[1], shift[1]), (0, 0)
        padded = jnp.pad(probe.astype(jnp.float32).transpose(1, 2, 0), margins)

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


def _slip(scores: Float[Array, "dy dx n"], cost: Scalar) -> Float[Array, "dy dx n"]:
    """The best within one cell of each displacement, less the cost of getting there."""
    padded = materialize(jnp.pad(scores, ((1, 1), (1, 1), (0, 0)), constant_values=-np.inf))
    rows, columns, _ = scores.shape
    options = (
        padded[y : y + rows, x : x + columns] - cost * (abs(y - 1) + abs(x - 1))
        for y, x in np.ndindex(3, 3)
    )
    return reduce(jnp.maximum, options)
