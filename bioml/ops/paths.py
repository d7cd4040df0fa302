"""Paths through a cost image of shape (rows, columns), by dynamic programming."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Int


def cheapest_path(
    cost: Float[ArrayLike, "h w"], *, steepest: int, bending: float
) -> Int[Array, " w"]:
    """The row in each column that minimises sum(cost) + bending sum(|step|), |step| <= steepest."""
    columns = jnp.asarray(cost).T
    height = columns.shape[1]
    tolls = [bending * abs(step) for step in range(-steepest, steepest + 1)]

    def forward(padded: Array, column: Array) -> tuple[Array, Array]:
        arrivals = (padded[n : n + height] + toll for n, toll in enumerate(tolls))
        totals = jnp.pad(column + reduce(jnp.minimum, arrivals), steepest, constant_values=jnp.inf)
        return totals, totals

    def backward(row: Array, padded: Array) -> tuple[Array, Array]:
        options = jax.lax.dynamic_slice_in_dim(padded, row, len(tolls)) + jnp.array(tolls)
        row += options.argmin() - steepest
        return row, row

    last, totals = jax.lax.scan(forward, jnp.zeros(height + 2 * steepest), columns)
    return jax.lax.scan(backward, last.argmin() - steepest, totals, reverse=True)[1]
