"""Clustering of points, which are rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Int, Shaped

from bioml.ops.gram import squared_distances
from bioml.ops.inputs import (
    Scalar,
    as_points,
    check_count,
    check_positive,
)

_FAR = 1e30  # a squared distance beyond any real one


class Clusters(NamedTuple):
    """What `kmeans` found.

    Args:
        centres: The mean of each cluster.
        labels: The number of each point's cluster.
        inertia: The sum of the points' squared distances from their centres.
        converged: Whether the last iteration left every label as it was.

    Example:
        >>> cluster = jax.jit(kmeans, static_argnames="clusters")
        >>> found = cluster(jax.random.key(0), jnp.array([[0], [2], [50]]), clusters=2)
        >>> round(float(found.inertia)), bool(found.converged)
        (2, True)
    """

    centres: Float[Array, "k d"]
    labels: Int[Array, " n"]
    inertia: Float[Array, ""]
    converged: Bool[Array, ""]


def kmeans(
    key: Array, points: Shaped[ArrayLike, "n d"], *, clusters: int, iterations: Scalar = 100
) -> Clusters:
    """Group points about a few centres, by Lloyd's algorithm from a k-means++ start.

    An empty cluster keeps its centre. Only forward-mode differentiation works.

    Args:
        key: A `jax.random.key`, which chooses the start.
        points: Vectors as rows, in any units.
        clusters: Number of centres.
        iterations: The most that are run. May be traced.

    Example:
        >>> cluster = jax.jit(kmeans, static_argnames="clusters")
        >>> found = cluster(jax.random.key(0), jnp.array([[0], [2], [50]]), clusters=2)
        >>> sorted(found.centres.round().ravel().tolist())
        [1.0, 50.0]
    """
    points = as_points(points)
    check_count(1, clusters=clusters)
    check_positive(iterations=iterations)
    mean = points.mean(axis=0, keepdims=True)
    points -= mean  # Distances by products lose their digits far from the origin.

    def seed(nearest: Array, key: Array) -> tuple[Array, Array]:
        centre = points[jax.random.categorical(key, jnp.log(nearest + 1 / _FAR))]
        return jnp.minimum(nearest, jnp.sum((points - centre[None]) ** 2, axis=1)), centre

    def assign(centres: Array) -> Array:
        return squared_distances(points, centres).argmin(axis=1)

    def move(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        centres, labels, _, iteration = state
        members = jax.nn.one_hot(labels, clusters, axis=0, dtype=points.dtype)
        sizes = members.sum(axis=1, keepdims=True)
        means = jnp.matmul(members, points, precision="highest") / jnp.maximum(sizes, 1)
        centres = jnp.where(sizes > 0, means, centres)
        fresh = assign(centres)
        return centres, fresh, jnp.all(fresh == labels), iteration + 1

    _, centres = jax.lax.scan(
        seed, jnp.full(len(points), _FAR, points.dtype), jax.random.split(key, clusters)
    )
    centres, labels, converged, _ = jax.lax.while_loop(
        lambda state: ~state[2] & (state[3] < iterations),
        move,
        (centres, assign(centres), jnp.array(False), jnp.array(0)),
    )
    return Clusters(centres + mean, labels, jnp.sum((points - centres[labels]) ** 2), converged)
