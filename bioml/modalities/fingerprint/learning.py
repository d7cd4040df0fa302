"""Train a classifier on prepared prints."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from bioml.data.samples import Sample
from bioml.jobs.job import State
from bioml.modalities.fingerprint.classifier import (
    fit_temperature,
    judge,
    mirrored_order,
    network_for,
)
from bioml.modalities.fingerprint.config import FingerprintConfig
from bioml.modalities.fingerprint.inputs import fixed_crops, jitter, mirror, random_crop, warp_field
from bioml.models.capsules import draw_triplets, triplet_regularizer
from bioml.runtime.errors import InputError
from bioml.training.loop import Figures, Task, Variables, fit

Batch = tuple[np.ndarray, np.ndarray]
Prepared = Sequence[tuple[Sample, np.ndarray]]

_CAPSULE_SCALE = 2.0  # lets products of class capsules pass 1.47, where the hinges switch off
_MOST_VALIDATED = 20  # batches


class Lessons(NamedTuple):
    """Prints, each one's target, and for each member those that it learns from."""

    inputs: list[np.ndarray]
    targets: np.ndarray
    members: list[np.ndarray]


def train_classifier(
    config: FingerprintConfig,
    training: Prepared,
    val: Prepared,
    start: State | None,
    workdir: Path | None,
) -> dict[str, State]:
    """Without `val` prints, each member of an ensemble leaves out other fingers to calibrate on."""
    count = config.network.members
    owners = np.unique([sample.owner for sample, _ in training], return_inverse=True)[1]
    tenths = np.random.default_rng(config.seed).permutation(owners.max() + 1)[owners] % 10
    spare = count > 1 and not val and owners.max() >= 50
    left_out = [(tenths == n) & spare for n in range(count)]
    lessons = Lessons(
        [inputs for _, inputs in training],
        _targets(config, training),
        [np.flatnonzero(~out) for out in left_out],
    )
    model, draw = network_for(config), partial(_draw_batch, config, lessons)
    example = jnp.asarray(draw(np.random.default_rng(0))[0][:1])
    variables = _starting_point(config, model, example, start)
    vary = partial(warp_field if config.network.kind == "field" else jitter, config.augment)
    task = Task(
        variables,
        partial(forward, config),
        draw,
        lambda key, batch: (
            jax.vmap(jax.vmap(vary))(jax.random.split(key, batch[0].shape[:2]), batch[0]),
            batch[1],
        ),
        _validation(config, val),
    )
    network = flatten_dict(fit(task, config.training, config.seed, workdir), sep=".")
    unseen = [
        (judge(config, network, inputs).logits[n], config.names.index(sample.label))
        for n, out in enumerate(left_out)
        for sample, inputs in val or [training[k] for k in np.flatnonzero(out).tolist()]
    ]
    temperature = fit_temperature(*map(np.array, zip(*unseen, strict=True))) if unseen else 1.0
    return {"network": network, "calibration": {"temperature": np.array([temperature], np.float32)}}


def forward(
    config: FingerprintConfig, variables: Variables, batch: tuple[Array, Array], training: bool
) -> tuple[Figures, Variables]:
    """Inputs and targets are (batch, members, ...). In training, every three make a triplet."""
    inputs, targets = batch
    model = network_for(config)
    verdict, changed = model.apply(variables, inputs, training=training, mutable=["batch_stats"])
    logits, capsules, _ = verdict
    if logits.shape != targets.shape:
        raise InputError(f"the plugin must give {config.classes} logits for each print: mend it")
    loss = optax.softmax_cross_entropy(
        logits, optax.smooth_labels(targets, config.loss.smoothing)
    ).mean()
    labels = targets.argmax(axis=-1)
    if config.uses_triplets and training:
        own = _CAPSULE_SCALE * jnp.take_along_axis(capsules, labels[..., None, None], axis=2)
        loss += config.loss.triplet * triplet_regularizer(own[0::3], own[1::3], own[2::3]).mean()
    return {"loss": loss, "accuracy": jnp.mean(logits.argmax(axis=-1) == labels)}, dict(changed)


def _targets(config: FingerprintConfig, prints: Prepared) -> np.ndarray:
    first, second = np.eye(config.classes, dtype=np.float32)[
        np.transpose(
            [
                [config.names.index(c) for c in (s.label, s.second_label or s.label)]
                for s, _ in prints
            ]
        )
    ]
    return first + config.loss.second_label * (second - first)


def _starting_point(
    config: FingerprintConfig, model: Any, example: Array, start: State | None
) -> Variables:
    """Members take turns among `start`'s. From five classes to four, tented arches drop out."""
    if start is None:
        return jax.jit(model.init)(jax.random.key(config.seed), example)
    shapes = flatten_dict(jax.eval_shape(model.init, jax.random.key(0), example), sep=".")
    members = len({name.split(".")[1] for name in start})
    variables = {}
    for name, wanted in shapes.items():
        kind, member, rest = name.split(".", 2)
        array = start.get(f"{kind}.member{int(member.removeprefix('member')) % members}.{rest}")
        if array is not None and rest.startswith("head.") and array.shape[-1] > config.classes:
            array = np.delete(array, 1, axis=-1)
        if (
            array is None
            or array.shape != wanted.shape
            or len(start) // members != len(shapes) // config.network.members
        ):
            raise InputError(
                f"init_from: {config.init_from} has another network: "
                "set classes, scan.crop and the network's keys as in it, or init_from=null"
            )
        variables[name] = array
    return unflatten_dict(variables, sep=".")


def _draw_batch(config: FingerprintConfig, lessons: Lessons, rng: np.random.Generator) -> Batch:
    size, swapped = config.training.batch, mirrored_order(config.names)
    inputs, targets = [], []
    for own in lessons.members:
        # A mirrored print is one more print, of its own class.
        choices = np.concatenate(
            [lessons.targets[own], *[lessons.targets[own][:, swapped]] * config.augment.mirror]
        )
        if config.uses_triplets:
            drawn = draw_triplets(rng, choices.argmax(axis=1), size // 3).ravel()
        else:
            drawn = rng.integers(len(choices), size=size)
        views = [lessons.inputs[n] for n in own[drawn % len(own)]]
        if config.network.kind != "field":
            views = [random_crop(config.scan, config.augment, view, rng) for view in views]
        inputs.append(
            [mirror(view) if n >= len(own) else view for view, n in zip(views, drawn, strict=True)]
        )
        targets.append(choices[drawn])
    return np.stack(inputs, axis=1), np.stack(targets, axis=1)


def _validation(config: FingerprintConfig, val: Prepared) -> list[Batch]:
    size, batches = config.training.batch, []
    order = np.random.default_rng(config.seed).permutation(len(val))[: _MOST_VALIDATED * size]
    for drawn in np.resize(order, (-(-len(order) // size), size)):
        prints = [val[n] for n in drawn]
        views = [
            p if config.network.kind == "field" else fixed_crops(config.scan, p)[0]
            for _, p in prints
        ]
        inputs, targets = (
            np.stack([a] * config.network.members, axis=1)
            for a in (np.stack(views), _targets(config, prints))
        )
        batches.append((inputs, targets))
    return batches
