"""PCA and LDA for few long vectors, from their Gram matrix. Points are rows."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from bioml.ops.gram import centred_products, mean_row

_matmul = partial(jnp.matmul, precision="highest")


class Subspace(NamedTuple):
    """Directions in falling order of merit. Shapes are static, so those left out are zero."""

    mean: Float[Array, "*batch d"]
    basis: Float[Array, "*batch k d"]


def project(subspace: Subspace, point: Float[ArrayLike, " d"]) -> Float[Array, " k"]:
    """A point's coordinates: basis (point - mean)."""
    return _matmul(subspace.basis, point - subspace.mean)


def fit_pca(
    points: Float[ArrayLike, "n d"], *, dimensions: int | None = None, variance: float = 1.0
) -> Subspace:
    """The fewest principal components that hold a share of the `variance`; at most `dimensions`."""
    points = jnp.asarray(points)
    mean, energies, mixtures = _principal_axes(points)
    needed = jnp.cumsum(energies) - energies < variance * energies.sum()
    mixtures = (mixtures * needed[:, None])[:dimensions]
    return Subspace(mean, _matmul(mixtures, points - mean[None]))


def fit_lda(
    points: Float[ArrayLike, "n d"],
    labels: Int[ArrayLike, " n"],
    *,
    classes: int,
    dimensions: int | None = None,
    shrinkage: float = 0.1,
) -> Subspace:
    """Fisher's discriminants, at most classes - 1, for labels from 0 to classes - 1.

    They solve Sb v = lambda (Sw + s I) v with v^T (Sw + s I) v = 1. Sw is singular where there are
    fewer points than features, so s is `shrinkage` times the mean variance of a principal axis.
    """
    points = jnp.asarray(points)
    mean, energies, mixtures = _principal_axes(points)
    coordinates = (mixtures * energies[:, None]).T / len(points) ** 0.5
    members = jax.nn.one_hot(labels, classes)
    centres = _matmul(members.T, coordinates) / jnp.maximum(members.sum(axis=0), 1)[:, None]
    between = _matmul(members, centres)
    within = coordinates - between
    spreads, axes = jnp.linalg.eigh(_matmul(within.T, within))
    ridge = shrinkage * energies.mean() / len(points) + 1e-30
    whiten = axes / jnp.sqrt(jnp.maximum(spreads, 0) + ridge)[None]
    separated = _matmul(between, whiten)
    directions = jnp.linalg.eigh(_matmul(separated.T, separated))[1].T[::-1]
    chosen = _matmul(directions[: classes - 1][:dimensions], whiten.T)
    return Subspace(mean, _matmul(_matmul(chosen, mixtures), points - mean[None]))


def _principal_axes(points: Array) -> tuple[Array, Array, Array]:
    """The mean, the energy along each axis, and each axis as a mixture of the centred points."""
    mean = mean_row(points)
    energies, vectors = jnp.linalg.eigh(centred_products(points, points, mean)[0])
    rank = min(len(points) - 1, points.shape[1])
    energies, vectors = energies[::-1][:rank], vectors.T[::-1][:rank]
    real = energies > 1e-6 * energies[0]
    scale = jnp.where(real, jax.lax.rsqrt(jnp.where(real, energies, 1)), 0)
    return mean, energies * real, vectors * scale[:, None]
