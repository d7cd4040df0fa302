"""A config's network, and the probabilities that a fitted one gives."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jax import Array
from scipy import optimize, special

from bioml import ops
from bioml.jobs.job import State
from bioml.modalities.fingerprint.config import FingerprintConfig, Network
from bioml.modalities.fingerprint.inputs import fixed_crops, mirror
from bioml.models.adapter import Adapter
from bioml.models.capsules import CapsFingerNet, MatrixCapsules
from bioml.models.classifiers import FieldNet, ResidualNet, Verdict
from bioml.models.layers import as_floats
from bioml.runtime.compiling import tuned_jit

_STRONGEST = 150


class Ensemble(nn.Module):
    """Each member has its own view of the batch: inputs are (batch, members, rows, columns, c)."""

    settings: Network
    classes: int

    @nn.compact
    def __call__(self, inputs: Array, *, training: bool = False) -> Verdict:
        verdicts = [
            self._member(f"member{n}")(inputs[:, n], training=training)
            for n in range(self.settings.members)
        ]
        return jax.tree.map(lambda *parts: jnp.stack(parts, axis=1), *verdicts)

    def _member(self, name: str) -> nn.Module:
        settings = self.settings
        if settings.kind == "capsules":
            squashing = ops.global_squash if settings.squash == "global" else ops.squash
            return CapsFingerNet(
                self.classes,
                settings.widths,
                settings.attention,
                squashing,
                settings.routing,
                name=name,
            )
        if settings.kind == "matrix":
            return MatrixCapsules(self.classes, settings.widths, settings.routing, name=name)
        kind = FieldNet if settings.kind == "field" else ResidualNet
        return kind(self.classes, settings.widths, name=name)


def network_for(config: FingerprintConfig) -> Any:
    if config.plugin:
        return Adapter(config.plugged.part, _only_view, _only_verdict)
    return Ensemble(config.network, config.classes)


def _only_view(inputs: Array) -> Array:
    return as_floats(inputs[:, 0])


def _only_verdict(logits: Array) -> Verdict:
    return Verdict(logits[:, None])


class Opinion(NamedTuple):
    logits: np.ndarray  # (members, classes)
    attention_share: float | None  # among the capsules most strongly coupled to the winning class

    def probabilities(self, temperature: float) -> np.ndarray:
        return special.softmax(self.logits.astype(float) / temperature, axis=1).mean(axis=0)


def mirrored_order(names: tuple[str, ...]) -> list[int]:
    """Each class's number in a mirror: left and right loops swap."""
    return [names.index({"L": "R", "R": "L"}.get(name, name)) for name in names]


def judge(config: FingerprintConfig, network: State, prepared: np.ndarray) -> Opinion:
    """One print at a time, so that no other can have a say."""
    settings = config.network
    views = np.stack([prepared] if settings.kind == "field" else fixed_crops(config.scan, prepared))
    both = np.concatenate([views, *[mirror(views)] * settings.mirrored])
    verdict = jax.device_get(_apply(network_for(config), settings.members, network, both))
    logits = verdict.logits[: len(views)].mean(axis=0)
    if settings.mirrored:
        logits = (
            logits + verdict.logits[len(views) :].mean(axis=0)[:, mirrored_order(config.names)]
        ) / 2
    if settings.kind != "capsules" or not settings.attention or settings.routing == 1:
        return Opinion(logits, None)
    couplings = verdict.couplings[0, 0, :, logits[0].argmax()]
    if len(couplings) <= _STRONGEST:  # All would count, whatever the print.
        return Opinion(logits, None)
    strongest = np.argsort(-couplings)[:_STRONGEST]
    return Opinion(logits, float(np.mean(strongest >= len(couplings) - 2 * settings.attention)))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """What to divide held-out logits by for the likeliest labels.

    As in Platt's scaling the targets stop short of 1, so that a few right answers prove little.
    """
    count, classes = logits.shape
    targets = (np.eye(classes)[labels] * count + 1 / classes) / (count + 1)

    def loss(temperature: float) -> float:
        return -np.sum(targets * special.log_softmax(logits / temperature, axis=1))

    return float(optimize.minimize_scalar(loss, bounds=(0.25, 8), method="bounded").x)


@partial(tuned_jit, static_argnums=(0, 1))
def _apply(model: Any, members: int, network: State, views: Array) -> Verdict:
    inputs = jnp.stack([views] * members, axis=1)
    return jax.tree.map(jnp.asarray, model.apply(unflatten_dict(network, sep="."), inputs))
