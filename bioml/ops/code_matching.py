"""Matching of the classical palmprint codes, at the best of all shifts.

Each row of cells is packed into words, a plane for each bit, so counts are exact on every device.
"""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import population_count
from jaxtyping import ArrayLike, Bool, Float, Integer, UInt32

from bioml.ops.fusion import materialize
from bioml.ops.inputs import as_array, check_count, check_shape, require
from bioml.ops.orientation import VALID
from bioml.ops.palm_codes import BITS, DIRECTIONS

_WORD = 32  # cells

Planes = Bool[Array, "_count planes h w"]


def hamming_match(
    probes: Integer[ArrayLike, "m h w"], gallery: Integer[ArrayLike, "n h w"], *, shift: int = 4
) -> Float[Array, "m n"]:
    """Score competitive or ordinal codes against each other, from 0 to 1.

    A score is 1 less the share of bits that differ where two codes overlap, at the best shift.
    Strangers score a little over 0.5. The papers leave a masked cell out; here it counts as half
    right, so that two mostly blank codes cannot match on the few cells that are left.

    Args:
        probes: A stack of codes, from `competitive_code` or `ordinal_code`.
        gallery: Another such stack.
        shift: The furthest move along each axis, in cells. At most half of a side.

    Example:
        >>> codes = VALID + jnp.array([0b000, 0b001, 0b111]).reshape(3, 1, 1)
        >>> match = jax.jit(hamming_match, static_argnames="shift")
        >>> [round(score, 2) for score in match(codes[:1], codes, shift=0)[0].tolist()]
        [1.0, 0.67, 0.0]
    """
    check_count(0, shift=shift)
    probes, gallery = _as_codes(probes, gallery, shift)

    def planes(codes: Array) -> Planes:
        return jnp.stack([codes & bit > 0 for bit in (VALID, *(1 << np.arange(BITS)))], axis=1)

    def agreeing_less_differing(probe: Array, reference: Array) -> Array:
        valid = probe[0] & reference[0]
        differing = sum(_count((probe[n] ^ reference[n]) & valid) for n in range(1, BITS + 1))
        return BITS * _count(valid) - 2 * differing

    agreement = _best_mean(agreeing_less_differing, planes(probes), planes(gallery), shift)
    return (agreement + BITS) / (2 * BITS)


def pixel_to_area_match(
    probes: Integer[ArrayLike, "m h w"], gallery: Integer[ArrayLike, "n h w"], *, shift: int = 4
) -> Float[Array, "m n"]:
    """Score robust line codes against each other, from 0 to 1, as Jia et al. do.

    A cell is found if the other code has its direction in the same place or in one of the four
    beside it. A score is the share of one code's cells that are found where the two overlap, at the
    best shift and the better way round. A cell without texture is never found.

    Args:
        probes: A stack of codes, from `robust_line_code`.
        gallery: Another such stack.
        shift: The furthest move along each axis, in cells. At most half of a side.

    Example:
        >>> codes = VALID + jnp.array([[[0, 1, 2, 3]], [[1, 0, 4, 5]]])
        >>> jax.jit(pixel_to_area_match, static_argnames="shift")(codes, codes, shift=0).tolist()
        [[1.0, 0.5], [0.5, 1.0]]
    """
    check_count(0, shift=shift)
    probes, gallery = _as_codes(probes, gallery, shift)

    def pixels(codes: Array) -> Planes:
        return jnp.stack([codes == VALID + n for n in range(DIRECTIONS)], axis=1)

    def areas(codes: Array) -> Planes:
        padded = jnp.pad(pixels(codes), ((0, 0), (0, 0), (1, 1), (1, 1)))
        above_and_below = padded[..., :-2, 1:-1] | padded[..., 2:, 1:-1]
        return above_and_below | padded[..., 1:-1, :-2] | padded[..., 1:-1, 2:] | pixels(codes)

    def found(probe: Array, reference: Array) -> Array:
        return _count(reduce(jnp.bitwise_or, (probe[n] & reference[n] for n in range(DIRECTIONS))))

    return jnp.maximum(
        _best_mean(found, pixels(probes), areas(gallery), shift),
        _best_mean(found, areas(probes), pixels(gallery), shift),
    )


def _as_codes(probes: ArrayLike, gallery: ArrayLike, shift: int) -> tuple[Array, Array]:
    probes = as_array(probes, "probes", "count, rows, columns", None)
    gallery = as_array(gallery, "gallery", "count, rows, columns", None)
    for name, codes in ("probes", probes), ("gallery", gallery):
        is_whole = jnp.issubdtype(codes.dtype, jnp.integer)
        require(is_whole, f"{name} must be whole-number codes, not {codes.dtype}")
    _, height, width = probes.shape
    check_shape(gallery, "gallery", (len(gallery), height, width))
    require(
        2 * shift <= min(height, width),
        f"a shift of {shift} leaves too little of codes of {height} x {width}: make it smaller",
    )
    return probes.astype(jnp.uint8), gallery.astype(jnp.uint8)


def _count(words: Array) -> Array:
    return population_count(words).astype(jnp.int32)


def _pack(cells: Bool[Array, "*rows w"]) -> UInt32[Array, "*rows words"]:
    *rows, width = cells.shape
    padded = jnp.pad(cells, [(0, 0)] * len(rows) + [(0, -width % _WORD)])
    runs = padded.reshape(*rows, -1, _WORD).astype(jnp.uint32)
    places = jnp.broadcast_to(jnp.arange(_WORD, dtype=jnp.uint32), runs.shape)
    return jnp.sum(runs << places, axis=-1, dtype=jnp.uint32)


def _best_mean(
    count: Callable[[Array, Array], Array], probes: Planes, gallery: Planes, shift: int
) -> Float[Array, "m n"]:
    """The greatest `count` of two codes' words, over the number of cells that overlap."""
    _, planes, height, width = probes.shape
    moves = np.arange(2 * shift + 1)
    overlaps = np.outer(height - np.abs(moves - shift), width - np.abs(moves - shift))
    # The gallery runs along the last axis, where the compiler vectorises.
    references = materialize(_pack(gallery).transpose(1, 2, 3, 0).reshape(planes, -1, len(gallery)))

    def match(probe: Array) -> Array:
        padded = jnp.pad(probe, ((0, 0), (shift, shift), (shift, shift)))
        across = materialize(_pack(jnp.stack([padded[..., x : x + width] for x in moves], axis=1)))
        moved = jnp.stack([across[:, :, y : y + height] for y in moves], axis=1)
        moved = materialize(moved.reshape(planes, overlaps.size, -1))
        # Fused into the sum, the counts are not vectorised, and take five times as long.
        counts = materialize(count(moved[..., None], references[:, None])).sum(axis=1)
        return jnp.max(counts / overlaps.reshape(-1, 1).astype(np.float32), axis=0)

    return jnp.asarray(jax.lax.map(match, probes))
