"""Squashes and routing for the capsules of one image. A capsule is a row."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Shaped

from bioml.ops.inputs import (
    Scalar,
    as_array,
    as_points,
    as_real,
    check_count,
    check_finite,
    check_shape,
    check_sides,
    float_type,
    require,
)

# Floors that keep values and gradients finite where all capsules are 0 or alike
_LEAST_SQUARED_LENGTH = 1e-12
_LEAST_LENGTH = 1e-4
_LEAST_LENGTH_VARIANCE = 1e-6
_LEAST_ACTIVATION = 1e-6
_LEAST_VOTE_VARIANCE = 1e-4


class Routed(NamedTuple):
    """What `route_by_agreement` found.

    Args:
        capsules: One for each class. Its length is the evidence for that class.
        couplings: The share of each lower capsule that went to each class.

    Example:
        >>> jax.jit(route_by_agreement)(jnp.ones((1, 2, 4))).couplings.tolist()
        [[0.5, 0.5]]
    """

    capsules: Float[Array, "classes d"]
    couplings: Float[Array, "n classes"]


class EMRouted(NamedTuple):
    """What `route_by_em` found.

    Args:
        poses: The mean vote for each class.
        logits: The logit of each class's activation.
        couplings: The share of each lower capsule that went to each class.

    Example:
        >>> costs = jnp.zeros(2)
        >>> jax.jit(route_by_em)(jnp.ones((1, 2, 4)), jnp.ones(1), costs, costs).logits.shape
        (2,)
    """

    poses: Float[Array, "classes d"]
    logits: Float[Array, " classes"]
    couplings: Float[Array, "n classes"]


def capsule_lengths(capsules: Shaped[ArrayLike, "*shape d"]) -> Float[Array, "*shape"]:
    """The evidence that each capsule holds: its length, with a finite gradient at zero.

    Args:
        capsules: Vectors along the last axis. If they are of a float type, so is the result.

    Example:
        >>> capsule_lengths(jnp.array([[3, 4]])).tolist()
        [5.0]
    """
    vectors = as_real(capsules, "capsules")
    require(vectors.ndim > 0, "capsules must be vectors along the last axis, not one number")
    return _lengths(vectors).astype(float_type(capsules))


def squash(capsules: Shaped[ArrayLike, "n d"]) -> Float[Array, "n d"]:
    """Bring each capsule's length below 1, so that it reads as a probability, as Sabour does.

    A length s becomes s^2 / (1 + s^2), and the direction stays.

    Args:
        capsules: One image's capsules, as rows. If they are of a float type, so is the result.

    Example:
        >>> squash(jnp.array([[1, 0]])).tolist()
        [[0.5, 0.0]]
    """
    vectors = as_points(capsules, "capsules")
    lengths = _lengths(vectors)[:, None]
    return (vectors * (lengths / (1 + lengths**2))).astype(float_type(capsules))


def global_squash(capsules: Shaped[ArrayLike, "n d"], *, gain: Scalar = 3.0) -> Float[Array, "n d"]:
    """Bring each capsule's length below 1 by comparing it with the others, so that few stand out.

    A length becomes sigmoid(gain z), z being its standard score among all the lengths.

    Args:
        capsules: One image's capsules, as rows. If they are of a float type, so is the result.
        gain: How sharply long capsules are told from short ones. May be traced.

    Example:
        >>> jax.jit(global_squash)(jnp.array([[1], [2]]), gain=10.0).round().tolist()
        [[0.0], [1.0]]
    """
    vectors = as_points(capsules, "capsules")
    check_finite(gain=gain)
    lengths = _lengths(vectors)[:, None]
    scores = (lengths - lengths.mean()) * jax.lax.rsqrt(lengths.var() + _LEAST_LENGTH_VARIANCE)
    squashed = vectors * (jax.nn.sigmoid(gain * scores) / (lengths + _LEAST_LENGTH))
    return squashed.astype(float_type(capsules))


def relative_squash(capsules: Shaped[ArrayLike, "n d"]) -> Float[Array, "n d"]:
    """Bring each capsule's length below 1 by comparing it with the others; weak ones fall to 0.

    A length s becomes s^2 / (s^2 + m), m being the mean of all the squared lengths.

    Args:
        capsules: One image's capsules, as rows. If they are of a float type, so is the result.

    Example:
        >>> relative_squash(jnp.array([[0], [0], [4]])).round(2).tolist()
        [[0.0], [0.0], [0.75]]
    """
    vectors = as_points(capsules, "capsules")
    lengths = _lengths(vectors)[:, None]
    typical = jnp.mean(lengths**2) + _LEAST_LENGTH**2
    return (vectors * (lengths / (lengths**2 + typical))).astype(float_type(capsules))


def route_by_agreement(
    votes: Shaped[ArrayLike, "n classes d"],
    *,
    iterations: int = 2,
    squashing: Callable[[Array], Array] = squash,
) -> Routed:
    """Sum votes into class capsules, favouring the votes that agree: Sabour's dynamic routing.

    Args:
        votes: Each lower capsule's prediction of each class capsule. Use `jax.vmap` for a batch.
        iterations: Number of sums. 1 weighs all votes alike.
        squashing: `squash`, `global_squash` or a function like them.

    Example:
        >>> jax.jit(route_by_agreement)(jnp.ones((1, 2, 4))).capsules.shape
        (2, 4)
    """
    votes = _as_votes(votes)
    check_count(1, iterations=iterations)
    agreement = jnp.zeros(votes.shape[:2])
    for _ in range(iterations):
        couplings = jax.nn.softmax(agreement, axis=1)
        capsules = squashing(jnp.sum(couplings[..., None] * votes, axis=0))
        agreement += jnp.sum(votes * capsules[None], axis=2)
    return Routed(capsules, couplings)


def route_by_em(
    votes: Shaped[ArrayLike, "n classes d"],
    activations: Shaped[ArrayLike, " n"],
    cost_a_value: Shaped[ArrayLike, " classes"],
    cost_to_activate: Shaped[ArrayLike, " classes"],
    *,
    iterations: int = 1,
    sharpness: Scalar = 1.0,
) -> EMRouted:
    """Activate the classes whose votes lie close together: Hinton's EM routing.

    Each class is a Gaussian, fitted to the votes assigned to it. A logit is
    sharpness (cost_to_activate - r sum_d (cost_a_value + log sigma_d)), r being the assigned
    activation. Unlike Hinton we measure r against an even share of the capsules, so that their
    number does not saturate the logits.

    Args:
        votes: Each lower capsule's prediction of each class's pose. Use `jax.vmap` for a batch.
        activations: How active each lower capsule is, from 0 to 1.
        cost_a_value: Each class's learned cost of describing one value of a vote, in nats.
        cost_to_activate: Each class's learned offset of its logit, in nats.
        iterations: Number of fits.
        sharpness: The inverse temperature of the logits. May be traced.

    Example:
        >>> costs = jnp.zeros(2)
        >>> jax.jit(route_by_em)(jnp.ones((1, 2, 4)), jnp.ones(1), costs, costs).poses.shape
        (2, 4)
    """
    votes = _as_votes(votes)
    count, classes, _ = votes.shape
    activations = _as_vector(activations, "activations", count)
    cost_a_value = _as_vector(cost_a_value, "cost_a_value", classes)
    cost_to_activate = _as_vector(cost_to_activate, "cost_to_activate", classes)
    check_count(1, iterations=iterations)
    check_finite(sharpness=sharpness)
    assigned = jnp.full((count, classes), 1 / classes)
    for _ in range(iterations):
        couplings = assigned
        weights = couplings * activations[:, None]
        totals = weights.sum(axis=0)
        shares = (weights / (totals[None] + _LEAST_ACTIVATION))[..., None]
        poses = jnp.sum(shares * votes, axis=0)
        squares = (votes - poses[None]) ** 2
        variances = jnp.sum(shares * squares, axis=0) + _LEAST_VOTE_VARIANCE
        costs = jnp.sum(cost_a_value[:, None] + jnp.log(variances) / 2, axis=1)
        logits = (cost_to_activate - totals * classes / count * costs) * sharpness
        misfits = jnp.sum(squares / variances[None] + jnp.log(variances)[None], axis=2) / 2
        assigned = jax.nn.softmax(jax.nn.log_sigmoid(logits)[None] - misfits, axis=1)
    return EMRouted(poses, logits, couplings)


def _lengths(vectors: Array) -> Array:
    return jnp.sqrt(jnp.sum(jnp.square(vectors), axis=-1) + _LEAST_SQUARED_LENGTH)


def _as_votes(votes: ArrayLike) -> Array:
    array = as_array(votes, "votes", "capsules, classes, features")
    check_sides(array, "votes", 1)
    return array


def _as_vector(values: ArrayLike, name: str, length: int) -> Array:
    vector = as_array(values, name, "count")
    check_shape(vector, name, (length,))
    return vector
