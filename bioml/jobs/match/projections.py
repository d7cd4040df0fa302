"""Subspace projections, as the last stage of any matcher."""

from functools import partial
from typing import Literal

import jax
from jax import Array
from pydantic import Field

from bioml import ops
from bioml.jobs.fitted import State
from bioml.jobs.recipe import Stage, TrainingSet
from bioml.runtime.config import Settings, because

_KEYS_BY_METHOD = {
    "lle": {"dimensions", "neighbors", "regularization"},
    "pca": {"dimensions", "variance"},
    "lda": {"dimensions", "shrinkage"},
    "none": set(),
}


class Projection(Settings):
    """`neighbors` and `regularization` are for LLE, `variance` for PCA and `shrinkage` for LDA."""

    method: Literal["lle", "pca", "lda", "none"] = "lle"
    dimensions: int | None = Field(default=190, ge=1)
    neighbors: int = Field(default=8, ge=1)
    regularization: float = Field(default=0.05, gt=0)
    variance: float = Field(default=0.99, gt=0, le=1)
    shrinkage: float = Field(default=0.1, gt=0)

    def ignored_keys(self) -> dict[str, str]:
        others = set[str]().union(*_KEYS_BY_METHOD.values()) - _KEYS_BY_METHOD[self.method]
        return because(f"projection.method is {self.method}", *(f"projection.{k}" for k in others))


def projection_stage(settings: Projection) -> Stage:
    if settings.method == "none":
        return Stage("vector", Settings(), _flatten, tuned=True)
    if settings.method == "lle":
        return Stage("lle", settings, _embed, fit=partial(_fit_lle, settings), tuned=True)
    fit = partial(_fit_subspace, settings)
    return Stage(settings.method, settings, _project, fit=fit, tuned=True)


def _flatten(_: Settings, state: State, value: Array) -> Array:
    return value.ravel()


def _fit_lle(settings: Projection, data: TrainingSet) -> State:
    usable, values = data.inputs(data.samples)
    most = len(data.labels(usable)) - 1
    dimensions = min(settings.dimensions or most, most)
    neighbors = min(settings.neighbors, most)
    # Asking for every dimension costs nothing more, and lets one compilation serve a whole sweep.
    model = jax.jit(ops.fit_lle, static_argnames=("neighbors", "dimensions", "regularization"))(
        values.reshape(len(values), -1),
        neighbors=neighbors,
        dimensions=most,
        regularization=settings.regularization,
    )
    state = jax.device_get(model._asdict())
    state["embedding"] = state["embedding"][:, :dimensions]
    if most < max(settings.dimensions or 0, settings.neighbors):
        data.remarks.append(
            f"With {len(values)} training images, LLE is capped at {dimensions} dimensions "
            f"and {neighbors} neighbours."
        )
    return state


def _embed(settings: Projection, state: State, value: Array) -> Array:
    neighbors = min(settings.neighbors, len(state["points"]) - 1)
    return ops.lle_embed(
        ops.LLE(**state), value.ravel(), neighbors=neighbors, regularization=settings.regularization
    )


def _fit_subspace(settings: Projection, data: TrainingSet) -> State:
    usable, values = data.inputs(data.samples)
    labels = data.labels(usable)
    points = values.reshape(len(values), -1)
    if settings.method == "pca":
        model = jax.jit(ops.fit_pca, static_argnames="variance")(points, variance=settings.variance)
    else:
        fit_lda = jax.jit(ops.fit_lda, static_argnames=("classes", "shrinkage"))
        model = fit_lda(points, labels, classes=int(labels.max()) + 1, shrinkage=settings.shrinkage)
    mean, basis = jax.device_get(model)
    kept = max(1, basis.any(axis=1).sum())
    return {"mean": mean, "basis": basis[:kept][: settings.dimensions]}


def _project(_: Projection, state: State, value: Array) -> Array:
    return ops.project(ops.Subspace(**state), value.ravel())
