"""The fingerprint recipe: a framed print, a network's logits, and calibrated probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bioml import ops
from bioml.data.images import to_picture
from bioml.data.pictures import Pictures
from bioml.jobs.fitted import State
from bioml.jobs.outcome import Outcome
from bioml.jobs.recipe import Acquisition, Recipe, Size, Stage, TrainingSet
from bioml.modalities.fingerprint.config import FingerprintConfig, Network, Scan
from bioml.modalities.fingerprint.roi import (
    FIELD,
    acquire,
    fixed_crops,
    mirror,
    ready_made,
    set_upright,
)
from bioml.models.adapter import Adapter, Variables
from bioml.models.capsules import CapsFingerNet, MatrixCapsules
from bioml.models.classifiers import FieldNet, Kernels, Prediction, ResidualNet
from bioml.models.layers import as_floats
from bioml.runtime.config import Settings

_STRONGEST = 150  # couplings, among which the paper counts attention capsules
_SQUASHES: dict[str, Callable[[Array], Array]] = {
    "global": ops.global_squash,
    "relative": ops.relative_squash,
    "usual": ops.squash,
}


class Ensemble(nn.Module):
    """Each member has its own view of the batch: inputs are (batch, members, rows, columns, c)."""

    settings: Network
    classes: int

    @nn.compact
    def __call__(self, inputs: Array, *, training: bool = False) -> Prediction:
        predictions = [
            self._member(f"member{n}")(inputs[:, n], training=training)
            for n in range(self.settings.members)
        ]
        return jax.tree.map(lambda *parts: jnp.stack(parts, axis=1), *predictions)

    def _member(self, name: str) -> nn.Module:
        settings = self.settings
        kernels = Kernels(settings.kernel, settings.strides)
        if settings.kind == "capsules":
            return CapsFingerNet(
                self.classes,
                settings.widths,
                settings.attention,
                _SQUASHES[settings.squash],
                settings.routing,
                kernels,
                name=name,
            )
        if settings.kind == "matrix":
            return MatrixCapsules(
                self.classes, settings.widths, settings.routing, kernels=kernels, name=name
            )
        if settings.kind == "residual":
            return ResidualNet(self.classes, settings.widths, kernels, name=name)
        return FieldNet(self.classes, settings.widths, name=name)


@dataclass(frozen=True)
class Classifier:
    """An ensemble, or a user's module as an ensemble of one."""

    ensemble: Ensemble
    plugin: Adapter | None

    def init(self, key: Array, inputs: Array) -> Variables:
        if self.plugin:
            return {"params": {}, **self.plugin.init(key, as_floats(inputs[:, 0]))}
        return dict(self.ensemble.init(key, inputs))

    def apply(
        self, variables: Variables, inputs: Array, key: Array | None = None
    ) -> tuple[Any, Variables]:
        """The prediction, and the collections that changed. With a `key` it trains."""
        if self.plugin:
            logits, changed = self.plugin.apply(variables, as_floats(inputs[:, 0]), key)
            return Prediction(logits[:, None]), changed
        prediction, statistics = self.ensemble.apply(
            variables, inputs, training=key is not None, mutable=["batch_stats"]
        )
        return prediction, dict(statistics)


class Views(Settings):
    """What the network stage needs of a config."""

    classifier: Any
    network: Network
    scan: Scan
    names: tuple[str, ...]


def classifier_for(config: FingerprintConfig) -> Classifier:
    plugin = config.plugged.network if config.plugged else None
    return Classifier(Ensemble(config.network, config.classes), plugin)


def make_recipe(config: FingerprintConfig) -> Recipe:
    shape = FIELD if config.network.kind == "field" else (config.scan.side, config.scan.side, 1)
    views = Views(
        classifier=classifier_for(config),
        network=config.network,
        scan=config.scan,
        names=config.names,
    )
    fit_network = partial(_fit_network, config)
    fit_temperature = partial(_fit_temperature, config)
    stages = (
        Stage("network", views, _logits, fit=fit_network, tuned=not config.plugged, batch=1),
        Stage("calibration", Settings(), _probabilities, fit=fit_temperature),
    )
    return Recipe(Acquisition(config, _acquire, _draw, shape, ready_made=_ready_made), stages)


def mirrored_order(names: tuple[str, ...]) -> np.ndarray:
    """Each class's number in a mirror: left and right loops swap."""
    return np.array([names.index({"L": "R", "R": "L"}.get(name, name)) for name in names])


def _fit_network(config: FingerprintConfig, data: TrainingSet) -> State:
    from bioml.modalities.fingerprint.learning import train_network  # Optax is slow to import.

    return train_network(config, data)


def _fit_temperature(config: FingerprintConfig, data: TrainingSet) -> State:
    from bioml.modalities.fingerprint.learning import calibrate

    return calibrate(config, data)


def _acquire(config: FingerprintConfig, _: State, image: np.ndarray, size: Size) -> Outcome:
    return acquire(config, image)


def _ready_made(config: FingerprintConfig, image: np.ndarray, size: Size) -> Outcome:
    return ready_made(config, image)


def _draw(config: FingerprintConfig, _: State, image: np.ndarray) -> Pictures:
    return {"roi": to_picture(set_upright(image).frame.pixels)}


def _logits(settings: Views, state: State, prepared: Array) -> dict[str, Array]:
    """Each member's, as (members, classes): the mean over the crops and the mirror images."""
    network = settings.network
    crops = [prepared] if network.kind == "field" else fixed_crops(settings.scan, prepared)
    views = jnp.stack(crops)
    if network.mirrored:
        views = jnp.concatenate([views, mirror(views)])
    inputs = jnp.stack([views] * network.members, axis=1)
    prediction, _ = settings.classifier.apply(state, inputs)
    logits = prediction.logits[: len(crops)].mean(axis=0)
    if network.mirrored:
        in_mirror = prediction.logits[len(crops) :].mean(axis=0)
        logits = (logits + in_mirror[:, mirrored_order(settings.names)]) / 2
    routes_attention = network.kind == "capsules" and network.attention and network.routing > 1
    # With no more capsules than are counted, the share would be the same for every print.
    if not routes_attention or prediction.couplings.shape[2] <= _STRONGEST:
        return {"logits": logits}
    couplings = prediction.couplings[0, 0, :, logits[0].argmax()]
    strongest = jax.lax.top_k(couplings, _STRONGEST)[1]
    is_attention = strongest >= len(couplings) - 2 * network.attention
    return {"logits": logits, "attention_share": is_attention.mean()}


def _probabilities(_: Settings, state: State, found: dict[str, Array]) -> dict[str, Array]:
    members = jax.nn.softmax(found["logits"] / state["temperature"][0], axis=1)
    return {**found, "probabilities": members.mean(axis=0)}
