"""Matching of orientation codes, with a search over shifts and local warps."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int16, UInt8, UInt32

from bioml.ops.fusion import materialize
from bioml.ops.orientation import CODE_BITS, VALID

BLOCK = 32 // CODE_BITS  # cells along a block's side: one row of a block fills one word
SIDE = 4 * BLOCK

# Without barriers XLA recomputes a stage for each of the shifted slices that read it.


def elastic_match(
    probes: UInt8[ArrayLike, "m 32 32"],
    gallery: UInt8[ArrayLike, "n 32 32"],
    *,
    shift: int = 3,
    stiffness: int = 4,
) -> Float[Array, "m n"]:
    """Agreeing less disagreeing bits, as a share of all bits, under the best alignment.

    The gallery's code moves as a whole by up to `shift` cells along each axis. Each quarter may
    slip one more cell, and each of a quarter's four blocks one more again. A slip along one axis
    costs a block `stiffness` bits, and a quarter twice that. Cells that are not valid in the probe,
    or fall outside it, count as 0.

    The arithmetic is in integers, so every device and batch gives the same scores.
    """
    probes, gallery = jnp.asarray(probes), jnp.asarray(gallery)
    if not probes.shape[1:] == gallery.shape[1:] == (SIDE, SIDE):
        raise ValueError(f"codes must be {SIDE} x {SIDE}, not {probes.shape} and {gallery.shape}")
    # The gallery runs along the last axis, where the compiler vectorises.
    words = _pack(gallery.reshape(-1, 4, BLOCK, 4, BLOCK) % VALID).transpose(2, 1, 3, 0)

    def match(probe: Array) -> Array:
        agreement = _agreement(probe, words, shift + 2)
        for cost in (stiffness, 2 * stiffness):
            slipped = materialize(_slip(materialize(agreement), cost))
            agreement = reduce(jnp.add, (slipped[y::2, x::2] for y in (0, 1) for x in (0, 1)))
        return agreement.max(axis=(0, 1, 2, 3))

    return jax.lax.map(match, probes).astype(jnp.float32) / (SIDE * SIDE * CODE_BITS)


def _pack(cells: Array) -> Array:
    places = CODE_BITS * jnp.arange(BLOCK, dtype=jnp.uint32)
    return jnp.sum(cells.astype(jnp.uint32) << jnp.broadcast_to(places, cells.shape), axis=-1)


def _agreement(
    probe: Array, words: UInt32[Array, "8 4 4 n"], reach: int
) -> Int16[Array, "4 4 dy dx n"]:
    """Each gallery block's agreement with the probe at every displacement."""
    padded = jnp.pad(probe, reach)
    runs = jnp.stack([padded[:, n : len(padded) - BLOCK + 1 + n] for n in range(BLOCK)], -1)
    corners, moves = range(0, SIDE, BLOCK), range(2 * reach + 1)
    row, top, left, dy, dx = np.ix_(range(BLOCK), corners, corners, moves, moves)
    bits, mask = (
        materialize(_pack(cells))[top + row + dy, left + dx, None]
        for cells in (runs % VALID, runs // VALID * (VALID - 1))
    )
    count = jax.lax.population_count
    bits, mask, compared = materialize((bits, mask, count(mask).sum(axis=0)))
    wrong = (count((bits[r] ^ words[r, :, :, None, None]) & mask[r]) for r in range(BLOCK))
    return (compared - 2 * reduce(jnp.add, wrong)).astype(jnp.int16)


def _slip(agreement: Array, cost: int) -> Array:
    """The best within one cell of each displacement, less the cost of getting there."""
    for axis in (2, 3):
        size = agreement.shape[axis] - 2
        before, here, after = (
            jax.lax.slice_in_dim(agreement, n, n + size, axis=axis) for n in range(3)
        )
        agreement = jnp.maximum(here, jnp.maximum(before, after) - cost)
    return agreement
