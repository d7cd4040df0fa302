"""Remake the shipped weights from synthetic scenes alone:

python -m bioml.modalities.palm.finder.training spotter aligner judge
"""

import argparse
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from optax import sigmoid_binary_cross_entropy as cross_entropy
from safetensors.numpy import save_file

from bioml.modalities.palm.finder import network, scenes, squares
from bioml.modalities.palm.finder.network import Name, Weights
from bioml.modalities.palm.finder.textures import Rng
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.progress import progress

_BATCH = 32
# Making an example costs more than learning from it, so each is used about three times.
_FRESH_EXAMPLES = 11  # a step
_RECENT_EXAMPLES = 4096
_LEARNING_RATE = 0.012
_WEIGHT_DECAY = 0.02
_PAINTED_SPANS = {"spotter": 13, "aligner": 29, "judge": 36}  # a little more than they are seen at


class Schedule(NamedTuple):
    steps: int
    paintings: int


SCHEDULES: dict[Name, Schedule] = {
    "spotter": Schedule(4000, 2500),
    "aligner": Schedule(7000, 2500),
    "judge": Schedule(5000, 4000),
}


def train(name: Name, schedule: Schedule, seed: int = 0) -> Weights:
    """Muon needs far fewer steps here than the AdamW of `bioml.training`, hence this loop."""
    rng = np.random.default_rng(seed)
    draw = example_source(rng, name, schedule.paintings)
    rate = optax.warmup_cosine_decay_schedule(
        0, _LEARNING_RATE, schedule.steps // 50, schedule.steps, _LEARNING_RATE / 100
    )
    optimizer = optax.contrib.muon(rate, weight_decay=_WEIGHT_DECAY)

    def loss(weights: Weights, inputs: Array, truth: Any) -> Array:
        return LOSSES[name](network.forward(weights, inputs, convolve), truth)

    @tuned_jit
    def step(weights: Weights, moments: Any, inputs: Array, truth: Any) -> tuple[Weights, Any]:
        gradient = jax.grad(loss)(weights, inputs, truth)
        updates, moments = optimizer.update(gradient, moments, weights)
        return optax.apply_updates(weights, updates), moments

    weights = initial_weights(rng, name)
    moments = optimizer.init(weights)
    recent = deque((draw() for _ in range(_BATCH)), _RECENT_EXAMPLES)
    for _ in progress(range(schedule.steps), f"Training the {name}"):
        recent.extend(draw() for _ in range(_FRESH_EXAMPLES))
        batch = as_batch([recent[n] for n in rng.choice(len(recent), _BATCH, replace=False)])
        inputs = network.describe(batch[0])
        weights, moments = step(jax.block_until_ready(weights), moments, inputs, batch)
    return jax.device_get(weights)


def initial_weights(rng: Rng, name: Name) -> Weights:
    weights = {}
    before = network.INPUTS
    for n, (channels, stride, _) in enumerate(network.LAYERS):
        gain = 0.4 if stride == 1 else 1.4  # Residual layers start small.
        weights[f"kernel{n}"] = rng.normal(0, gain / np.sqrt(9 * before), (9 * before, channels))
        weights[f"bias{n}"] = np.zeros(channels)
        before = channels
    weights["head"] = rng.normal(0, 0.02, (before, network.OUTPUTS[name]))
    weights["head_bias"] = np.zeros(network.OUTPUTS[name])
    return {key: value.astype(np.float32) for key, value in weights.items()}


def convolve(x: Array, kernel: Array, stride: int, dilation: int) -> Array:
    """As `network.convolve`."""
    return jax.lax.conv_general_dilated(
        x,
        kernel.reshape(3, 3, x.shape[3], -1),
        (stride, stride),
        [(dilation, dilation)] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


def example_source(rng: Rng, name: Name, paintings: int) -> Callable[[], Any]:
    """What draws one example: a picture, then its truth."""
    if name == "judge":
        props = scenes.make_props(rng, paintings // 5, _PAINTED_SPANS[name])
        return partial(squares.judged_square, rng, squares.make_sources(rng, paintings, props))
    scene = scenes.spotter_scene if name == "spotter" else scenes.aligner_scene
    return partial(scene, rng, scenes.make_props(rng, paintings, _PAINTED_SPANS[name]))


def as_batch(examples: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)


def _distance(difference: Array) -> Array:
    """With a finite gradient at zero."""
    return jnp.sqrt(difference.real**2 + difference.imag**2 + 1e-3)


def _mean(values: Array, weights: Array) -> Array:
    weights = jnp.broadcast_to(weights, values.shape)
    return (values * weights).sum() / (weights.sum() + 1e-3)


def _spotter_loss(outputs: Array, truth: Any) -> Array:
    spots = network.as_spots(outputs)
    left, right = truth.key_points.T[..., None, None]
    centre = left + (right - left) * network.PALM_CENTRE
    span = abs(right - left)
    cells_away = abs(network.cell_centres(*outputs.shape[1:3]) - centre) / network.CELL
    heat = truth.has_hand[:, None, None] * jnp.exp(-((cells_away / 1.1) ** 4))
    pose = (
        _distance(spots.centre - centre) / span
        + _distance(spots.direction - (right - left) / span)
        + 2 * abs(spots.log_span - jnp.log(span))
    )
    return 8 * cross_entropy(spots.logit, heat).mean() + _mean(pose, heat)


def _aligner_loss(outputs: Array, truth: Any) -> Array:
    found = network.as_alignment(outputs)
    has_hand = truth.has_hand.astype(jnp.float32)
    error = _distance(found.key_points - truth.key_points).mean(axis=1)
    # Laplace's likelihood teaches it to expect its own error.
    surprise = jax.lax.stop_gradient(error) * jnp.exp(-found.log_error) + found.log_error
    vote_errors = _distance(found.votes - truth.key_points[:, None, None])
    skin = jax.image.resize(truth.skin / 255, found.skin_logits.shape, "linear")
    on_palm = skin[:, :: network.MASK_CELLS, :: network.MASK_CELLS, None]
    hands = has_hand[:, None, None]
    return (
        _mean(2 * jnp.log1p(error / 2), has_hand)
        + 0.1 * _mean(surprise, has_hand)
        + 0.08 * _mean(vote_errors, on_palm * hands[..., None])
        + 2 * _mean(cross_entropy(found.skin_logits, skin), hands)
        + 1.5 * cross_entropy(found.hand_logit, has_hand).mean()
        + 0.8 * _mean(cross_entropy(found.back_logit, truth.is_back), has_hand)
    )


def _judge_loss(outputs: Array, truth: tuple[Any, Array]) -> Array:
    _, is_roi = truth
    return cross_entropy(network.as_verdict(outputs), is_roi).mean()


LOSSES: dict[Name, Callable[[Array, Any], Array]] = {
    "spotter": _spotter_loss,
    "aligner": _aligner_loss,
    "judge": _judge_loss,
}


def save(weights: Weights, file: Path) -> None:
    save_file({key: value.astype(np.float16) for key, value in weights.items()}, file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=SCHEDULES)
    for chosen in parser.parse_args().names:
        save(train(chosen, SCHEDULES[chosen]), network.FOLDER / f"{chosen}.safetensors")
