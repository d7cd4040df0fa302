"""Caps-FingerNet, CapsNet and matrix capsules, for images of shape (batch, side, side, 1)."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from bioml import ops
from bioml.models.classifiers import Prediction, RidgeStem

PRIMARY_SIZE, CLASS_SIZE = 8, 16


def primary_capsules(features: Float[Array, "batch h w c"]) -> Float[Array, "batch n 8"]:
    """Every eight channels at every place, not yet squashed."""
    return features.reshape(len(features), -1, PRIMARY_SIZE)


class AttentionCapsules(nn.Module):
    """Z = W D, where D are the capsules of four boxes that meet at the centre.

    Each box is a quarter of the side, so together they cover the middle half.
    """

    count: int

    @nn.compact
    def __call__(self, features: Float[Array, "batch h w c"]) -> Float[Array, "batch count 8"]:
        top, left = (size // 4 for size in features.shape[1:3])
        boxes = primary_capsules(
            features[:, top : features.shape[1] - top, left : features.shape[2] - left]
        )
        size = boxes.shape[1]
        refining = self.param("refining", nn.initializers.normal(size**-0.5), (self.count, size))
        return jnp.einsum("tq,bqd->btd", refining, boxes)


class CapsFingerNet(nn.Module):
    """With no `attention` capsules and the usual squash, this is CapsNet.

    The couplings list the primary capsules first, then those of layers 3 and 4.
    """

    classes: int = 5
    widths: tuple[int, ...] = (32, 48, 64, 64, 64)
    attention: int = 64
    squashing: Callable[[Array], Array] = ops.global_squash
    iterations: int = 2

    @nn.compact
    def __call__(self, images: Array, *, training: bool = False) -> Prediction:
        maps = RidgeStem(self.widths, name="stem")(images, training=training)
        layers = [primary_capsules(maps[-1])]
        if self.attention:
            layers += [
                AttentionCapsules(self.attention, name=f"attention{n}")(maps[n - 1]) for n in (3, 4)
            ]
        lower = jnp.concatenate([jax.vmap(self.squashing)(layer) for layer in layers], axis=1)
        count = lower.shape[1]
        shape = count, PRIMARY_SIZE, self.classes * CLASS_SIZE
        # Stored large and scaled down, so that the optimiser's steps suit them.
        transforms = (
            self.param("transforms", nn.initializers.normal(0.05), shape) * 16 * count**-0.5
        )
        votes = jnp.einsum("bni,nio->bno", lower, transforms).reshape(
            len(lower), count, self.classes, -1
        )
        route = partial(
            ops.route_by_agreement, iterations=self.iterations, squashing=self.squashing
        )
        capsules, couplings = jax.vmap(route)(votes)
        # Lengths lie within [0, 1]: too narrow a range for logits.
        scale = self.param("scale", nn.initializers.constant(3.0), (1, 1))
        return Prediction(scale * ops.capsule_lengths(capsules), capsules, couplings)


class MatrixCapsules(nn.Module):
    """Hinton's 4 x 4 poses with EM routing, from the same stem straight to the classes."""

    classes: int = 5
    widths: tuple[int, ...] = (32, 48, 64, 64, 64)
    iterations: int = 1
    kinds: int = 8

    @nn.compact
    def __call__(self, images: Array, *, training: bool = False) -> Prediction:
        features = RidgeStem(self.widths, name="stem")(images, training=training)[-1]
        batch, height, width, _ = features.shape
        poses = nn.Dense(16 * self.kinds, name="poses")(features).reshape(
            batch, -1, self.kinds, 4, 4
        )
        activations = nn.sigmoid(nn.Dense(self.kinds, name="activations")(features))
        transforms = self.param(
            "transforms", nn.initializers.normal(0.5), (self.kinds, self.classes, 4, 4)
        )
        votes = jnp.einsum("bpkij,kcjl->bpkcil", poses, transforms).reshape(
            batch, height * width, -1, 16
        )
        places = np.zeros((height * width, 16), np.float32)
        places[:, [3, 7]] = np.indices((height, width)).reshape(2, -1).T / [height, width]
        votes = (votes + places[None, :, None]).reshape(batch, -1, self.classes, 16)
        costs = [
            self.param(n, nn.initializers.zeros, (self.classes,)) for n in ("value", "activate")
        ]
        route = partial(ops.route_by_em, iterations=self.iterations)
        routed = jax.vmap(route, (0, 0, None, None))(votes, activations.reshape(batch, -1), *costs)
        return Prediction(routed.logits, routed.poses, routed.couplings)


def triplet_regularizer(
    x: Float[ArrayLike, "*shape d"],
    y: Float[ArrayLike, "*shape d"],
    z: Float[ArrayLike, "*shape d"],
) -> Float[Array, "*shape"]:
    """max(0, 0.9 - tanh(x.y)) + max(0, 0.9 + tanh(x.z)) + max(0, 0.9 + tanh(y.z)).

    x and y are class capsules of one class and z of another. A hinge switches off at a product of
    1.47, which squashed capsules never reach: scale them first.
    """
    pairs = ((-1, x, y), (1, x, z), (1, y, z))
    return jnp.stack(
        [nn.relu(0.9 + s * jnp.tanh(jnp.sum(a * b, axis=-1))) for s, a, b in pairs]
    ).sum(axis=0)


def draw_triplets(
    rng: np.random.Generator, labels: Int[np.ndarray, " n"], count: int
) -> Int[np.ndarray, "count 3"]:
    """Indices of two samples of one class, the same only if it has no other, and one of another."""
    triplets = np.empty((count, 3), int)
    for triplet, x in zip(triplets, rng.integers(len(labels), size=count), strict=True):
        alike = np.flatnonzero(labels == labels[x])
        others = alike[alike != x] if len(alike) > 1 else alike
        triplet[:] = x, rng.choice(others), rng.choice(np.flatnonzero(labels != labels[x]))
    return triplets
