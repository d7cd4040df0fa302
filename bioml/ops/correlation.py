"""Matching of orientation codes, with a search over shifts and local warps."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int16, Integer, UInt32

from bioml.ops.fusion import materialize
from bioml.ops.inputs import (
    Scalar,
    as_array,
    as_real,
    check_count,
    check_not_negative,
    require,
)
from bioml.ops.orientation import CODE_BITS, VALID

BLOCK = 32 // CODE_BITS  # cells along a block's side: one row of a block fills one word
SIDE = 4 * BLOCK
ALL_BITS = SIDE * SIDE * CODE_BITS

# Stages are materialised, or XLA would recompute each for every shifted slice that reads it.


def elastic_match(
    probes: Integer[ArrayLike, "m 32 32"],
    gallery: Integer[ArrayLike, "n 32 32"],
    *,
    shift: int = 3,
    stiffness: Scalar = 4,
) -> Float[Array, "m n"]:
    """Score orientation codes against each other, from -1 to 1, allowing for skin that stretches.

    A score is the agreeing less the disagreeing bits, as a share of all bits, under the best
    alignment. The gallery's code moves as a whole, each of its quarters may slip one more cell, and
    each of a quarter's four blocks one more again. Cells that are not valid in the probe, or fall
    outside it, count as 0. Counts are exact, so every device and batch gives the same scores.

    Args:
        probes: A stack of `orientation_code`'s codes, of 32 x 32 cells each.
        gallery: Another such stack.
        shift: The furthest move of a whole code along each axis, in cells.
        stiffness: What a block pays to slip along one axis, in bits. A quarter pays twice that.
            May be traced.

    Example:
        >>> codes = jnp.full((1, 32, 32), VALID + 5)
        >>> jax.jit(elastic_match, static_argnames="shift")(codes, codes, shift=0).tolist()
        [[1.0]]
    """
    probes = _as_codes(probes, "probes")
    gallery = _as_codes(gallery, "gallery")
    check_count(0, shift=shift)
    check_not_negative(stiffness=stiffness)
    block_cost = as_cost(stiffness)
    # The gallery runs along the last axis, where the compiler vectorises.
    words = _pack(gallery.reshape(-1, 4, BLOCK, 4, BLOCK) % VALID).transpose(2, 1, 3, 0)

    def match(probe: Array) -> Array:
        agreement = _agreement(probe, words, shift + 2)
        for cost in (block_cost, 2 * block_cost):
            slipped = materialize(slip(materialize(agreement), cost))
            agreement = reduce(jnp.add, (slipped[y::2, x::2] for y in (0, 1) for x in (0, 1)))
        return agreement.max(axis=(0, 1, 2, 3))

    return jax.lax.map(match, probes).astype(jnp.float32) / ALL_BITS


def _as_codes(codes: ArrayLike, name: str) -> Array:
    stack = as_array(codes, name, "count, rows, columns", None)
    require(
        jnp.issubdtype(stack.dtype, jnp.integer) and stack.shape[1:] == (SIDE, SIDE),
        f"{name} must be whole-number codes of {SIDE} x {SIDE} cells, not {stack.dtype} of "
        f"{stack.shape[1]} x {stack.shape[2]}: make them with orientation_code",
    )
    return stack.astype(jnp.uint8)


def as_cost(stiffness: Scalar) -> Array:
    """In 16 bits where it is whole, which is faster. No slip can gain as much as the cap."""
    cost = jnp.minimum(as_real(stiffness, "stiffness"), ALL_BITS)
    return (
        cost.astype(jnp.int16) if jnp.issubdtype(jnp.result_type(stiffness), jnp.integer) else cost
    )


def _pack(cells: Array) -> Array:
    places = CODE_BITS * jnp.arange(BLOCK, dtype=jnp.uint32)
    return jnp.sum(cells.astype(jnp.uint32) << jnp.broadcast_to(places, cells.shape), axis=-1)


def _agreement(
    probe: Array, words: UInt32[Array, "8 4 4 n"], reach: int
) -> Int16[Array, "4 4 dy dx n"]:
    """Each gallery block's agreement with the probe at every displacement."""
    padded = jnp.pad(probe, reach)
    runs = jnp.stack([padded[:, n : len(padded) - BLOCK + 1 + n] for n in range(BLOCK)], -1)
    corners = range(0, SIDE, BLOCK)
    moves = range(2 * reach + 1)
    row, top, left, dy, dx = np.ix_(range(BLOCK), corners, corners, moves, moves)
    bits, mask = (
        materialize(_pack(cells))[top + row + dy, left + dx, None]
        for cells in (runs % VALID, runs // VALID * (VALID - 1))
    )
    count = jax.lax.population_count
    bits, mask, compared = materialize((bits, mask, count(mask).sum(axis=0)))
    wrong = (count((bits[r] ^ words[r, :, :, None, None]) & mask[r]) for r in range(BLOCK))
    return (compared - 2 * reduce(jnp.add, wrong)).astype(jnp.int16)


def slip(agreement: Array, cost: Array) -> Array:
    """The best within one cell of each displacement, less the cost of getting there."""
    for axis in (2, 3):
        size = agreement.shape[axis] - 2
        before, here, after = (
            jax.lax.slice_in_dim(agreement, n, n + size, axis=axis) for n in range(3)
        )
        agreement = jnp.maximum(here, jnp.maximum(before, after) - cost)
    return agreement
