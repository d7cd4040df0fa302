"""Sparse codes of many short signals over one dictionary. Signals and atoms are rows."""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Int, Shaped

from bioml.ops.fusion import materialize
from bioml.ops.inputs import (
    Scalar,
    as_points,
    as_real,
    check_not_negative,
    check_positive,
    check_shape,
)

_TILE = 128  # signals solved together, along the last axis, where the compiler vectorises
_RIDGE = 1e-6  # keeps a step finite while one atom too many is active


class SparseCodes(NamedTuple):
    """What `lasso` found: a few atoms for each signal, and their weights.

    Args:
        atoms: Row numbers in the dictionary.
        weights: The weight of each of those atoms. Unused slots weigh 0.
        converged: Whether each signal's code met the tolerance.

    Example:
        >>> codes = SparseCodes(jnp.array([[2, 0]]), jnp.array([[0.5, 0]]), jnp.array([True]))
        >>> codes.dense(3).tolist()
        [[0.0, 0.0, 0.5]]
    """

    atoms: Int[Array, "n slots"]
    weights: Float[Array, "n slots"]
    converged: Bool[Array, " n"]

    def dense(self, size: int) -> Float[Array, "n size"]:
        """The codes with a column for each of the dictionary's `size` atoms."""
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
    signals: Shaped[ArrayLike, "n d"],
    dictionary: Shaped[ArrayLike, "k d"],
    *,
    penalty: Scalar,
    tolerance: Scalar = 1e-3,
    iterations: Scalar = 200,
) -> SparseCodes:
    """Write each of many short signals as a weighted sum of a few atoms of a dictionary.

    It minimises |f - w D|^2 / 2 + penalty |w|_1 for each signal f, by an active-set method. The
    cost grows with the cube of a signal's length, so this suits up to about 20 values.

    Args:
        signals: Vectors as rows.
        dictionary: Atoms as rows of the same length, usually of unit norm.
        penalty: The larger, the fewer atoms are used. In the signals' units. May be traced.
        tolerance: A converged code's objective is within this share of the least. May be traced.
        iterations: The most that are run. May be traced.

    Example:
        >>> codes = jax.jit(lasso)(jnp.array([[3.0, 0.5]]), jnp.eye(2), penalty=1.0)
        >>> codes.dense(2).round().tolist()
        [[2.0, 0.0]]
    """
    signals = as_points(signals, "signals")
    dictionary = as_points(dictionary, "dictionary")
    check_shape(dictionary, "dictionary", (len(dictionary), signals.shape[1]))
    check_not_negative(penalty=penalty, tolerance=tolerance)
    check_positive(iterations=iterations)
    penalty = as_real(penalty, "penalty")
    fixed = jax.lax.stop_gradient((signals, dictionary, penalty, tolerance, iterations))
    codes = _solve(*fixed)
    return codes._replace(weights=_with_gradient(codes, signals, dictionary, penalty))


def _solve(
    signals: Array, dictionary: Array, penalty: Array, tolerance: Scalar, iterations: Scalar
) -> SparseCodes:
    count, size = signals.shape
    tiles = jnp.pad(signals, ((0, -count % _TILE), (0, 0))).reshape(-1, _TILE, size)
    signed = jnp.stack([dictionary, -dictionary], axis=1).reshape(-1, size)
    slots = (size + 1, _TILE)

    def solve(tile: Array) -> SparseCodes:
        start = _Active(
            numbers=jnp.full(slots, -1, jnp.int32),
            vectors=jnp.zeros((size, *slots), jnp.float32),
            weights=jnp.zeros(slots, jnp.float32),
            settled=jnp.ones(_TILE, bool),
            moved=jnp.ones(_TILE, bool),
            converged=jnp.zeros(_TILE, bool),
            iteration=jnp.array(0),
        )
        end = jax.lax.while_loop(
            lambda active: ~active.converged.all() & (active.iteration < iterations),
            partial(_improve, materialize(tile.T), dictionary, signed, penalty, tolerance),
            start,
        )
        weights = end.weights * (1 - 2 * (end.numbers % 2))
        return SparseCodes(jnp.maximum(end.numbers, 0).T // 2, weights.T, end.converged)

    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count], jax.lax.map(solve, tiles))


@jax.custom_jvp
def _with_gradient(codes: SparseCodes, signals: Array, dictionary: Array, penalty: Array) -> Array:
    """The codes' weights, as a function of what they were solved from."""
    return codes.weights


@_with_gradient.defjvp
def _slope_of_weights(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """The objective's slope along each active atom stays 0, which fixes how the weights move."""
    codes = primals[0]
    signs = jnp.sign(codes.weights)
    einsum = partial(jnp.einsum, precision="highest")

    def slopes(signals: Array, dictionary: Array, penalty: Array) -> tuple[Array, Array]:
        vectors = dictionary[codes.atoms] * jnp.abs(signs)[..., None]
        residuals = signals - einsum("ns,nsd->nd", codes.weights, vectors)
        return einsum("nsd,nd->ns", vectors, residuals) - penalty * signs, vectors

    _, change, vectors = jax.jvp(slopes, primals[1:], tangents[1:], has_aux=True)
    ridge = jnp.where(signs == 0, 1, _RIDGE * jnp.sum(vectors**2, axis=2))
    gram = einsum("nsd,ntd->nst", vectors, vectors) + jax.vmap(jnp.diag)(ridge)
    return _with_gradient(*primals), jnp.linalg.solve(gram, change[..., None])[..., 0]


def _improve(
    signals: Array,
    dictionary: Array,
    signed: Array,
    penalty: Array,
    tolerance: Scalar,
    active: _Active,
) -> _Active:
    """Add the atom nearest to the residual; take Newton's step until a weight reaches 0."""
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
    """2 argmax|products|, plus 1 if that product is negative.

    argmax is slow, so each index replaces its product's lowest bits, and a maximum finds it.
    """
    low = (1 << (2 * len(products) - 1).bit_length()) - 1
    bits = jax.lax.bitcast_convert_type(jnp.abs(products), jnp.int32) & ~low
    keys = bits | 2 * jnp.arange(len(products), dtype=jnp.int32)[:, None] | (products < 0)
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
