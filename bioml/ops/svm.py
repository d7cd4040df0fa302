"""A linear support vector machine, for points that are rows."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Shaped

from bioml.ops.gram import mean_row
from bioml.ops.inputs import (
    Scalar,
    as_array,
    as_points,
    as_real,
    check_positive,
    check_shape,
    is_set,
)

_HALVINGS = 12  # step lengths that the line search tries
_TOLERANCE = 1e-6  # of the gain that a step promises, as a share of the objective
_matmul = partial(jnp.matmul, precision="highest")


class LinearSVM(NamedTuple):
    """What `fit_svm` found. A point is positive where `point @ weights + bias` is.

    Args:
        weights: One for each feature.
        bias: The score of the origin.
        converged: Whether the objective had stopped falling.

    Example:
        >>> svm = jax.jit(fit_svm)(jnp.array([[-1], [1]]), jnp.array([False, True]))
        >>> bool(jnp.array([3.0]) @ svm.weights + svm.bias > 0)
        True
    """

    weights: Float[Array, " d"]
    bias: Float[Array, ""]
    converged: Bool[Array, ""]


def fit_svm(
    points: Shaped[ArrayLike, "n d"],
    positive: Shaped[ArrayLike, " n"],
    *,
    cost: Scalar = 1.0,
    iterations: Scalar = 50,
) -> LinearSVM:
    """Find the plane that best divides two classes: a linear support vector machine.

    It minimises |w|^2 / 2 + cost sum(max(0, 1 - y w.x)^2) by Newton's method. As in LIBLINEAR, the
    bias is the weight of a constant feature, and is penalised with the rest.

    Args:
        points: Vectors as rows, best standardised.
        positive: Each point's class: true and false, 1 and 0, or 1 and -1.
        cost: The weight of the points that lie within the margin. May be traced.
        iterations: The most that are run. May be traced.

    Example:
        >>> svm = jax.jit(fit_svm)(jnp.array([[-1], [1]]), jnp.array([False, True]))
        >>> round(float(svm.weights[0]), 2)
        0.8
    """
    points = as_points(points)
    positive = as_array(positive, "positive", "count", None)
    check_shape(positive, "positive", (len(points),))
    check_positive(cost=cost, iterations=iterations)
    signs = jnp.where(is_set(positive), 1.0, -1.0)[:, None]
    extended = jnp.pad(points, ((0, 0), (0, 1)), constant_values=1)
    # An offset in every feature drowns the Hessian's other terms. A reflection gathers it in one
    # feature, where it does no harm, and leaves the objective as it is.
    normal = jax.lax.stop_gradient(_mirror_onto_last_axis(mean_row(extended)))
    signed = signs * _reflect(extended, normal)
    weights, converged = _solve(signed, as_real(cost, "cost"), iterations)
    weights = _reflect(weights[None], normal)[0]
    return LinearSVM(weights[:-1], weights[-1], converged)


def _mirror_onto_last_axis(vector: Array) -> Array:
    """The unit normal of Householder's reflection, for a vector whose last entry is positive."""
    normal = vector.at[-1].add(jnp.linalg.norm(vector))
    return normal / jnp.linalg.norm(normal)


def _reflect(rows: Array, normal: Array) -> Array:
    return rows - 2 * jnp.outer(_matmul(rows, normal), normal)


@jax.custom_jvp
def _solve(signed: Array, cost: Array, iterations: Scalar) -> tuple[Array, Array]:
    """The weights for points that are multiplied by their signs, and whether they converged."""
    lengths = 0.5 ** jnp.arange(_HALVINGS)

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weights, _, iteration = state
        slack, gradient, hessian = _derivatives(weights, signed, cost)
        step = -jnp.linalg.solve(hessian, gradient)
        trials = weights[None] + lengths[:, None] * step[None]
        slacks = jnp.maximum(slack[None] - lengths[:, None] * _matmul(signed, step)[None], 0)
        objectives = jnp.sum(trials**2, axis=1) / 2 + cost * jnp.sum(slacks**2, axis=1)
        converged = jnp.abs(_matmul(gradient, step)) <= _TOLERANCE * objectives.min()
        # Where float32 cannot solve for a step, the weights stay, and are not converged.
        weights = jnp.where(jnp.isfinite(objectives.min()), trials[objectives.argmin()], weights)
        return weights, converged, iteration + 1

    weights, converged, _ = jax.lax.while_loop(
        lambda state: ~state[1] & (state[2] < iterations),
        improve,
        (jnp.zeros(signed.shape[1]), jnp.array(False), jnp.array(0)),
    )
    return weights, converged


@_solve.defjvp
def _slope_of_solution(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    """The objective's gradient stays 0 at the solution, which fixes how that moves."""
    weights, converged = _solve(*primals)
    (_, _, hessian), (_, change, _) = jax.jvp(
        partial(_derivatives, weights), primals[:2], tangents[:2]
    )
    return (weights, converged), (-jnp.linalg.solve(hessian, change), np.zeros((), jax.float0))


def _derivatives(weights: Array, signed: Array, cost: Array) -> tuple[Array, Array, Array]:
    """Each point's slack, and the objective's gradient and Hessian."""
    slack = 1 - _matmul(signed, weights)
    support = signed * (slack > 0)[:, None]
    gradient = weights - 2 * cost * _matmul(slack, support)
    hessian = jnp.eye(len(weights)) + 2 * cost * _matmul(support.T, support)
    return slack, gradient, hessian
