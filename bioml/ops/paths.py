"""Paths through a cost image of shape (rows, columns), by dynamic programming."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Int, Shaped

from bioml.ops.inputs import (
    Scalar,
    as_image,
    check_count,
    check_not_negative,
)


def cheapest_path(
    cost: Shaped[ArrayLike, "h w"], *, steepest: int, bending: Scalar
) -> Int[Array, " w"]:
    """Trace an edge or a layer from left to right: the row of the cheapest path in each column.

    The path minimises sum(cost) + bending sum(|step|), exactly.

    Args:
        cost: What it costs to pass through each pixel. Use `jax.vmap` for a batch.
        steepest: The largest step from one column to the next, in rows.
        bending: The cost of each row stepped. May be traced.

    Example:
        >>> cheapest_path(1 - jnp.eye(3), steepest=1, bending=0.1).tolist()
        [0, 1, 2]
    """
    columns = as_image(cost, "cost").T
    check_count(0, steepest=steepest)
    check_not_negative(bending=bending)
    height = columns.shape[1]
    step_costs = [bending * abs(step) for step in range(-steepest, steepest + 1)]

    def forward(padded: Array, column: Array) -> tuple[Array, Array]:
        arrivals = (padded[n : n + height] + extra for n, extra in enumerate(step_costs))
        totals = jnp.pad(column + reduce(jnp.minimum, arrivals), steepest, constant_values=jnp.inf)
        return totals, totals

    def backward(row: Array, padded: Array) -> tuple[Array, Array]:
        options = jax.lax.dynamic_slice_in_dim(padded, row, len(step_costs)) + jnp.array(step_costs)
        row += options.argmin() - steepest
        return row, row

    last, totals = jax.lax.scan(forward, jnp.zeros(height + 2 * steepest), columns)
    return jax.lax.scan(backward, last.argmin() - steepest, totals, reverse=True)[1]
