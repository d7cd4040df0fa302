"""An ear detector on a pretrained ResNet: each cell of 8 pixels gives a score and a box."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image
from scipy import special

from bioml.data.boxes import overlaps, suppress
from bioml.jobs.fitted import State
from bioml.modalities.ear.config import EarConfig
from bioml.modalities.ear.pyramid import pack, resized
from bioml.modalities.ear.views import MarkedPhoto, cut_box, relit
from bioml.models.backbones import backbone_for
from bioml.models.layers import ConvNorm
from bioml.models.pretrained import load_backbone
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.errors import InputError

_CELL = 8
_SIDES = 480, 160  # A photo is searched at these sizes: the second is for close-ups.
_CROP = 144
_HEIGHTS = 22, 125  # of the ears that it learns
_FAINTEST = 0.03


class Head(nn.Module):
    """A logit, and the box's centre and log size, in units of four cells."""

    @nn.compact
    def __call__(self, fine: Array, coarse: Array, *, training: bool) -> Array:
        context = nn.relu(ConvNorm(96)(coarse, training=training))
        x = nn.Dense(96)(fine) + context.repeat(2, axis=1).repeat(2, axis=2)
        x = nn.relu(ConvNorm(64)(x, training=training))
        start = nn.initializers.constant(jnp.array([-4.0, 0, 0, 0, 0.5]))
        return nn.Dense(5, kernel_init=nn.initializers.normal(0.01), bias_init=start)(x)


def find_ears(state: State, photo: Image.Image) -> np.ndarray:
    sizes = [
        np.maximum(np.round(np.array(photo.size) * side / max(photo.size)), 1) for side in _SIDES
    ]
    atlas = pack(resized(photo, [(int(w), int(h)) for w, h in sizes]), gap=16)
    found: list[np.ndarray] = []
    for size, level in zip(
        sizes, atlas.levels(np.asarray(_scan(state, atlas.pixels)), _CELL), strict=True
    ):
        y, x = np.nonzero(level[..., 0] > special.logit(_FAINTEST))
        cells = level[y, x].astype(float)
        sides = 4 * _CELL * np.exp(np.minimum(cells[:, 3:], 4))
        middles = _CELL * (np.c_[x, y] + 0.5 + 4 * cells[:, 1:3])
        corners = [
            np.clip(middles + half, 0, size) * photo.size / size for half in (-sides / 2, sides / 2)
        ]
        boxes = np.c_[corners[0], corners[1] - corners[0], special.expit(cells[:, 0])]
        # What the larger size can see well, the smaller need not guess at.
        found.append(boxes[(sides[:, 1] > 30) | (not found)])
    candidates = np.concatenate(found)
    kept = suppress(candidates[candidates[:, 2:4].min(axis=1) >= 1])
    votes = (overlaps(kept, candidates) > 0.5) * candidates[:, 4] ** 2
    return np.c_[votes @ candidates[:, :4] / votes.sum(axis=1, keepdims=True), kept[:, 4]]


def train_detector(config: EarConfig, marked: Sequence[MarkedPhoto], workdir: Path | None) -> State:
    from bioml.training.loop import Task, fit  # Optax and Orbax are slow to import.

    backbone = {
        k: v for k, v in load_backbone(config.detection.backbone).items() if "stage4" not in k
    }
    if "stage3_0_conv1" not in backbone:
        raise InputError(f"detection.backbone: {config.detection.backbone} is no ResNet: name one")
    maps = jax.eval_shape(
        backbone_for(backbone).apply, {"params": backbone}, jnp.zeros((1, 32, 32, 3))
    )
    head = Head().init(
        jax.random.key(config.seed), *(jnp.zeros(m.shape) for m in maps[1:]), training=False
    )
    # Folded norms and the first stage stay as they are.
    tuned = {
        k: v for k, v in backbone.items() if k.startswith(("stage2", "stage3")) and "norm" not in k
    }
    variables = {
        "params": {"backbone": tuned, "head": head["params"]},
        "frozen": {k: v for k, v in backbone.items() if k not in tuned},
        "batch_stats": head["batch_stats"],
    }
    task = Task(variables, _forward, partial(_draw_batch, config, marked), tuned=True)
    return fit(task, config.training, config.seed, workdir)


def _apply(variables: Any, pixels: Array, training: bool) -> tuple[Array, Any]:
    backbone = variables["frozen"] | variables["params"]["backbone"]
    maps = backbone_for(backbone).apply({"params": backbone}, pixels / 255.0)
    own = {"params": variables["params"]["head"], "batch_stats": variables["batch_stats"]}
    outputs, changed = Head().apply(own, *maps[1:], training=training, mutable=["batch_stats"])
    return jnp.asarray(outputs), dict(changed)


@tuned_jit
def _scan(state: State, pixels: Array) -> Array:
    return _apply(state, pixels[None], False)[0][0]


def _forward(variables: Any, batch: tuple[Array, Array], key: Array | None) -> Any:
    """A focal loss towards a bell on each ear; and near its middle, the distance from its box."""
    outputs, changed = _apply(variables, batch[0], key is not None)
    logits, heat = outputs[..., 0], batch[1][..., 0]
    entropy = -heat * nn.log_sigmoid(logits) - (1 - heat) * nn.log_sigmoid(-logits)
    focal = jnp.sum(entropy * (nn.sigmoid(logits) - heat) ** 2) / (heat.sum() + 1)
    box = jnp.sum(heat * jnp.abs(outputs - batch[1])[..., 1:].sum(axis=-1)) / (heat.sum() + 1)
    return {"loss": 4 * focal + box, "box": box}, changed


def _draw_batch(
    config: EarConfig, marked: Sequence[MarkedPhoto], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Two crops in three hold an ear, at a size that the detector should find."""
    crops, targets = [], []
    for n in rng.integers(len(marked), size=config.training.batch):
        photo, boxes = marked[n]
        scale = (
            rng.choice(_SIDES, p=[0.85, 0.15])
            / max(photo.size)
            * np.exp(config.augment.zoom * rng.uniform(-1, 1))
        )
        middle = rng.uniform(0.1, 0.9, 2) * photo.size
        if len(boxes) and rng.random() < 0.65:
            ear = rng.choice(boxes)
            scale = np.clip(scale * ear[3], *_HEIGHTS) / ear[3]
            middle = (
                ear[:2]
                + ear[2:] / 2
                + rng.uniform(-0.5, 0.5, 2) * np.maximum(_CROP / scale - ear[2:], 0)
            )
        sides = _CROP / scale * np.exp(rng.uniform(-0.15, 0.15, 2))
        crop = cut_box(photo, np.r_[middle - sides / 2, sides], (_CROP, _CROP))
        middles = (boxes[:, :2] + boxes[:, 2:] / 2 - middle) * _CROP / sides
        sizes = boxes[:, 2:] * _CROP / sides
        if config.augment.mirror and rng.random() < 0.5:
            crop, middles = crop[:, ::-1], middles * [-1, 1]
        crops.append(relit(config.augment, crop, rng))
        targets.append(_targets(middles + _CROP / 2, sizes))
    return np.stack(crops), np.stack(targets)


def _targets(middles: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    cells = _CELL * (np.indices((_CROP // _CELL,) * 2)[::-1].transpose(1, 2, 0) + 0.5)
    targets = np.zeros((*cells.shape[:2], 5), np.float32)
    for middle, size in zip(middles, sizes, strict=True):
        heat = np.minimum(
            1.5 * np.exp(-0.5 * np.sum(((middle - cells) / (0.14 * size + 2)) ** 2, axis=2)), 1
        )
        own = np.dstack(
            [
                heat,
                (middle - cells) / (4 * _CELL),
                np.broadcast_to(np.log(size / (4 * _CELL)), cells.shape),
            ]
        )
        targets = np.where(own[..., :1] > np.maximum(targets[..., :1], 0.05), own, targets).astype(
            np.float32
        )
    return targets
