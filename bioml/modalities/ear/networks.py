"""The networks that identify an ear: their templates, and their training."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array
from PIL import Image

from bioml.jobs.job import State
from bioml.jobs.match.stages import unit
from bioml.modalities.ear.config import EarConfig
from bioml.modalities.ear.views import varied, whole
from bioml.models.backbones import Dinov2, backbone_for
from bioml.models.ear_cnn import WINDOW, Identifier
from bioml.models.pretrained import load_backbone
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.config import Settings
from bioml.runtime.devices import replicas, spread
from bioml.runtime.errors import InputError

_POOL = 30_000  # varied windows for the small networks
_CENTRE_SCALE = 0.02  # Centres are stored this small, so that they move as fast as the backbone.


def class_shares(_: Settings, state: State, window: Array) -> Array:
    """Roots of the people's probabilities: two ears are alike if they are taken for the same."""
    return jnp.exp(
        jax.nn.log_softmax(_identify(unflatten_dict(state, sep="."), window[None])[0]) / 2
    )


def embed(_: Settings, state: State, crop: Array) -> Array:
    """A unit vector, the same for an ear and its mirror image."""
    variables = unflatten_dict(state, sep=".")
    features = _features(variables["backbone"], jnp.stack([crop, crop[:, ::-1]])).mean(axis=0)
    return unit(features - variables["mean"])


def train_small(
    config: EarConfig, crops: Sequence[Image.Image], labels: np.ndarray, workdir: Path | None
) -> State:
    from bioml.training.loop import Task, class_figures, fit  # Optax is slow to import.

    rng, greys = (
        np.random.default_rng(config.seed),
        [crop.convert("L").reduce(max(1, min(crop.size) // 40)) for crop in crops],
    )
    drawn = np.resize(np.arange(len(crops)), max(len(crops), min(_POOL, 40 * len(crops))))
    pool = np.stack(
        [varied(config.augment, greys[n], whole(greys[n]), (WINDOW, WINDOW), rng) for n in drawn]
    )

    def forward(variables: Any, batch: tuple[Array, Array], _: bool) -> Any:
        return class_figures(_identify(variables["params"], batch[0]), batch[1]), {}

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        chosen = rng.integers(len(pool), size=config.training.batch)
        return pool[chosen], labels[drawn[chosen]]

    model = Identifier(config.dimensions, int(labels.max()) + 1, config.method == "paper")
    task = Task(
        dict(jax.jit(model.init)(jax.random.key(config.seed), pool[:1] / 1.0)), forward, draw
    )
    return flatten_dict(fit(task, config.training, config.seed, workdir)["params"], sep=".")


def train_embedding(
    config: EarConfig, crops: Sequence[Image.Image], labels: np.ndarray, workdir: Path | None
) -> State:
    from bioml.models.margin import cosine_margin_loss  # Optax and Orbax are slow to import.
    from bioml.training.loop import Task, fit

    settings, backbone = config.embedding, load_backbone(config.embedding.backbone)
    model = backbone_for(backbone)
    if not isinstance(model, Dinov2):
        raise InputError(f"embedding.backbone: {settings.backbone} is no DINOv2: name one")
    if settings.tuned > model.depth:
        raise InputError(
            f"embedding.tuned cannot be {settings.tuned}: there are {model.depth} blocks"
        )
    features = _all_features(backbone, crops, settings.size)
    mean = features.mean(axis=0)
    if not settings.tuned:
        return flatten_dict({"backbone": backbone, "mean": mean}, sep=".")
    # Starting each person's centre at their mean spares the backbone a random head's gradients.
    centres = np.eye(labels.max() + 1, dtype=np.float32)[labels].T @ (features - mean)
    tuned = {
        "norm",
        *(f"block{n}" for n in range(model.depth - settings.tuned, model.depth)),
    }
    variables = {
        "params": {
            "backbone": {k: backbone[k] for k in tuned},
            "centres": _CENTRE_SCALE * unit(jnp.asarray(centres)),
        },
        "frozen": {k: v for k, v in backbone.items() if k not in tuned},
    }
    dtype = jnp.bfloat16 if config.training.bfloat16 else jnp.float32

    def forward(variables: Any, batch: tuple[Array, Array], _: bool) -> Any:
        params = variables["params"]
        features = _features(variables["frozen"] | params["backbone"], batch[0], dtype)
        cosines = unit(features - features.mean(axis=0, keepdims=True)) @ unit(params["centres"]).T
        loss = cosine_margin_loss(cosines, batch[1], margin=settings.margin, scale=settings.scale)
        return {"loss": loss, "accuracy": (cosines.argmax(axis=1) == batch[1]).mean()}, {}

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        chosen = np.resize(rng.permutation(len(crops)), config.training.batch).tolist()
        return np.stack(
            [varied(config.augment, crops[n], whole(crops[n]), settings.size, rng) for n in chosen]
        ), labels[chosen]

    task = Task(variables, forward, draw)
    backbone |= fit(task, config.training, config.seed, workdir)["params"]["backbone"]
    mean = _all_features(backbone, crops[:: 1 + len(crops) // 300], settings.size).mean(axis=0)
    return flatten_dict({"backbone": backbone, "mean": mean}, sep=".")


def _identify(params: dict[str, Any], windows: Array) -> Array:
    inputs, dimensions = params["embedding"]["kernel"].shape
    model = Identifier(dimensions, len(params["output"]["bias"]), inputs != WINDOW**2)
    windows = windows - windows.mean(axis=(1, 2), keepdims=True)
    spread = jnp.sqrt(jnp.mean(windows**2, axis=(1, 2), keepdims=True) + 1)
    return jnp.asarray(
        model.apply({"params": params}, windows / spread / (1 + 2 * model.convolutional))
    )


def _features(backbone: dict[str, Any], crops: Array, dtype: Any = jnp.float32) -> Array:
    """The class token, and the mean patch of the upper and of the lower half."""
    tokens = jnp.asarray(
        backbone_for(backbone).clone(dtype=dtype).apply({"params": backbone}, crops / 255.0)
    )
    halves = jnp.array_split(tokens[:, 1:], 2, axis=1)
    return jnp.concatenate([tokens[:, 0], *(half.mean(axis=1) for half in halves)], axis=1)


def _all_features(
    backbone: dict[str, Any], crops: Sequence[Image.Image], size: tuple[int, int]
) -> np.ndarray:
    views = np.array([crop.resize(size[::-1], Image.Resampling.BICUBIC) for crop in crops])
    batches = np.resize(views, (-(-len(views) // 8), 8, *views.shape[1:]))
    weights = replicas(backbone)
    features = spread(
        lambda batch: np.asarray(_features_of_batch(weights(), batch)), list(batches), "Describing"
    )
    return np.concatenate(list(features))[: len(views)]


_features_of_batch = tuned_jit(_features)
