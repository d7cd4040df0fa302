"""Remake the compass's weights, from synthetic flows alone.

python -m bioml.modalities.fingerprint.compass_training compass.safetensors
"""

import argparse
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import Array
from safetensors.numpy import save

from bioml.modalities.fingerprint import compass
from bioml.modalities.fingerprint.flows import Example, draw_example
from bioml.modalities.fingerprint.patterns import CLASSES
from bioml.training import loop
from bioml.training.loop import Metrics, Task, Variables
from bioml.training.settings import Training

_EXAMPLES = 70_000
_TRAINING = Training(
    steps=10_000, batch=64, learning_rate=4e-3, weight_decay=0.05, checkpoint_every=500
)
_TURN_SIGMA = np.radians(9)  # of the target round the true turn
_MIRRORED_LABELS = np.array([CLASSES.index({"L": "R", "R": "L"}.get(c, c)) for c in CLASSES])


def train_compass(count: int = _EXAMPLES, settings: Training = _TRAINING, seed: int = 0) -> bytes:
    """The weights, as a safetensors file of float16."""
    rng = np.random.default_rng(seed)
    examples = [draw_example(rng) for _ in range(count)]
    draw = partial(_draw_batch, examples, settings.batch)
    variables = jax.jit(compass.NETWORK.init)(jax.random.key(seed), draw(rng).flow[:1])
    trained = loop.fit(Task(variables, _forward, draw, tuned=True), settings, seed, None)
    flat = traverse_util.flatten_dict(trained, sep="/")
    return save({name: array.astype(np.float16) for name, array in flat.items()})


def _draw_batch(examples: list[Example], size: int, rng: np.random.Generator) -> Any:
    varied = [_varied(examples[n], rng) for n in rng.integers(len(examples), size=size)]
    batch = jax.tree.map(lambda *parts: np.stack(parts), *varied)
    return batch._replace(flow=compass.as_inputs(batch.flow))


def _varied(example: Example, rng: np.random.Generator) -> Example:
    flow, kind, turn, label, centred = example
    if rng.random() < 0.5:
        flow = compass.mirrored(flow)
        turn = -turn
        label = _MIRRORED_LABELS[label]
    times = int(rng.integers(4))
    return Example(
        compass.quarter_turned(flow, times), kind, turn - times * np.pi / 2, label, centred
    )


def _forward(variables: Variables, batch: Any, _: Array | None) -> tuple[Metrics, Variables]:
    applied: Any = compass.NETWORK.apply(
        variables, batch.flow, training=True, mutable=["batch_stats"]
    )
    prediction, statistics = applied
    logits = compass.split(prediction.logits)
    closeness = jnp.cos(compass.TURNS[None] - batch.turn[:, None])
    turns = optax.softmax_cross_entropy(logits.turns, jax.nn.softmax(closeness / _TURN_SIGMA**2))
    classes = optax.softmax_cross_entropy_with_integer_labels(logits.classes, batch.label)
    centred = optax.sigmoid_binary_cross_entropy(logits.centred, batch.centred)
    kinds = optax.softmax_cross_entropy_with_integer_labels(logits.kinds, batch.kind)
    is_one = batch.kind == compass.KINDS.index("one")
    loss = jnp.mean(kinds + is_one * (turns + classes / 2 + centred))
    return {"loss": loss, "turns": jnp.mean(turns, where=is_one)}, dict(statistics)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=argparse.FileType("xb"), help="a new file for the weights")
    with parser.parse_args().out as file:
        file.write(train_compass())
