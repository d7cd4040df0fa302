"""The finder's network, and the training that makes its weights."""

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from bioml.modalities.palm.finder import network, training


def test_numpy_runs_the_network_as_jax_does(rng):
    weights = training.initial_weights(rng, "aligner")
    inputs = rng.normal(size=(2, 24, 40, network.INPUTS)).astype(np.float32)
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(network.forward, static_argnums=2)(weights, inputs, training.convolve)
    np.testing.assert_allclose(network.forward(weights, inputs), expected, atol=1e-4)


def test_the_inputs_do_not_depend_on_gain(rng):
    pictures = rng.integers(20, 125, (1, 16, 16, 4), np.uint8)
    brighter = 2 * pictures
    pictures[..., 3] = brighter[..., 3] = 255
    np.testing.assert_allclose(network.describe(pictures), network.describe(brighter), atol=0.05)


@pytest.mark.parametrize("name", training.SCHEDULES)
def test_the_shipped_weights_beat_fresh_ones_on_new_scenes(name, rng):
    draw = training.example_source(np.random.default_rng(1), name, paintings=20)
    batch = training.as_batch([draw() for _ in range(32)])
    inputs = network.describe(batch[0])
    shipped = load_file(network.FOLDER / f"{name}.safetensors")
    loss = jax.jit(training.LOSSES[name])
    trained, fresh = (
        loss(network.forward(weights, inputs), batch)
        for weights in (shipped, training.initial_weights(rng, name))
    )
    assert trained < 0.5 * fresh


def test_training_moves_every_weight(tmp_path):
    training.save(training.train("judge", training.Schedule(3, 5)), tmp_path / "judge")
    weights = load_file(tmp_path / "judge")
    assert weights.keys() == load_file(network.FOLDER / "judge.safetensors").keys()
    assert all(np.isfinite(value).all() and value.any() for value in weights.values())
