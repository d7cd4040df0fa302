"""Squashes and routing for the capsules of one image. A capsule is a row."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

_TINY = 1e-12


class Routed(NamedTuple):
    capsules: Float[Array, "classes d"]
    couplings: Float[Array, "n classes"]


class EMRouted(NamedTuple):
    poses: Float[Array, "classes d"]
    logits: Float[Array, " classes"]  # of the activations
    couplings: Float[Array, "n classes"]


def capsule_lengths(capsules: Float[ArrayLike, "*shape d"]) -> Float[Array, "*shape"]:
    """Euclidean lengths, with a finite gradient at zero."""
    return jnp.sqrt(jnp.sum(jnp.square(capsules), axis=-1) + _TINY)


def squash(capsules: Float[ArrayLike, "n d"]) -> Float[Array, "n d"]:
    """Sabour's: a length s becomes s^2 / (1 + s^2), and the direction stays."""
    lengths = capsule_lengths(capsules)[:, None]
    return jnp.asarray(capsules) * (lengths / (1 + lengths**2))


def global_squash(capsules: Float[ArrayLike, "n d"], *, gain: float = 3.0) -> Float[Array, "n d"]:
    """A length becomes sigmoid(gain z), z being its standard score among all the lengths."""
    lengths = capsule_lengths(capsules)[:, None]
    scores = (lengths - lengths.mean()) * jax.lax.rsqrt(lengths.var() + 1e-6)
    return jnp.asarray(capsules) * (jax.nn.sigmoid(gain * scores) / (lengths + 1e-4))


def route_by_agreement(
    votes: Float[ArrayLike, "n classes d"],
    *,
    iterations: int = 2,
    squashing: Callable[[Array], Array] = squash,
) -> Routed:
    """Sabour's dynamic routing. The couplings are those that gave the capsules."""
    votes = jnp.asarray(votes)
    agreement = jnp.zeros(votes.shape[:2])
    for _ in range(iterations):
        couplings = jax.nn.softmax(agreement, axis=1)
        capsules = squashing(jnp.sum(couplings[..., None] * votes, axis=0))
        agreement += jnp.sum(votes * capsules[None], axis=2)
    return Routed(capsules, couplings)


def route_by_em(
    votes: Float[ArrayLike, "n classes d"],
    activations: Float[ArrayLike, " n"],
    cost_a_value: Float[ArrayLike, " classes"],
    cost_to_activate: Float[ArrayLike, " classes"],
    *,
    iterations: int = 1,
    sharpness: float = 1.0,
) -> EMRouted:
    """Hinton's EM routing: each class is a Gaussian, fitted to the votes assigned to it.

    A logit is sharpness (cost_to_activate - r sum_d (cost_a_value + log sigma_d)), r being the
    assigned activation. Unlike Hinton we measure r against an even share of the capsules, so that
    their number does not saturate the logits.
    """
    votes = jnp.asarray(votes)
    count, classes, _ = votes.shape
    assigned = jnp.full((count, classes), 1 / classes)
    for _ in range(iterations):
        couplings = assigned
        weights = couplings * jnp.asarray(activations)[:, None]
        totals = weights.sum(axis=0)
        shares = (weights / (totals[None] + 1e-6))[..., None]
        poses = jnp.sum(shares * votes, axis=0)
        squares = (votes - poses[None]) ** 2
        variances = jnp.sum(shares * squares, axis=0) + 1e-4
        costs = jnp.sum(jnp.asarray(cost_a_value)[:, None] + jnp.log(variances) / 2, axis=1)
        logits = sharpness * (cost_to_activate - totals * classes / count * costs)
        misfits = jnp.sum(squares / variances[None] + jnp.log(variances)[None], axis=2) / 2
        assigned = jax.nn.softmax(jax.nn.log_sigmoid(logits)[None] - misfits, axis=1)
    return EMRouted(poses, logits, couplings)
