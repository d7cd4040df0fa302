"""Locally linear embedding (Roweis and Saul), from the Gram matrix alone. Points are rows."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.ops.gram import centred_products, mean_row


class LLE(NamedTuple):
    """The training points, their mean and centred Gram matrix, and where they are embedded."""

    points: Float[Array, "*batch n d"]
    mean: Float[Array, "*batch d"]
    gram: Float[Array, "*batch n n"]
    embedding: Float[Array, "*batch n k"]


def fit_lle(
    points: Float[ArrayLike, "n d"],
    *,
    neighbors: int = 8,
    dimensions: int = 190,
    regularization: float = 1e-3,
) -> LLE:
    """Find the Y with orthonormal, centred columns that minimises |Y - W Y|^2.

    Row i of W holds the weights that best rebuild point i from its nearest neighbours.
    """
    points = jnp.asarray(points)
    count = len(points)
    if max(neighbors, dimensions) >= count:
        raise ValueError(f"{count} points allow at most {count - 1} neighbors and dimensions")
    mean = mean_row(points)
    gram, lengths = centred_products(points, points, mean)
    identity = jnp.eye(count)
    weights = jax.vmap(partial(_weights, gram, neighbors, regularization))(
        gram, lengths, identity > 0
    )
    # Singular vectors of I - W: squaring it for an eigensolver would drown the small values in
    # float32. The extra row lifts the constant vector out of them, even if the graph is in pieces.
    residual = identity - weights
    lift = jnp.full((1, count), 2 * jnp.abs(residual).sum(axis=0).max() / count**0.5)
    triangle = jnp.linalg.qr(jnp.concatenate([residual, lift]), mode="r")
    directions = jnp.linalg.svd(triangle)[2]
    return LLE(points, mean, gram, directions[::-1][:dimensions].T)


def lle_embed(
    model: LLE, point: Float[ArrayLike, " d"], *, neighbors: int = 8, regularization: float = 1e-3
) -> Float[Array, " k"]:
    """Rebuild a point from its nearest training points, and give their embeddings those weights."""
    products, length = centred_products(jnp.asarray(point)[None], model.points, model.mean)
    nobody = jnp.zeros(len(model.gram), bool)
    weights = _weights(model.gram, neighbors, regularization, products[0], length[0], nobody)
    return jnp.matmul(weights, model.embedding, precision="highest")


def _weights(
    gram: Array,
    neighbors: int,
    regularization: float,
    products: Array,
    length: Array,
    excluded: Array,
) -> Float[Array, " n"]:
    closeness = jnp.where(excluded, -jnp.inf, 2 * products - jnp.diag(gram))
    nearest = jax.lax.top_k(closeness, neighbors)[1]
    cross = products[nearest]
    local = gram[nearest[:, None], nearest[None]] - cross[:, None] - cross[None] + length
    # Among duplicates the trace is only rounding error, so the ridge needs a floor.
    ridge = jnp.maximum(regularization * jnp.trace(local), 2e-6 * neighbors * length + 1e-30)
    weights = jnp.linalg.solve(local / ridge + jnp.eye(neighbors), jnp.ones(neighbors))
    return jnp.zeros(len(gram)).at[nearest].set(weights / weights.sum())
