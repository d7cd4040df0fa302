"""A linear support vector machine, for points that are rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Bool, Float


class LinearSVM(NamedTuple):
    """A point is positive where `point @ weights + bias` is."""

    weights: Float[Array, " d"]
    bias: Float[Array, ""]
    converged: Bool[Array, ""]


def fit_svm(
    points: Float[ArrayLike, "n d"],
    positive: Bool[ArrayLike, " n"],
    *,
    cost: float = 1.0,
    iterations: int = 50,
) -> LinearSVM:
    """Minimise |w|^2 / 2 + cost sum(max(0, 1 - y w.x)^2) by Newton's method.

    As in LIBLINEAR, the bias is the weight of a constant feature, and is penalised with the rest.
    """
    signs = jnp.where(jnp.asarray(positive), 1.0, -1.0)[:, None]
    signed = signs * jnp.pad(jnp.asarray(points, jnp.float32), ((0, 0), (0, 1)), constant_values=1)
    lengths = 0.5 ** jnp.arange(12)

    def product(a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weights, _, iteration = state
        slack = 1 - product(signed, weights)
        support = signed * (slack > 0)[:, None]
        gradient = weights - 2 * cost * product(slack, support)
        hessian = jnp.eye(len(weights)) + 2 * cost * product(support.T, support)
        step = -jnp.linalg.solve(hessian, gradient)
        trials = weights[None] + lengths[:, None] * step[None]
        slacks = jnp.maximum(slack[None] - lengths[:, None] * product(signed, step)[None], 0)
        objectives = jnp.sum(trials**2, axis=1) / 2 + cost * jnp.sum(slacks**2, axis=1)
        converged = -product(gradient, step) <= 1e-6 * objectives.min()
        return trials[objectives.argmin()], converged, iteration + 1

    weights, converged, _ = jax.lax.while_loop(
        lambda state: ~state[1] & (state[2] < iterations),
        improve,
        (jnp.zeros(signed.shape[1]), jnp.array(False), jnp.array(0)),
    )
    return LinearSVM(weights[:-1], weights[-1], converged)
