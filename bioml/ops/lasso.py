"""Sparse codes of many short signals over one dictionary. Signals and atoms are rows."""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Int

from bioml.ops.fusion import materialize

_TILE = 128  # signals solved together, along the last axis, where the compiler vectorises
_RIDGE = 1e-6  # keeps a step finite while one atom too many is active


class SparseCodes(NamedTuple):
    """A few atoms' numbers for each signal, and their weights. Unused slots weigh 0."""

    atoms: Int[Array, "n slots"]
    weights: Float[Array, "n slots"]
    converged: Bool[Array, " n"]

    def dense(self, size: int) -> Float[Array, "n size"]:
        rows = jnp.arange(len(self.atoms))[:, None]
        return jnp.zeros((len(self.atoms), size)).at[rows, self.atoms].add(self.weights)


class _Active(NamedTuple):
    """Atoms carry their weight's sign, so that weights are never negative. Free slots hold -1."""

    numbers: Int[Array, "slots n"]
    vectors: Float[Array, "d slots n"]
    weights: Float[Array, "slots n"]
    settled: Bool[Array, " n"]  # whether the weights are the best for these atoms
    moved: Bool[Array, " n"]
    converged: Bool[Array, " n"]
    iteration: Array


def lasso(
    signals: Float[ArrayLike, "n d"],
    dictionary: Float[ArrayLike, "k d"],
    *,
    penalty: float,
    tolerance: float = 1e-3,
    iterations: int = 200,
) -> SparseCodes:
    """Minimise |f - w D|^2 / 2 + penalty |w|_1 for each signal f, by an active-set method.

    A converged code's objective is within a share `tolerance` of the least. The cost grows with
    the cube of d, so this suits signals of up to about 20 values.
    """
    signals, dictionary = jnp.asarray(signals, jnp.float32), jnp.asarray(dictionary, jnp.float32)
    count, size = signals.shape
    tiles = jnp.pad(signals, ((0, -count % _TILE), (0, 0))).reshape(-1, _TILE, size)
    signed = jnp.stack([dictionary, -dictionary], axis=1).reshape(-1, size)

    def solve(tile: Array) -> SparseCodes:
        empty, false = jnp.zeros((size + 1, _TILE)), jnp.zeros(_TILE, bool)
        start = _Active(
            empty.astype(int) - 1,
            jnp.stack([empty] * size),
            empty,
            ~false,
            ~false,
            false,
            jnp.array(0),
        )
        end = jax.lax.while_loop(
            lambda active: ~active.converged.all() & (active.iteration < iterations),
            partial(_improve, materialize(tile.T), dictionary, signed, penalty, tolerance),
            start,
        )
        weights = end.weights * (1 - 2 * (end.numbers % 2))
        return SparseCodes(jnp.maximum(end.numbers, 0).T // 2, weights.T, end.converged)

    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count], jax.lax.map(solve, tiles))


def _improve(
    signals: Array,
    dictionary: Array,
    signed: Array,
    penalty: float,
    tolerance: float,
    active: _Active,
) -> _Active:
    """Add the most wanted atom, then take Newton's step until a weight would turn negative."""
    numbers, vectors, weights = active[:3]
    residual = materialize(signals - _total(vectors.swapaxes(0, 1) * weights[:, None]))
    wanted = _strongest(jnp.matmul(dictionary, residual, precision="highest"))
    vector = jnp.stack([row.at[wanted].get(mode="promise_in_bounds") for row in signed.T])
    optimal = _total(vector * residual) <= penalty * (1 + tolerance)
    converged = active.converged | (active.settled & optimal)
    slots = jnp.arange(len(numbers))[:, None]
    free = reduce(jnp.maximum, jnp.where(numbers < 0, slots, -1))
    # An active atom is wanted only where rounding has left the last step short: step again.
    known = reduce(jnp.logical_or, numbers == wanted[None])
    enters = slots == materialize(jnp.where(active.moved & ~optimal & ~known, free, -1))[None]
    numbers = jnp.where(enters, wanted[None], numbers)
    vectors = materialize(jnp.where(enters[None], vector[:, None], vectors * (numbers >= 0)[None]))
    slope = (_total(vectors * residual[:, None]) - penalty) * (numbers >= 0) * ~converged[None]
    step = _newton_step(vectors, slope)
    room = materialize(jnp.where(step < 0, weights / -step, jnp.inf))
    length = materialize(jnp.minimum(reduce(jnp.minimum, room), 1))
    leaves = room <= length[None]
    return _Active(
        jnp.where(leaves, -1, numbers),
        vectors,
        jnp.where(leaves, 0, weights + length[None] * step),
        length == 1,
        length > 0,
        converged,
        active.iteration + 1,
    )


def _strongest(products: Float[Array, "k n"]) -> Int[Array, " n"]:
    """2 argmax|products|, plus 1 if negative. It rides in the low bits: argmax itself is slow."""
    low = (1 << (2 * len(products) - 1).bit_length()) - 1
    bits = jax.lax.bitcast_convert_type(jnp.abs(products), jnp.int32) & ~low
    keys = bits | 2 * jnp.arange(len(products))[:, None] | (products < 0)
    return keys.max(axis=0) & low


def _newton_step(vectors: Array, slope: Array) -> Array:
    """Solve Gram x = slope for every signal at once, by Gaussian elimination."""
    gram = _total(vectors[:, :, None] * vectors[:, None])
    ridge = _RIDGE * _total(vectors * vectors) + 1e-20
    system = jnp.concatenate([gram, slope[:, None]], axis=1)
    rows = []
    for n in range(len(slope)):
        system = materialize(system)
        rows.append(materialize(system[0, 1:] / (jnp.maximum(system[0, :1], 0) + ridge[n : n + 1])))
        system = system[1:, 1:] - system[1:, :1] * rows[-1][None]
    solution: list[Array] = []
    for row in reversed(rows):
        solution.insert(0, materialize(row[-1] - sum(row[n] * x for n, x in enumerate(solution))))
    return jnp.stack(solution)


def _total(terms: Array) -> Array:
    """The sum over a short first axis, written out so that it fuses."""
    return reduce(jnp.add, terms)
