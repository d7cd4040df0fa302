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
from bioml.models.classifiers import Kernels, Prediction, RidgeStem

PRIMARY_SIZE = 8  # values in a primary capsule
CLASS_SIZE = 16  # values in a class capsule
_POSE_SIZE = 4 * 4
_TRIPLET_MARGIN = 0.9


def primary_capsules(features: Float[Array, "batch h w c"]) -> Float[Array, "batch n 8"]:
    """Regroup a feature map as capsules: every eight channels at every place, not yet squashed.

    Args:
        features: Feature maps whose number of channels is a multiple of 8.

    Example:
        >>> primary_capsules(jnp.ones((1, 3, 3, 16))).shape
        (1, 18, 8)
    """
    return features.reshape(len(features), -1, PRIMARY_SIZE)


class AttentionCapsules(nn.Module):
    """Summarise the middle of a feature map, where a print's core lies, as a few capsules.

    Z = W D, where W is learned and D are the primary capsules of four boxes that meet at the
    centre. Each box is a quarter of the side, so together they cover the middle half. It takes
    features of shape (batch, rows, columns, channels), with channels a multiple of 8.

    Args:
        count: Number of capsules that it gives for each image.

    Example:
        >>> layer = AttentionCapsules(count=4)
        >>> features = jnp.ones((1, 8, 8, 16))
        >>> capsules, _ = jax.eval_shape(layer.init_with_output, jax.random.key(0), features)
        >>> capsules.shape
        (1, 4, 8)
    """

    count: int

    @nn.compact
    def __call__(self, features: Float[Array, "batch h w c"]) -> Float[Array, "batch count 8"]:
        _, height, width, _ = features.shape
        top, left = height // 4, width // 4
        boxes = primary_capsules(features[:, top : height - top, left : width - left])
        size = boxes.shape[1]
        refining = self.param("refining", nn.initializers.normal(size**-0.5), (self.count, size))
        return jnp.einsum("tq,bqd->btd", refining, boxes)


class CapsFingerNet(nn.Module):
    """Classify fingerprints with capsules, attention to the middle and dynamic routing.

    It takes grey images of shape (batch, side, side, 1), as uint8 or as floats of about unit
    variance; the side is a multiple of 8 pixels. It gives a `Prediction`, whose couplings list the
    primary capsules first, then those of layers 3 and 4. With `attention=0` and
    `squashing=ops.squash`, this is CapsNet.

    Args:
        classes: Number of classes.
        widths: Channels of the five convolutions. The last three are multiples of 8.
        attention: Number of attention capsules from each of layers 3 and 4.
        squashing: `ops.global_squash`, `ops.relative_squash`, `ops.squash` or a function like them.
        iterations: Number of rounds of routing.
        kernels: The side of the convolutions' kernels, and their five strides.

    Example:
        >>> network = CapsFingerNet(classes=5)
        >>> images = jnp.zeros((2, 128, 128, 1), jnp.uint8)
        >>> prediction, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), images)
        >>> prediction.logits.shape, prediction.capsules.shape
        ((2, 5), (2, 5, 16))
    """

    classes: int = 5
    widths: tuple[int, ...] = (32, 48, 64, 64, 64)
    attention: int = 64
    squashing: Callable[[Array], Array] = ops.global_squash
    iterations: int = 2
    kernels: Kernels = Kernels()

    @nn.compact
    def __call__(self, images: Array, *, training: bool = False) -> Prediction:
        maps = RidgeStem(self.widths, self.kernels, name="stem")(images, training=training)
        layers = [primary_capsules(maps[-1])]
        if self.attention:
            layers += [
                AttentionCapsules(self.attention, name=f"attention{n}")(maps[n - 1]) for n in (3, 4)
            ]
        lower = jnp.concatenate([jax.vmap(self.squashing)(layer) for layer in layers], axis=1)
        count = lower.shape[1]
        shape = count, PRIMARY_SIZE, self.classes * CLASS_SIZE
        # Stored large and scaled down, so that the optimiser's steps suit them.
        stored = self.param("transforms", nn.initializers.normal(0.05), shape)
        transforms = stored * 16 * count**-0.5
        votes = jnp.einsum("bni,nio->bno", lower, transforms)
        votes = votes.reshape(len(lower), count, self.classes, -1)
        route = partial(
            ops.route_by_agreement, iterations=self.iterations, squashing=self.squashing
        )
        capsules, couplings = jax.vmap(route)(votes)
        # Lengths lie within [0, 1]: too narrow a range for logits.
        scale = self.param("scale", nn.initializers.constant(3.0), (1, 1))
        return Prediction(scale * ops.capsule_lengths(capsules), capsules, couplings)


class MatrixCapsules(nn.Module):
    """Classify fingerprints with Hinton's matrix capsules: 4 x 4 poses and EM routing.

    It has the stem, the input and the output of `CapsFingerNet`, and routes from the stem straight
    to the classes.

    Args:
        classes: Number of classes.
        widths: Channels of the stem's convolutions, up to five.
        iterations: Number of rounds of routing.
        kinds: Number of capsules at each place of the last feature map.
        kernels: The side of the convolutions' kernels, and their five strides.

    Example:
        >>> network = MatrixCapsules(classes=5)
        >>> images = jnp.zeros((2, 128, 128, 1), jnp.uint8)
        >>> prediction, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), images)
        >>> prediction.logits.shape, prediction.capsules.shape
        ((2, 5), (2, 5, 16))
    """

    classes: int = 5
    widths: tuple[int, ...] = (32, 48, 64, 64, 64)
    iterations: int = 1
    kinds: int = 8
    kernels: Kernels = Kernels()

    @nn.compact
    def __call__(self, images: Array, *, training: bool = False) -> Prediction:
        features = RidgeStem(self.widths, self.kernels, name="stem")(images, training=training)[-1]
        batch, height, width, _ = features.shape
        poses = nn.Dense(_POSE_SIZE * self.kinds, name="poses")(features)
        poses = poses.reshape(batch, -1, self.kinds, 4, 4)
        activations = nn.sigmoid(nn.Dense(self.kinds, name="activations")(features))
        transforms = self.param(
            "transforms", nn.initializers.normal(0.5), (self.kinds, self.classes, 4, 4)
        )
        votes = jnp.einsum("bpkij,kcjl->bpkcil", poses, transforms)
        votes = votes.reshape(batch, height * width, -1, _POSE_SIZE)
        # Coordinate addition: a capsule's row and column go into its votes' last column.
        places = np.zeros((height * width, _POSE_SIZE), np.float32)
        places[:, [3, 7]] = np.indices((height, width)).reshape(2, -1).T / [height, width]
        votes = (votes + places[None, :, None]).reshape(batch, -1, self.classes, _POSE_SIZE)
        value_cost = self.param("value", nn.initializers.zeros, (self.classes,))
        activation_cost = self.param("activate", nn.initializers.zeros, (self.classes,))
        route = partial(ops.route_by_em, iterations=self.iterations)
        route_batch = jax.vmap(route, (0, 0, None, None))
        routed = route_batch(votes, activations.reshape(batch, -1), value_cost, activation_cost)
        return Prediction(routed.logits, routed.poses, routed.couplings)


def triplet_regularizer(
    x: Float[ArrayLike, "*shape d"],
    y: Float[ArrayLike, "*shape d"],
    z: Float[ArrayLike, "*shape d"],
) -> Float[Array, "*shape"]:
    """A loss that aligns the capsules of one class, and turns those of another away.

    It is max(0, 0.9 - tanh(x.y)) + max(0, 0.9 + tanh(x.z)) + max(0, 0.9 + tanh(y.z)). A hinge
    switches off at a product of 1.47, which squashed capsules never reach: scale them first.

    Args:
        x: Class capsules of the anchors, along the last axis.
        y: Class capsules of samples of the same classes.
        z: Class capsules of samples of other classes.

    Example:
        >>> x = jnp.array([2.0, 0.0])
        >>> float(triplet_regularizer(x, x, -x))
        0.0
    """

    def similarity(a: ArrayLike, b: ArrayLike) -> Array:
        return jnp.tanh(jnp.sum(a * b, axis=-1))

    hinges = [
        nn.relu(_TRIPLET_MARGIN - similarity(x, y)),
        nn.relu(_TRIPLET_MARGIN + similarity(x, z)),
        nn.relu(_TRIPLET_MARGIN + similarity(y, z)),
    ]
    return jnp.stack(hinges).sum(axis=0)


def draw_triplets(
    rng: np.random.Generator, labels: Int[np.ndarray, " n"], count: int
) -> Int[np.ndarray, "count 3"]:
    """Draw the indices of an anchor, a positive and a negative, for `triplet_regularizer`.

    The positive is another sample of the anchor's class, or the anchor if its class has no other.

    Args:
        rng: The source of randomness.
        labels: Each sample's class number. There must be at least two classes.
        count: Number of triplets.

    Example:
        >>> labels = np.array([0, 0, 1, 1])
        >>> anchor, positive, negative = draw_triplets(np.random.default_rng(0), labels, 1)[0]
        >>> bool(labels[anchor] == labels[positive] != labels[negative])
        True
    """
    triplets = np.empty((count, 3), int)
    for triplet, anchor in zip(triplets, rng.integers(len(labels), size=count), strict=True):
        same_class = np.flatnonzero(labels == labels[anchor])
        positives = same_class[same_class != anchor] if len(same_class) > 1 else same_class
        negatives = np.flatnonzero(labels != labels[anchor])
        triplet[:] = anchor, rng.choice(positives), rng.choice(negatives)
    return triplets
