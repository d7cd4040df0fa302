"""A matching recipe as a list of stages, and the machinery that fits and runs it.

The first step, acquisition, handles images of any size on the host. Every stage after it has fixed
shapes and is compiled once, so a sample's result does not depend on the samples around it.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from joblib import Parallel, delayed

from bioml.data.acquisition import Acquisition, Pictures
from bioml.data.samples import Sample
from bioml.jobs.job import Cache, Fitted, State
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.config import Settings
from bioml.runtime.devices import on_devices, on_hosts, replicas, spread
from bioml.runtime.errors import AcquisitionError, InputError
from bioml.runtime.progress import progress

Outcome = np.ndarray | AcquisitionError

ACQUISITION = "acquisition"  # the name of its state, among the stages'

_BATCH = 16
_FEW = 3  # samples, which are not worth filling up to a batch
_CHUNK = 256
_WORTH_WORKERS = 400  # samples; for fewer, starting processes costs more than it saves


@dataclass(frozen=True)
class Stage:
    """`apply(settings, state, value)` maps one sample: in JAX, unless it is not `compiled`.

    `fit(settings, values, labels)` returns the state, and a remark if the user should know of one.
    """

    name: str
    settings: Settings
    apply: Callable[[Any, State, Array], Array]
    draw: Callable[[np.ndarray], np.ndarray]
    fit: Callable[[Any, np.ndarray, np.ndarray], tuple[State, str | None]] | None = None
    compiled: bool = True


@dataclass(frozen=True)
class Comparison:
    """`score(settings, probes, references)` gives the similarities within a `tile`, in JAX.

    None is above the `best`.
    """

    settings: Settings
    score: Callable[[Any, Array, Array], Array]
    tile: tuple[int, int]
    best: float = 1.0


@dataclass(frozen=True)
class Recipe:
    acquisition: Acquisition
    stages: tuple[Stage, ...]
    comparison: Comparison
    trained_apart: frozenset[str] = frozenset()  # states that the modality's own training gives

    @property
    def learned(self) -> set[str]:
        """The names of the states that fitting gives."""
        stages = {stage.name for stage in self.stages if stage.fit} | self.trained_apart
        return stages | ({ACQUISITION} if self.acquisition.fit else set())

    def acquirer(self, fitted: Fitted) -> Acquisition:
        return replace(self.acquisition, state=fitted.states.get(ACQUISITION))


class Features(NamedTuple):
    """A value for each sample that could be processed, and the reason for each that could not."""

    values: dict[Sample, np.ndarray]
    failures: dict[Sample, str]


class Extractor:
    """A fitted recipe, ready on the devices."""

    def __init__(self, recipe: Recipe, fitted: Fitted, cache: Cache | None = None) -> None:
        self._recipe, self._cache, self._states = recipe, cache, replicas(fitted.states)
        self._keys = _stage_keys(recipe, fitted) if cache is not None else []

    def outcomes(self, samples: Sequence[Sample], depth: int | None = None) -> Iterator[Outcome]:
        """What each sample is after that many stages, or after all. All hosts must call it."""
        depth = len(self._recipe.stages) if depth is None else depth
        workers = len(samples) >= _WORTH_WORKERS
        for start in progress(range(0, len(samples), _CHUNK), "Processing images"):
            recall = partial(self._recall, depth=depth, workers=workers)
            yield from on_hosts(recall, samples[start : start + _CHUNK])

    def acquire(self, samples: Sequence[Sample], workers: bool) -> list[Outcome]:
        def one(sample: Sample) -> Outcome:
            return self._recipe.acquirer(Fitted(self._states()))(sample)

        acquisition = self._recipe.acquisition
        if acquisition.uses_jax or not workers:
            return list(on_devices(one, samples))
        return list(Parallel(-1, batch_size=_BATCH)(map(delayed(acquisition), samples)))

    def advance(self, stage: Stage, inputs: Sequence[Outcome]) -> list[Outcome]:
        """Failures stay as they are."""

        def run(batch: np.ndarray) -> Any:
            state = self._states().get(stage.name, {})
            if not stage.compiled:
                return [stage.apply(stage.settings, state, value) for value in batch]
            return np.asarray(_apply_batch(stage.apply, stage.settings, state, batch))

        usable = [value for value in inputs if isinstance(value, np.ndarray)]
        size = _BATCH if stage.compiled and len(usable) > _FEW else 1
        outputs = iter(
            [value for done in on_devices(run, _batches(usable, size)) for value in done]
        )
        return [next(outputs) if isinstance(value, np.ndarray) else value for value in inputs]

    def _compute(self, chunk: Sequence[Sample], depth: int, workers: bool) -> list[Outcome]:
        if not depth:
            return self.acquire(chunk, workers)
        return self.advance(self._recipe.stages[depth - 1], self._recall(chunk, depth - 1, workers))

    def _recall(self, chunk: Sequence[Sample], depth: int, workers: bool) -> list[Outcome]:
        if (cache := self._cache) is None:
            return self._compute(chunk, depth, workers)
        stage = self._keys[depth]
        known = {s: cache[key] for s in chunk if (key := (stage, s.digest)) in cache}
        if missing := [sample for sample in chunk if sample not in known]:
            known |= dict(zip(missing, self._compute(missing, depth, workers), strict=True))
            cache.update({(stage, sample.digest): known[sample] for sample in missing})
        return [known[sample] for sample in chunk]


def fit(
    recipe: Recipe,
    samples: Sequence[Sample],
    cache: Cache | None = None,
    given: dict[str, State] | None = None,
) -> Fitted:
    """Fit the stages that learn, in order, on the samples that can be processed."""
    fitted, digests = (
        Fitted(given or {}),
        tuple(sample.digest for sample in samples if recipe.learned),
    )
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
    extractor = Extractor(recipe, fitted)
    for stage in recipe.stages:
        value = np.asarray(extractor.advance(stage, [value])[0])
        pictures[stage.name] = stage.draw(value)
    return pictures


def compare(
    comparison: Comparison,
    probes: Sequence[np.ndarray],
    references: Sequence[np.ndarray],
    wanted: Bool[np.ndarray, "probes references"] | None = None,
) -> Float[np.ndarray, "probes references"]:
    """Score all pairs. Tiles that hold no `wanted` pair stay nan. All hosts must call it."""
    height, width = comparison.tile
    columns = replicas(list(_batches(references, width)))

    def band(top: int) -> np.ndarray:
        scores = np.full((height, len(columns()), width), np.nan, np.float32)
        (rows,) = _batches(probes[top : top + height], height)
        for n, tile in enumerate(columns()):
            if wanted is None or wanted[top : top + height, n * width : (n + 1) * width].any():
                scores[:, n] = _score_tile(comparison.score, comparison.settings, rows, tile)
        return scores.reshape(height, -1)[: len(probes) - top, : len(references)]

    scores, tops = (
        np.empty((len(probes), len(references)), np.float32),
        range(0, len(probes), height),
    )
    for top, rows in zip(tops, spread(band, tops, "Comparing"), strict=True):
        scores[top : top + height] = rows
    return scores


def scan(
    comparison: Comparison, probes: Sequence[np.ndarray], tiles: Iterable[np.ndarray]
) -> Iterator[Float[np.ndarray, "probes references"]]:
    """Scores against references that come in stacks of up to a tile's width, and are not kept."""
    height, width = comparison.tile
    bands = replicas(list(_batches(probes, height if len(probes) > height // 2 else 1)))

    def score(references: np.ndarray) -> np.ndarray:
        missing = [(0, width - len(references))] + [(0, 0)] * (references.ndim - 1)
        tile = jax.device_put(np.pad(references, missing) if missing[0][1] else references)
        scores = [
            _score_tile(comparison.score, comparison.settings, rows, tile) for rows in bands()
        ]
        return np.concatenate(scores)[: len(probes), : len(references)]

    return on_devices(score, tiles)


def _run(
    recipe: Recipe, fitted: Fitted, samples: Sequence[Sample], depth: int, cache: Cache | None
) -> Features:
    features, outcomes = Features({}, {}), Extractor(recipe, fitted, cache).outcomes(samples, depth)
    for sample, outcome in zip(samples, outcomes, strict=True):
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
