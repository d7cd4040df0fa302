"""Matching of phase codes across turns, zooms and shifts: a coarse search, then an elastic one.

A cell is 4 x 4 pixels, and a step is half a cell. Eight cells of four bits fill a word. The gallery
runs along the last axis, where the compiler vectorises. Stages are materialised, or XLA would
recompute each for every shifted slice that reads it.
"""

from collections.abc import Iterable, Sequence, Sized
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import population_count
from jaxtyping import ArrayLike, Float, Int16, Int32, Integer, UInt8, UInt32

from bioml.ops.correlation import ALL_BITS, BLOCK, SIDE, as_cost, slip
from bioml.ops.fusion import materialize
from bioml.ops.inputs import (
    Scalar,
    as_array,
    check_count,
    check_finite,
    check_not_negative,
    check_positive,
    check_static,
    require,
)
from bioml.ops.orientation import CODE_BITS, PHASE_LEVELS, PHASE_PLANES

# Priors, in bits for a degree of turn, a percent of zoom and a cell of shift. Far poses are rare
# but many, so their chance matches would crowd out a faint true one.
_NEAR_PRIOR = 5, 4, 12  # by which the first pose is chosen
_WIDE_PRIOR = 1, 0, 0  # and the second
_SLIPS = 1, 2  # steps that a block, and a quarter, may slip
_REACH = 1 + sum(_SLIPS)  # steps; the whole code moves one
_MOVES = 2 * _REACH + 1
_USUAL_REDUNDANCY = 2.8  # of sharp palms, on every sensor tried
_CHANCE_POWER = 0.3  # 0.25 follows the variance alone; blurred palms also share their main lines
_FEWEST_BITS = ALL_BITS // 2  # A code with fewer cannot agree in full.
_USUAL_UNMOVED = 0.6  # of the agreement; strangers who match by a fixed pattern have 0.7 to 1
_EVERY_CELL = 0x11111111  # times a cell, fills a word with it
_EVERY_BYTE = 0x01010101
_MOST_POSES = 2**16  # A pose's number shares an integer with its agreement.


class _Poses(NamedTuple):
    """A view is one turn and zoom of the probe, with a margin for the shifts."""

    sources: Integer[np.ndarray, "2 views side side"]  # of the fine and the coarse code, flattened
    turns: UInt8[np.ndarray, "2 views 1 1"]  # what the two phases gain, in levels
    corners: Integer[np.ndarray, "shifts 2"]  # of the gallery's code within a view
    sizes: Float[np.ndarray, "shifts views 3"]  # of the turn, the zoom and the shift


class _Packed(NamedTuple):
    runs: UInt32[Array, "4 4 rows dx n"]  # each block's rows, a step apart, at each move
    bits: UInt32[Array, "32 4 n"]
    mask: UInt32[Array, "32 4 n"]
    coarse: UInt32[Array, "16 2 n"]  # every second cell
    redundancy: Float[Array, " n"]


def pose_match(
    probes: Integer[ArrayLike, "m 5 32 32"],
    gallery: Integer[ArrayLike, "n 5 32 32"],
    *,
    rotations: Sequence[float] = (7.5, 15.0, 24.0, 33.0),
    zooms: Sequence[float] = (1.12, 1.25),
    shift: int = 6,
    stiffness: Scalar = 5,
) -> Float[Array, "m n"]:
    """Score phase codes against each other, up to 1, allowing for pose and for skin that stretches.

    The coarse codes are compared rigidly at every turn, zoom and shift. The best near pose and
    the best other one are aligned by their fine codes: the whole may move 2 pixels, each quarter 4
    more, and each of a quarter's four blocks 2 more again. A phase counts by its quadrant, as two
    bits. The agreement is the agreeing less the disagreeing bits, as a share of the sparser code's;
    cells that either code lacks count as 0.

    The odds of the agreement are divided by the pair's level of chance. That is higher for codes
    with few bits, and for those that repeat themselves, as blurred and striped images' do. It is
    up to doubled for a pair that agrees without being moved, as a sensor's fixed pattern makes
    strangers do. A score depends on its own pair alone.

    Args:
        probes: A stack of `phase_code`'s codes, of 128 x 128 pixels each.
        gallery: Another such stack.
        rotations: Degrees by which a probe is also turned, each way.
        zooms: Factors by which it is also enlarged, and shrunk.
        shift: The furthest move of the coarse search, in cells of 4 pixels.
        stiffness: What a block or a quarter pays to slip 2 pixels along one axis, in bits.
            May be traced.

    Example:
        >>> from bioml.ops import phase_code
        >>> codes = jax.jit(phase_code)(np.random.default_rng(0).random((128, 128)))[None]
        >>> jax.jit(pose_match)(codes, codes).tolist()
        [[1.0]]
    """
    probes = _as_codes(probes, "probes")
    gallery = _as_codes(gallery, "gallery")
    check_count(0, shift=shift)
    _check_views(rotations, zooms)
    check_not_negative(stiffness=stiffness)
    poses = _poses(rotations, zooms, shift)
    cost = as_cost(stiffness)
    packed = _packed(gallery)

    def match(probe: Array) -> Array:
        cells = jnp.append(probe.ravel(), jnp.uint8(0))
        views = materialize(cells[poses.sources])
        fine, coarse = (_bits_and_mask(view, *poses.turns) for view in views)
        candidates = _best_poses(coarse, packed.coarse, poses)
        windows = _windows(fine, candidates, poses.corners)
        return reduce(jnp.maximum, (_aligned(window, packed, cost) for window in windows))

    own = _packed(probes)
    own_bits, gallery_bits = (population_count(one.mask).sum(axis=(0, 1)) for one in (own, packed))
    bits = jnp.maximum(jnp.minimum(own_bits[:, None], gallery_bits[None]), _FEWEST_BITS)
    agreeing = jnp.minimum(jax.lax.map(match, probes), bits)  # An enlarged probe has more.
    redundancies = jnp.outer(own.redundancy, packed.redundancy)
    chance = (redundancies / _USUAL_REDUNDANCY**2) ** _CHANCE_POWER * jnp.sqrt(ALL_BITS / bits)
    unmoved = _unmoved_agreement(own, packed) / jnp.maximum(agreeing, 1)
    chance *= 1 + jnp.clip((unmoved - _USUAL_UNMOVED) / (1 - _USUAL_UNMOVED), 0, 1)
    return agreeing / (abs(agreeing) + chance * (bits - abs(agreeing)))


def _unmoved_agreement(probes: _Packed, gallery: _Packed) -> Int32[Array, "m n"]:
    mask = probes.mask[..., None] & gallery.mask[:, :, None]
    wrong = (probes.bits[..., None] ^ gallery.bits[:, :, None]) & mask
    agreement = (population_count(mask) - 2 * population_count(wrong)).astype(jnp.int32)
    return agreement.sum(axis=(0, 1))


def _as_codes(codes: ArrayLike, name: str) -> Array:
    stack = as_array(codes, name, "count, planes, rows, columns", None)
    require(
        jnp.issubdtype(stack.dtype, jnp.integer) and stack.shape[1:] == (PHASE_PLANES, SIDE, SIDE),
        f"{name} must be whole-number codes of {PHASE_PLANES} x {SIDE} x {SIDE}, not {stack.dtype} "
        f"of the shape {stack.shape[1:]}: make them with phase_code",
    )
    return stack.astype(jnp.uint8)


def _check_views(rotations: Any, zooms: Any) -> None:
    for name, values, check in [
        ("rotations", rotations, check_finite),
        ("zooms", zooms, check_positive),
    ]:
        check_static(**{name: values})
        require(isinstance(values, Sized), f"{name} must list numbers, or none, not {values!r}")
        for value in values:
            check_static(**{name: value})
            check(**{name: value})


def _poses(rotations: Sequence[float], zooms: Sequence[float], shift: int) -> _Poses:
    degrees = [0, *(sign * turn for turn in rotations for sign in (-1, 1))]
    scales = [1, *(zoom**sign for zoom in zooms for sign in (-1.0, 1.0))]
    angle, scale = np.array(list(product(np.radians(degrees), scales))).T[..., None, None]

    middle = SIDE - 0.5  # steps
    y, x = 2 * np.mgrid[-shift : SIDE + shift, -shift : SIDE + shift] - middle
    rows = middle + (np.cos(angle) * y + np.sin(angle) * x) / scale
    columns = middle + (np.cos(angle) * x - np.sin(angle) * y) / scale
    row, column = np.rint([rows, columns]).astype(np.int32)
    inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < 2 * SIDE)
    shape = PHASE_PLANES, SIDE, SIDE
    fine = 2 * (row % 2) + column % 2, row // 2, column // 2
    coarse = PHASE_PLANES - 1, *np.rint([rows / 2, columns / 2]).astype(np.int32)
    sources = [np.ravel_multi_index(place, shape, mode="clip") for place in (fine, coarse)]
    levels = np.rint([-harmonic * angle * PHASE_LEVELS / (2 * np.pi) for harmonic in (2, 4)])

    # The coarse code is smooth enough for the white squares of a chessboard, within a disc.
    moves = np.argwhere(np.ones((2 * shift + 1,) * 2)) - shift
    moves = moves[(moves.sum(axis=1) % 2 == 0) & (np.hypot(*moves.T) < shift + 0.75)]
    require(len(moves) * len(angle) <= _MOST_POSES, "too many poses: lower shift, or list fewer")
    sizes = abs(np.degrees(angle)).T[0], 100 * abs(np.log(scale)).T[0], np.hypot(*moves.T)[:, None]
    return _Poses(
        np.where(inside, sources, np.prod(shape)).astype(np.int32),
        (levels % PHASE_LEVELS).astype(np.uint8),
        moves + shift,
        np.stack(np.broadcast_arrays(*sizes), axis=-1),
    )


def _bits_and_mask(code: Array, turn2: ArrayLike, turn4: ArrayLike) -> Array:
    bits = _gray_code((code + turn2) >> 2, (code >> 4) + turn4)
    return jnp.asarray(materialize(jnp.stack([bits, (code > 0) * jnp.uint8(0b1111)])))


def _gray_code(low: Array, high: Array, ones: int = 1) -> Array:
    """Of the two phases' quadrants, which gives the signs of their sines and cosines."""
    quadrants = (low & 0b0011 * ones) | (high & 0b1100 * ones)
    return quadrants ^ (quadrants >> 1 & 0b0101 * ones)


def _words(cells: Iterable[Array]) -> Array:
    shifted = (cell.astype(jnp.uint32) << CODE_BITS * n for n, cell in enumerate(cells))
    return jnp.asarray(materialize(reduce(jnp.bitwise_or, shifted)))


def _packed(codes: Array) -> _Packed:
    """A search packs the gallery anew each time, so this works on whole words."""
    fours = jax.lax.bitcast_convert_type(codes.reshape(len(codes), -1, 4), jnp.uint32)
    fours = materialize(fours.T).reshape(PHASE_PLANES, SIDE, -1, len(codes))
    words = _joined(_gray_code(fours >> 2, fours >> 4, _EVERY_BYTE))
    filled = reduce(jnp.bitwise_or, (fours[0] >> n for n in range(8))) & _EVERY_BYTE
    valid = _joined(filled * 0b1111)
    own, smooth = words[0], words[-1, ::2]
    runs = _runs(words[:4].reshape(2, 2, *own.shape))
    coarse = _words(_cell(smooth[:, n // BLOCK :: 2], n % BLOCK) for n in range(0, 2 * BLOCK, 2))
    return _Packed(runs, own, valid, coarse, _redundancy(_agreement(own, valid, runs)))


def _joined(fours: UInt32[Array, "*rows 8 n"]) -> UInt32[Array, "*rows 4 n"]:
    """Words of eight cells, from words that hold a cell in each byte."""
    pairs = (fours | fours >> 4) & 0x00FF00FF
    halves = (pairs | pairs >> 8) & 0xFFFF
    return jnp.asarray(materialize(halves[..., ::2, :] | halves[..., 1::2, :] << 16))


def _cell(words: Array, n: int) -> Array:
    return words >> CODE_BITS * n & 0b1111


def _runs(fine: UInt32[Array, "2 2 32 4 n"]) -> UInt32[Array, "4 4 rows dx n"]:
    """From the planes of even and odd rows and columns. The code's edge is repeated beyond it."""
    ends = _cell(fine[:, 0, :, :1], 0), _cell(fine[:, 1, :, -1:], BLOCK - 1)
    first, last = (jnp.stack([_EVERY_CELL * end] * 2, axis=1) for end in ends)
    padded = materialize(jnp.concatenate([first, fine, last], axis=3))
    moved = []
    for step in range(-_REACH, _REACH + 1):
        word, cell = divmod(BLOCK + step // 2, BLOCK)
        run = padded[:, step % 2, :, word : word + 4]
        if cell:
            following = padded[:, step % 2, :, word + 1 : word + 5]
            run = run >> CODE_BITS * cell | following << CODE_BITS * (BLOCK - cell)
        moved.append(run)
    rows = np.arange(0, 2 * SIDE, 2 * BLOCK)[:, None] + np.arange(2 * BLOCK + _MOVES - 2) - _REACH
    rows = rows.clip(0, 2 * SIDE - 1)
    runs = materialize(jnp.stack(moved, axis=3))[rows % 2, rows // 2]
    return jnp.asarray(materialize(runs.swapaxes(1, 2)))


def _redundancy(own_agreement: Int16[Array, "4 4 dy dx n"]) -> Float[Array, " n"]:
    """The sum of a code's squared autocorrelations, by which the variance of chance grows."""
    whole = own_agreement.astype(jnp.int32).sum(axis=(0, 1))
    unmoved = jnp.maximum(whole[_REACH, _REACH], 1)
    return jnp.maximum(jnp.sum(whole**2, axis=(0, 1)) / unmoved**2, 1)


def _best_poses(
    views: UInt8[Array, "2 views side side"], gallery: UInt32[Array, "16 2 n"], poses: _Poses
) -> list[Int32[Array, " n"]]:
    """The numbers of the best near pose, and of the best other one near or far."""
    corners = poses.corners
    count = views.shape[-1] - 2 * BLOCK + 2
    runs = _words(views[..., 2 * n : 2 * n + count] for n in range(BLOCK))
    runs = materialize(runs.reshape(2 * views.shape[1], -1).T)
    row, left, _ = np.ix_(range(0, SIDE, 2), (0, SIDE // 2), [0])
    words = materialize(runs[(row + corners[:, 0]) * count + left + corners[:, 1]])
    words = words.reshape(-1, len(corners), 2, views.shape[1], 1)
    bits, mask = words[:, :, 0], words[:, :, 1]
    compared = materialize(population_count(mask).sum(axis=0, dtype=jnp.uint32))
    gallery = gallery.reshape(len(words), 1, 1, -1)
    wrong = (population_count((bits[n] ^ gallery[n]) & mask[n]) for n in range(len(words)))
    agreement = materialize((compared - 2 * reduce(jnp.add, wrong)).astype(jnp.int16))
    numbers = np.arange(compared.size, dtype=np.int32).reshape(compared.shape[:2])

    def best_of_each_view(prior: tuple[int, int, int]) -> Int32[Array, "views n"]:
        # Of equals, the plainest view wins.
        handicaps = np.rint(poses.sizes @ prior).astype(np.int32) * _MOST_POSES + numbers
        ranked = (
            agreement[n].astype(jnp.int32) * _MOST_POSES - handicaps[n, :, None]
            for n in range(len(corners))
        )
        return jnp.asarray(materialize(reduce(jnp.maximum, ranked)))

    near = -best_of_each_view(_NEAR_PRIOR).max(axis=0) % _MOST_POSES
    wide = best_of_each_view(_WIDE_PRIOR)
    others = jnp.where(-wide % _MOST_POSES == near[None], wide - ALL_BITS * _MOST_POSES, wide)
    return [near, -others.max(axis=0) % _MOST_POSES]


def _windows(
    views: UInt8[Array, "2 views side side"], poses: list[Array], corners: np.ndarray
) -> list[UInt32[Array, "2 32 4 n"]]:
    """The bits and the mask that each pose lays over each of the gallery's codes."""
    _, count, side, _ = views.shape
    runs = _words(views[..., n : n + side - BLOCK + 1] for n in range(BLOCK))
    lefts = side - SIDE + 1
    table = jnp.stack([runs[..., left : left + lefts] for left in range(0, SIDE, BLOCK)], -1)
    table = materialize(table.transpose(1, 3, 2, 0, 4).reshape(-1, 2, SIDE // BLOCK))
    tops = (np.arange(count) * lefts + corners[:, 1:]) * side + corners[:, :1]

    def window(pose: Array) -> Array:
        top = jnp.asarray(tops.ravel(), jnp.int32)[pose]
        rows = jax.vmap(lambda one: jax.lax.dynamic_slice_in_dim(table, one, SIDE))(top)
        across = materialize(materialize(rows).reshape(len(pose), -1).T)
        return jnp.asarray(across.reshape(SIDE, 2, -1, len(pose)).swapaxes(0, 1))

    return [window(pose) for pose in poses]


def _aligned(window: UInt32[Array, "2 32 4 n"], gallery: _Packed, cost: Array) -> Array:
    agreement = _agreement(window[0], window[1] & gallery.mask, gallery.runs)
    for steps in _SLIPS:
        for _ in range(steps):
            agreement = materialize(slip(agreement, cost))
        parts = (agreement[y::2, x::2] for y, x in np.ndindex(2, 2))
        agreement = materialize(reduce(jnp.add, parts))
    return agreement.max(axis=(0, 1, 2, 3))


def _agreement(
    bits: UInt32[Array, "32 4 n"],
    mask: UInt32[Array, "32 4 n"],
    runs: UInt32[Array, "4 4 rows dx n"],
) -> Int16[Array, "4 4 dy dx n"]:
    """Each block's agreement with the gallery's code at every move."""
    bits, mask = (
        materialize(words.reshape(4, BLOCK, 4, 1, 1, -1).swapaxes(0, 1)) for words in (bits, mask)
    )
    compared = materialize(population_count(mask).sum(axis=0, dtype=jnp.uint32))
    wrong = (
        population_count((bits[row] ^ runs[:, :, 2 * row : 2 * row + _MOVES]) & mask[row])
        for row in range(BLOCK)
    )
    return jnp.asarray(materialize((compared - 2 * reduce(jnp.add, wrong)).astype(jnp.int16)))
