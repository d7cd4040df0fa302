"""What any recipe can use: subspace projections, and comparisons of vectors."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from bioml import ops
from bioml.data.images import to_picture
from bioml.jobs.job import State
from bioml.jobs.pipeline import Comparison, Stage
from bioml.runtime.config import Settings


class Projection(Settings):
    """`neighbors` and `regularization` are for LLE, `variance` for PCA and `shrinkage` for LDA."""

    method: Literal["lle", "pca", "lda", "none"] = "lle"
    dimensions: int | None = Field(default=190, ge=1)
    neighbors: int = Field(default=8, ge=1)
    regularization: float = Field(default=0.05, gt=0)
    variance: float = Field(default=0.99, gt=0, le=1)
    shrinkage: float = Field(default=0.1, gt=0)


def projection_stage(settings: Projection) -> Stage:
    if settings.method == "none":
        return Stage("vector", Settings(), _flatten, draw_vector)
    if settings.method == "lle":
        return Stage("lle", settings, _embed, draw_vector, _fit_lle)
    return Stage(settings.method, settings, _project, draw_vector, _fit_subspace)


def draw_vector(vector: np.ndarray) -> np.ndarray:
    """The first 256 values as bars about a zero line."""
    heights = vector[:256] / (np.abs(vector[:256]).max() + 1e-30)
    levels = np.linspace(1, -1, 129)[:, None]
    bars = (levels * heights >= 0) & (np.abs(levels) <= np.abs(heights))
    return np.repeat(to_picture(0.95 - 0.75 * bars), 256 // len(heights), axis=1)


def _negative_distance(_: Settings, probes: Array, references: Array) -> Array:
    return -ops.euclidean_distances(probes, references)


def _products(_: Settings, probes: Array, references: Array) -> Array:
    return jnp.matmul(probes, references.T, precision="highest")


EUCLIDEAN = Comparison(Settings(), _negative_distance, tile=(128, 512), best=0.0)
COSINE = Comparison(Settings(), _products, tile=(128, 512))  # of unit vectors


def unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + 1e-12)


def _flatten(_: Settings, state: State, value: Array) -> Array:
    return value.ravel()


def _fit_lle(settings: Projection, values: np.ndarray, _: np.ndarray) -> tuple[State, str | None]:
    most = len(values) - 1
    dimensions, neighbors = min(settings.dimensions or most, most), min(settings.neighbors, most)
    # Asking for every dimension costs nothing more, and lets one compilation serve a whole sweep.
    model = jax.jit(ops.fit_lle, static_argnames=("neighbors", "dimensions", "regularization"))(
        values.reshape(len(values), -1),
        neighbors=neighbors,
        dimensions=most,
        regularization=settings.regularization,
    )
    state = jax.device_get(model._asdict())
    state["embedding"] = state["embedding"][:, :dimensions]
    if most >= max(settings.dimensions or 0, settings.neighbors):
        return state, None
    return state, (
        f"With {len(values)} training images, LLE is capped at {dimensions} dimensions "
        f"and {neighbors} neighbours."
    )


def _embed(settings: Projection, state: State, value: Array) -> Array:
    neighbors = min(settings.neighbors, len(state["points"]) - 1)
    return ops.lle_embed(
        ops.LLE(**state), value.ravel(), neighbors=neighbors, regularization=settings.regularization
    )


def _fit_subspace(
    settings: Projection, values: np.ndarray, labels: np.ndarray
) -> tuple[State, str | None]:
    points = values.reshape(len(values), -1)
    if settings.method == "pca":
        model = jax.jit(ops.fit_pca, static_argnames="variance")(points, variance=settings.variance)
    else:
        fit_lda = jax.jit(ops.fit_lda, static_argnames=("classes", "shrinkage"))
        model = fit_lda(points, labels, classes=int(labels.max()) + 1, shrinkage=settings.shrinkage)
    mean, basis = jax.device_get(model)
    kept = max(1, basis.any(axis=1).sum())
    return {"mean": mean, "basis": basis[:kept][: settings.dimensions]}, None


def _project(_: Projection, state: State, value: Array) -> Array:
    return ops.project(ops.Subspace(**state), value.ravel())
