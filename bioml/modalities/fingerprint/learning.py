"""Train a fingerprint classifier, and calibrate its probabilities."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import optimize, special

from bioml.data.samples import Sample
from bioml.jobs.fitted import State
from bioml.jobs.outcome import sort_out
from bioml.jobs.recipe import TrainingSet
from bioml.modalities.fingerprint.augment import jitter, random_crop, warp_field
from bioml.modalities.fingerprint.config import FingerprintConfig
from bioml.modalities.fingerprint.patterns import CLASSES
from bioml.modalities.fingerprint.protocols import with_label_noise
from bioml.modalities.fingerprint.recipes import classifier_for, mirrored_order
from bioml.modalities.fingerprint.roi import fixed_crops, mirror
from bioml.models.capsules import draw_triplets, triplet_regularizer
from bioml.runtime.errors import InputError
from bioml.training import loop
from bioml.training.loop import Metrics, Task, Variables

Batch = tuple[np.ndarray, np.ndarray]

_CAPSULE_SCALE = 2.0  # lets products of class capsules pass 1.47, where the hinges switch off
_MOST_VALIDATED = 20  # batches
_SPARED_SHARES = 10  # A member calibrates on one of this many shares of the fingers.
_LEAST_TO_SPARE = 50  # fingers
_TEMPERATURES = 0.25, 8


class Prints(NamedTuple):
    """The prepared prints, each one's target, and for each member those that it learns from."""

    inputs: np.ndarray
    targets: np.ndarray
    members: list[np.ndarray]


def train_network(config: FingerprintConfig, data: TrainingSet) -> State:
    noisy = with_label_noise(data.samples, config)
    usable, inputs = data.inputs(noisy)
    classes = {sample.label for sample in usable}
    if len(classes) < 2:
        raise data.too_few("usable prints of two or more classes")
    if absent := set(config.names) - classes:
        data.remarks.append(f"No training print is of class {' or '.join(sorted(absent))}.")
    members = [
        np.flatnonzero([sample.owner not in spared for sample in usable])
        for spared in _spared_fingers(config, data)
    ]
    draw = partial(_draw_batch, config, Prints(inputs, _targets(config, usable), members))
    example = jnp.asarray(draw(np.random.default_rng(0))[0][:1])
    task = Task(
        _starting_point(config, example, data.start),
        partial(forward, config),
        draw,
        partial(_augment, config),
        loop.validation_on(_validation(config, data), partial(forward, config)),
        tuned=not config.plugged,
    )
    return loop.fit(task, config.training, data.seed, data.folder)


def calibrate(config: FingerprintConfig, data: TrainingSet) -> State:
    """On the `val` prints; or for each member, on the fingers that it has spared."""
    noisy = with_label_noise(data.samples, config)
    unseen = [
        data.validation or [sample for sample in noisy if sample.owner in spared]
        for spared in _spared_fingers(config, data)
    ]
    samples = list(dict.fromkeys(sample for own in unseen for sample in own))
    found = sort_out(samples, data.outcomes(samples)).values
    cases = [(n, sample) for n, own in enumerate(unseen) for sample in own if sample in found]
    logits = np.array([found[sample]["logits"][member] for member, sample in cases])
    labels = np.array([config.names.index(sample.label) for _, sample in cases])
    temperature = fit_temperature(logits, labels) if cases else 1.0
    return {"temperature": np.array([temperature], np.float32)}


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """What to divide held-out logits by for the likeliest labels.

    As in Platt's scaling the targets stop short of 1, so that a few right answers prove little.
    """
    count, classes = logits.shape
    targets = (np.eye(classes)[labels] * count + 1 / classes) / (count + 1)

    def loss(temperature: float) -> float:
        return -np.sum(targets * special.log_softmax(logits / temperature, axis=1))

    return float(optimize.minimize_scalar(loss, bounds=_TEMPERATURES, method="bounded").x)


def forward(
    config: FingerprintConfig, variables: Variables, batch: tuple[Array, Array], key: Array | None
) -> tuple[Metrics, Variables]:
    """Inputs and targets are (batch, members, ...). In training, every three make a triplet."""
    inputs, targets = batch
    (logits, capsules, _), changed = classifier_for(config).apply(variables, inputs, key)
    if logits.shape != targets.shape:
        raise InputError(f"the plugin must give {config.classes} logits for each print: mend it")
    smoothed = optax.smooth_labels(targets, config.loss.smoothing)
    loss = optax.softmax_cross_entropy(logits, smoothed).mean()
    labels = targets.argmax(axis=-1)
    if config.uses_triplets and key is not None:
        own = _CAPSULE_SCALE * jnp.take_along_axis(capsules, labels[..., None, None], axis=2)
        loss += config.loss.triplet * triplet_regularizer(own[0::3], own[1::3], own[2::3]).mean()
    return {"loss": loss, "accuracy": jnp.mean(logits.argmax(axis=-1) == labels)}, changed


def _spared_fingers(config: FingerprintConfig, data: TrainingSet) -> list[set[str]]:
    """Without `val` prints, each member of an ensemble leaves out other fingers to calibrate on."""
    count = config.network.members
    owners = np.unique([sample.owner for sample in data.samples])
    if count == 1 or data.validation or len(owners) <= _LEAST_TO_SPARE:
        return [set() for _ in range(count)]
    shares = np.random.default_rng(data.seed).permutation(len(owners)) % _SPARED_SHARES
    return [set(owners[shares == member]) for member in range(count)]


def _targets(config: FingerprintConfig, samples: Sequence[Sample]) -> np.ndarray:
    one_hot = dict(zip(config.names, np.eye(config.classes, dtype=np.float32), strict=True))
    first = np.array([one_hot[sample.label] for sample in samples])
    second = np.array([one_hot[sample.second_label or sample.label] for sample in samples])
    return first + config.loss.second_label * (second - first)


def _starting_point(config: FingerprintConfig, example: Array, start: State | None) -> Variables:
    init = classifier_for(config).init
    key = jax.random.key(config.seed)
    if start is None:
        return jax.jit(init)(key, example)
    if not config.plugged:
        start = {name: _members_from(config, own) for name, own in start.items()}
    keys = "classes, scan.crop and the network's keys"
    return loop.require_same_network(start, jax.eval_shape(init, key, example), keys)


def _members_from(config: FingerprintConfig, collection: dict[str, Any]) -> dict[str, Any]:
    """Members take turns among the stored ones. From five classes to four, tented arches go."""
    members = {}
    for n in range(config.network.members):
        member = dict(collection.get(f"member{n % len(collection)}", {}))
        if "head" in member and len(member["head"]["bias"]) > config.classes:
            without_tents = partial(np.delete, obj=CLASSES.index("T"), axis=-1)
            member["head"] = jax.tree.map(without_tents, member["head"])
        members[f"member{n}"] = member
    return members


def _augment(config: FingerprintConfig, key: Array, batch: Any) -> Any:
    inputs, targets = batch
    vary = partial(warp_field if config.network.kind == "field" else jitter, config.augment)
    return jax.vmap(jax.vmap(vary))(jax.random.split(key, inputs.shape[:2]), inputs), targets


def _draw_batch(config: FingerprintConfig, prints: Prints, rng: np.random.Generator) -> Batch:
    size = config.training.batch
    inputs, targets = [], []
    for own in prints.members:
        choices = prints.targets[own]
        if config.augment.mirror:  # A mirrored print is one more print, of its own class.
            choices = np.concatenate([choices, choices[:, mirrored_order(config.names)]])
        if config.uses_triplets:
            drawn = draw_triplets(rng, choices.argmax(axis=1), size // 3).ravel()
        else:
            drawn = rng.integers(len(choices), size=size)
        views = [prints.inputs[n] for n in own[drawn % len(own)]]
        if config.network.kind != "field":
            views = [random_crop(config.scan, config.augment, view, rng) for view in views]
        inputs.append(
            [mirror(view) if n >= len(own) else view for view, n in zip(views, drawn, strict=True)]
        )
        targets.append(choices[drawn])
    return np.stack(inputs, axis=1), np.stack(targets, axis=1)


def _validation(config: FingerprintConfig, data: TrainingSet) -> list[Batch]:
    size = config.training.batch
    usable, prepared = data.inputs(data.validation)
    order = np.random.default_rng(data.seed).permutation(len(usable))[: _MOST_VALIDATED * size]
    batches = []
    for drawn in np.resize(order, (-(-len(order) // size), size)):
        views = prepared[drawn]
        if config.network.kind != "field":
            views = np.stack([fixed_crops(config.scan, view)[0] for view in views])
        targets = _targets(config, [usable[n] for n in drawn])
        members = config.network.members
        batches.append((np.stack([views] * members, 1), np.stack([targets] * members, 1)))
    return batches
