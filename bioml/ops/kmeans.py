"""Clustering of points, which are rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Int

from bioml.ops.gram import euclidean_distances


class Clusters(NamedTuple):
    centres: Float[Array, "k d"]
    labels: Int[Array, " n"]
    inertia: Float[Array, ""]
    converged: Bool[Array, ""]


def kmeans(
    key: Array, points: Float[ArrayLike, "n d"], *, clusters: int, iterations: int = 100
) -> Clusters:
    """Lloyd's algorithm from a k-means++ start. An empty cluster keeps its centre."""
    points = jnp.asarray(points, jnp.float32)
    mean = points.mean(axis=0, keepdims=True)
    points -= mean  # Distances by products lose their digits far from the origin.

    def seed(nearest: Array, key: Array) -> tuple[Array, Array]:
        centre = points[jax.random.categorical(key, jnp.log(nearest + 1e-30))]
        return jnp.minimum(nearest, jnp.sum((points - centre[None]) ** 2, axis=1)), centre

    def assign(centres: Array) -> Array:
        return euclidean_distances(points, centres).argmin(axis=1)

    def move(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        centres, labels, _, iteration = state
        members = jax.nn.one_hot(labels, clusters, axis=0)
        sizes = members.sum(axis=1, keepdims=True)
        means = jnp.matmul(members, points, precision="highest") / jnp.maximum(sizes, 1)
        centres = jnp.where(sizes > 0, means, centres)
        fresh = assign(centres)
        return centres, fresh, jnp.all(fresh == labels), iteration + 1

    _, centres = jax.lax.scan(seed, jnp.full(len(points), 1e30), jax.random.split(key, clusters))
    centres, labels, converged, _ = jax.lax.while_loop(
        lambda state: ~state[2] & (state[3] < iterations),
        move,
        (centres, assign(centres), jnp.array(False), jnp.array(0)),
    )
    return Clusters(centres + mean, labels, jnp.sum((points - centres[labels]) ** 2), converged)
