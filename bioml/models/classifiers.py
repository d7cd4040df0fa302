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


class RidgeStem(nn.Module):
    """Up to five convolutions with batch norm, no pooling, and strides of 8, 2, 2, 1 and 2.

    The first kernel is 8 x 8, about one ridge at 500 dpi; the others are 3 x 3.
    """

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, images: Array, *, training: bool) -> list[Array]:
        kernel = self.param("layer1", nn.initializers.lecun_normal(), (64, self.widths[0]))

        # A kernel as large as its stride is one product. Image by image, it stays in the cache.
        @jax.checkpoint
        def first_layer(image: Array) -> Array:
            return as_floats(blocks_to_channels(image[None], 8)[0]) @ kernel

        x = jax.lax.platform_dependent(
            images, cpu=partial(jax.lax.map, first_layer), default=jax.vmap(first_layer)
        )
        maps = [nn.relu(BatchNorm(name="norm1")(x, training=training))]
        for n, (width, stride) in enumerate(zip(self.widths[1:], (2, 2, 1, 2), strict=False), 2):
            maps.append(
                nn.relu(ConvNorm(width, stride, name=f"layer{n}")(maps[-1], training=training))
            )
        return maps


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x: Array, *, training: bool) -> Array:
        inner = nn.relu(ConvNorm(x.shape[-1])(x, training=training))
        return nn.relu(x + ConvNorm(x.shape[-1])(inner, training=training))


class ResidualNet(nn.Module):
    """The stem's first three layers, then a residual block at each further halving."""

    classes: int
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, images: Array, *, training: bool = False) -> Prediction:
        x = RidgeStem(self.widths[:3], name="stem")(images, training=training)[-1]
        for width in self.widths[3:]:
            x = nn.relu(ConvNorm(width, stride=2)(x, training=training))
            x = Residual()(x, training=training)
        return Prediction(nn.Dense(self.classes, name="head")(x.mean(axis=(1, 2))))


class FieldNet(nn.Module):
    """For orientation fields: a third of the side, halved for each further width, then pooled."""

    classes: int
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, fields: Array, *, training: bool = False) -> Prediction:
        x = nn.relu(
            ConvNorm(self.widths[0])(blocks_to_channels(as_floats(fields), 3), training=training)
        )
        for width in self.widths[1:]:
            x = nn.relu(ConvNorm(width, stride=2)(x, training=training))
            x = nn.relu(x + ConvNorm(width)(x, training=training))
        pooled = jnp.concatenate([x.mean(axis=(1, 2)), x.max(axis=(1, 2))], axis=-1)
        return Prediction(
            nn.Dense(self.classes, kernel_init=nn.initializers.normal(0.01), name="head")(pooled)
        )
