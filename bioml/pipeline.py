"""A matching recipe as a list of stages, and the machinery that fits and runs it.

The first step, acquisition, handles images of any size on the host. Every stage after it has fixed
shapes and is compiled once, so a sample's result does not depend on the samples around it.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float
from joblib import Parallel, delayed

from bioml.config import Settings
from bioml.cpu import threads, tuned_jit
from bioml.data.acquisition import Acquisition, Pictures
from bioml.data.samples import Sample
from bioml.errors import AcquisitionError, InputError
from bioml.job import Cache, Fitted, State
from bioml.progress import progress

Outcome = np.ndarray | AcquisitionError

ACQUISITION = "acquisition"  # the name of its state, among the stages'

_BATCH = 16
_CHUNK = 256
_WORTH_WORKERS = 400  # samples; for fewer, starting processes costs more than it saves


@dataclass(frozen=True)
class Stage:
    """`apply(settings, state, value)` maps one sample, in JAX.

    `fit(settings, values, labels)` returns the state, and a remark if the user should know of one.
    """

    name: str
    settings: Settings
    apply: Callable[[Any, State, Array], Array]
    draw: Callable[[np.ndarray], np.ndarray]
    fit: Callable[[Any, np.ndarray, np.ndarray], tuple[State, str | None]] | None = None


@dataclass(frozen=True)
class Comparison:
    """`score(settings, probes, references)` gives the similarities within a `tile`, in JAX."""

    settings: Settings
    score: Callable[[Any, Array, Array], Array]
    tile: tuple[int, int]


@dataclass(frozen=True)
class Recipe:
    acquisition: Acquisition
    stages: tuple[Stage, ...]
    comparison: Comparison

    @property
    def learned(self) -> set[str]:
        """The names of the states that fitting gives."""
        stages = {stage.name for stage in self.stages if stage.fit}
        return stages | ({ACQUISITION} if self.acquisition.fit else set())

    def acquirer(self, fitted: Fitted) -> Acquisition:
        return replace(self.acquisition, state=fitted.states.get(ACQUISITION))


class Features(NamedTuple):
    """A value for each sample that could be processed, and the reason for each that could not."""

    values: dict[Sample, np.ndarray]
    failures: dict[Sample, str]


def fit(recipe: Recipe, samples: Sequence[Sample], cache: Cache | None = None) -> Fitted:
    """Fit the stages that learn, in order, on the samples that can be processed."""
    fitted, digests = Fitted(), tuple(sample.digest for sample in samples if recipe.learned)
    if recipe.acquisition.fit:
        state, remarks = recipe.acquisition.fit(recipe.acquisition.settings, samples)
        fitted = Fitted({ACQUISITION: state}, digests, tuple(remarks))
    for depth, stage in enumerate(recipe.stages):
        if stage.fit is None:
            continue
        values, failures = _run(recipe, fitted, samples, depth, cache)
        subjects, labels = np.unique([sample.subject for sample in values], return_inverse=True)
        if len(subjects) < 2:
            why = "".join(f"; {s.name}: {reason}" for s, reason in list(failures.items())[:1])
            raise InputError(f"training needs usable images of two or more subjects{why}")
        state, remark = stage.fit(stage.settings, np.stack(list(values.values())), labels)
        remarks = [f"Left out of training: {s.name}: {reason}" for s, reason in failures.items()]
        fitted = Fitted(
            {**fitted.states, stage.name: state},
            digests,
            tuple(dict.fromkeys([*fitted.remarks, *remarks, *filter(None, [remark])])),
        )
    return fitted


def extract(
    recipe: Recipe, fitted: Fitted, samples: Sequence[Sample], cache: Cache | None = None
) -> Features:
    """Run every stage."""
    return _run(recipe, fitted, samples, len(recipe.stages), cache)


def explain(recipe: Recipe, fitted: Fitted, sample: Sample) -> Pictures:
    """A picture of every stage, for a sample that can be processed."""
    acquire = recipe.acquirer(fitted)
    pictures, value = acquire.apply(acquire.draw, sample), np.asarray(acquire(sample))
    for stage in recipe.stages:
        (value,) = _apply(stage, fitted.states.get(stage.name, {}), [value])
        pictures[stage.name] = stage.draw(value)
    return pictures


def compare(
    comparison: Comparison,
    probes: Sequence[np.ndarray],
    references: Sequence[np.ndarray],
    *,
    above_diagonal: bool = False,
) -> Float[np.ndarray, "probes references"]:
    """Score all pairs, tile by tile. With `above_diagonal`, tiles wholly below it stay nan."""
    scores = np.full((len(probes), len(references)), np.nan, np.float32)
    height, width = comparison.tile
    columns = [jax.device_put(tile) for tile in _batches(references, width)]

    def fill(top: int) -> None:
        (rows,) = _batches(probes[top : top + height], height)
        for n in range(top // width if above_diagonal else 0, len(columns)):
            tile = np.asarray(_score_tile(comparison.score, comparison.settings, rows, columns[n]))
            target = scores[top : top + height, n * width : (n + 1) * width]
            target[:] = tile[: target.shape[0], : target.shape[1]]

    with threads() as pool:
        jobs = [pool.submit(fill, top) for top in range(0, len(probes), height)]
        for job in progress(jobs, "Comparing"):
            job.result()
    return scores


def _run(
    recipe: Recipe, fitted: Fitted, samples: Sequence[Sample], depth: int, cache: Cache | None
) -> Features:
    keys = _stage_keys(recipe, fitted)[: depth + 1] if cache is not None else []
    states = jax.device_put(fitted.states)
    acquire = recipe.acquirer(Fitted(states))
    workers = Parallel(
        -1 if len(samples) >= _WORTH_WORKERS else 1, batch_size=_BATCH, max_nbytes=None
    )

    def compute(chunk: Sequence[Sample], depth: int) -> list[Outcome]:
        if not depth and acquire.uses_jax:
            with threads() as pool:
                return list(pool.map(acquire, chunk))
        if not depth:
            return list(workers(map(delayed(acquire), chunk)))
        stage, inputs = recipe.stages[depth - 1], recall(chunk, depth - 1)
        usable = [value for value in inputs if isinstance(value, np.ndarray)]
        outputs = iter(_apply(stage, states.get(stage.name, {}), usable))
        return [next(outputs) if isinstance(value, np.ndarray) else value for value in inputs]

    def recall(chunk: Sequence[Sample], depth: int) -> list[Outcome]:
        if cache is None:
            return compute(chunk, depth)
        known = {s: cache[key] for s in chunk if (key := (keys[depth], s.digest)) in cache}
        if missing := [sample for sample in chunk if sample not in known]:
            known |= dict(zip(missing, compute(missing, depth), strict=True))
            cache.update({(keys[depth], sample.digest): known[sample] for sample in missing})
        return [known[sample] for sample in chunk]

    features = Features({}, {})
    for start in progress(range(0, len(samples), _CHUNK), "Processing images"):
        chunk = samples[start : start + _CHUNK]
        for sample, outcome in zip(chunk, recall(chunk, depth), strict=True):
            if isinstance(outcome, np.ndarray):
                features.values[sample] = outcome
            else:
                features.failures[sample] = str(outcome)
    return features


def _stage_keys(recipe: Recipe, fitted: Fitted) -> list[str]:
    """For acquisition and each stage, a hash of all that decides its output, bar the image."""
    running, keys = hashlib.sha256(), []
    steps = [(stage.name, repr((stage.apply, stage.settings))) for stage in recipe.stages]
    for name, step in [(ACQUISITION, repr(recipe.acquisition)), *steps]:
        running.update(step.encode())
        for _, array in sorted(fitted.states.get(name, {}).items()):
            running.update(np.ascontiguousarray(array).data)
        keys.append(running.hexdigest())
    return keys


def _apply(stage: Stage, state: State, values: Sequence[np.ndarray]) -> list[np.ndarray]:
    def run(batch: np.ndarray) -> np.ndarray:
        return np.asarray(_apply_batch(stage.apply, stage.settings, state, batch))

    with threads() as pool:
        batches = pool.map(run, _batches(values, _BATCH))
        return [value for batch in batches for value in batch][: len(values)]


def _batches(values: Sequence[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Stacks of one fixed size: the last is filled up with copies."""
    for start in range(0, len(values), size):
        batch = list(values[start : start + size])
        yield np.stack(batch + batch[:1] * (size - len(batch)))


@partial(tuned_jit, static_argnums=(0, 1))
def _apply_batch(
    apply: Callable[..., Array], settings: Settings, state: State, batch: Array
) -> Array:
    one = partial(apply, settings, state)
    # A fitted stage is a product with its state, best shared; an image alone fits the cache.
    return jax.vmap(one)(batch) if state else jax.lax.map(one, batch)


@partial(tuned_jit, static_argnums=(0, 1))
def _score_tile(
    score: Callable[..., Array], settings: Settings, probes: Array, references: Array
) -> Array:
    return score(settings, probes, references)
