"""Convolutional classifiers, for images of shape (batch, rows, columns, channels)."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from bioml.models.layers import ConvNorm, blocks_to_channels


class Verdict(NamedTuple):
    """Logits; and from a capsule network, its class capsules and what was coupled to them."""

    logits: Array
    capsules: Array | None = None
    couplings: Array | None = None


class RidgeStem(nn.Module):
    """Five convolutions with batch norm and no pooling: to 1/4 of the side, then halving it."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array, *, training: bool) -> list[Array]:
        maps = []
        for n, width in enumerate(self.widths):
            layer = ConvNorm(width, 3 if n else 8, 2 if n else 4, name=f"layer{n + 1}")
            maps.append(x := nn.relu(layer(x, training=training)))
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
    def __call__(self, images: Array, *, training: bool = False) -> Verdict:
        x = RidgeStem(self.widths[:3], name="stem")(images, training=training)[-1]
        for width in self.widths[3:]:
            x = nn.relu(ConvNorm(width, stride=2)(x, training=training))
            x = Residual()(x, training=training)
        return Verdict(nn.Dense(self.classes, name="head")(x.mean(axis=(1, 2))))


class FieldNet(nn.Module):
    """For orientation fields: it halves the side once for each width, and pools what is left."""

    classes: int
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, fields: Array, *, training: bool = False) -> Verdict:
        x = nn.relu(ConvNorm(self.widths[0])(blocks_to_channels(fields, 2), training=training))
        for width in self.widths[1:]:
            x = nn.relu(ConvNorm(width, stride=2)(x, training=training))
            x = nn.relu(x + ConvNorm(width)(x, training=training))
        pooled = jnp.concatenate([x.mean(axis=(1, 2)), x.max(axis=(1, 2))], axis=-1)
        return Verdict(
            nn.Dense(self.classes, kernel_init=nn.initializers.normal(0.01), name="head")(pooled)
        )
