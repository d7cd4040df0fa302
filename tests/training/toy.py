"""A small network with batch norm. As a script: WORKDIR [THE STEP WHOSE SAVING IS KILLED]."""

import logging
import os
import signal
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from bioml.training.loop import Task, fit, validation_on
from bioml.training.settings import Training

SETTINGS = Training(steps=30, batch=64, warmup=3, checkpoint_every=10, learning_rate=0.06)


class Net(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        return nn.Dense(1)(
            nn.tanh(nn.BatchNorm(not training, momentum=0.8)(nn.Dense(6, use_bias=False)(x)))
        )[:, 0]


def forward(variables, batch, key):
    output, changed = Net().apply(variables, batch[0], key is not None, mutable=["batch_stats"])
    return {"loss": ((output - batch[1]) ** 2).mean()}, changed


def draw(rng, sign=1):
    x = rng.standard_normal((64, 3), np.float32)
    return x, sign * x.sum(axis=1)


def augment(key, batch):
    return batch[0] + 0.1 * jax.random.normal(key, batch[0].shape), batch[1]


def task(validation_sign=1):
    variables = Net().init(jax.random.key(0), np.zeros((1, 3)), False)
    validation = validation_on([draw(np.random.default_rng(9), validation_sign)], forward)
    return Task(variables, forward, draw, augment, validation)


def die_before_committing(step):
    def hook(event, arguments):
        if event == "os.rename" and Path(arguments[1]).name == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


if __name__ == "__main__":
    logging.basicConfig(level="WARNING")
    logging.getLogger("bioml").setLevel("INFO")
    if sys.argv[2:]:
        die_before_committing(sys.argv[2])
    workdir = Path(sys.argv[1])
    np.save(workdir / "weights.npy", ravel_pytree(fit(task(), SETTINGS, 0, workdir))[0])
