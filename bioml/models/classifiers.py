"""Convolutional classifiers, for images of shape (batch, rows, columns, channels)."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from bioml.models.layers import BatchNorm, ConvNorm, as_floats, blocks_to_channels


class Prediction(NamedTuple):
    """Logits; and from a capsule network, its class capsules and what was coupled to them."""

    logits: Array
    capsules: Array | None = None
    couplings: Array | None = None


class Kernels(NamedTuple):
    """The side of a stem's kernels, and each layer's stride."""

    side: int = 3
    strides: tuple[int, ...] = (8, 2, 2, 1, 2)


class RidgeStem(nn.Module):
    """Up to five convolutions with batch norm, and no pooling.

    A first stride above the kernels' side would skip pixels, so that kernel is as large as it.
    """

    widths: tuple[int, ...]
    kernels: Kernels

    @nn.compact
    def __call__(self, images: Array, *, training: bool) -> list[Array]:
        maps = [nn.relu(self._first_layer(images, training))]
        layers = zip(self.widths[1:], self.kernels.strides[1:], strict=False)
        for number, (width, stride) in enumerate(layers, start=2):
            layer = ConvNorm(width, stride, self.kernels.side, name=f"layer{number}")
            maps.append(nn.relu(layer(maps[-1], training=training)))
        return maps

    def _first_layer(self, images: Array, training: bool) -> Array:
        stride = self.kernels.strides[0]
        if stride <= self.kernels.side:
            layer = ConvNorm(self.widths[0], stride, self.kernels.side, name="layer1")
            return layer(as_floats(images), training=training)
        kernel = self.param("layer1", nn.initializers.lecun_normal(), (stride**2, self.widths[0]))

        # A kernel as large as its stride is one product. Image by image, it stays in the cache.
        @jax.checkpoint
        def product(image: Array) -> Array:
            return as_floats(blocks_to_channels(image[None], stride)[0]) @ kernel

        x = jax.lax.platform_dependent(
            images, cpu=partial(jax.lax.map, product), default=jax.vmap(product)
        )
        return BatchNorm(name="norm1")(x, training=training)


class Residual(nn.Module):
    """Two convolutions and a skip connection."""

    @nn.compact
    def __call__(self, x: Array, *, training: bool) -> Array:
        inner = nn.relu(ConvNorm(x.shape[-1])(x, training=training))
        return nn.relu(x + ConvNorm(x.shape[-1])(inner, training=training))


class ResidualNet(nn.Module):
    """Classify fingerprints from their pixels with a residual network.

    It has the first three layers of `RidgeStem`, then a residual block at each further halving. It
    takes grey images of shape (batch, rows, columns, 1), as uint8 or as floats of about unit
    variance; the sides are multiples of 8 pixels. It gives a `Prediction` with logits alone.

    Args:
        classes: Number of classes.
        widths: Channels of the stem's three layers, then of each residual block.
        kernels: The side of the stem's kernels, and its strides.

    Example:
        >>> network = ResidualNet(classes=5, widths=(8, 8, 16, 16))
        >>> images = jnp.zeros((2, 128, 128, 1), jnp.uint8)
        >>> prediction, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), images)
        >>> prediction.logits.shape
        (2, 5)
    """

    classes: int
    widths: tuple[int, ...]
    kernels: Kernels = Kernels()

    @nn.compact
    def __call__(self, images: Array, *, training: bool = False) -> Prediction:
        x = RidgeStem(self.widths[:3], self.kernels, name="stem")(images, training=training)[-1]
        for width in self.widths[3:]:
            x = nn.relu(ConvNorm(width, stride=2)(x, training=training))
            x = Residual()(x, training=training)
        return Prediction(nn.Dense(self.classes, name="head")(x.mean(axis=(1, 2))))


class FieldNet(nn.Module):
    """Classify fingerprints from their orientation fields, as `ops.ridge_orientations` gives them.

    It takes fields of shape (batch, rows, columns, channels), whose sides are multiples of 3 cells.
    The first layer works at a third of the side, and each further one halves it; the last is
    pooled by its mean and its maximum. It gives a `Prediction` with logits alone.

    Args:
        classes: Number of classes.
        widths: Channels at each resolution, from the finest.

    Example:
        >>> network = FieldNet(classes=5, widths=(8, 16))
        >>> fields = jnp.zeros((2, 96, 96, 6))
        >>> prediction, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), fields)
        >>> prediction.logits.shape
        (2, 5)
    """

    classes: int
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, fields: Array, *, training: bool = False) -> Prediction:
        x = blocks_to_channels(as_floats(fields), 3)
        x = nn.relu(ConvNorm(self.widths[0])(x, training=training))
        for width in self.widths[1:]:
            x = nn.relu(ConvNorm(width, stride=2)(x, training=training))
            x = nn.relu(x + ConvNorm(width)(x, training=training))
        pooled = jnp.concatenate([x.mean(axis=(1, 2)), x.max(axis=(1, 2))], axis=-1)
        head = nn.Dense(self.classes, kernel_init=nn.initializers.normal(0.01), name="head")
        return Prediction(head(pooled))
