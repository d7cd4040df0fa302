"""Layers that several networks share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from bioml.ops.fusion import materialize

NORM_EPSILON = 1e-5  # added to the variance, as in Flax's batch norm
_UPDATE_RATE = 0.1  # of the running statistics, in each step


class BatchNorm(nn.Module):
    """Batch norm as one multiply-add, so that its gradient keeps no centred copy of the input."""

    @nn.compact
    def __call__(self, x: Array, *, training: bool) -> Array:
        shape = x.shape[-1:]
        axes = tuple(range(x.ndim - 1))
        wide = x.astype(jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, variance = running_mean.value, running_variance.value
        if training:
            mean = wide.mean(axes)
            variance = jnp.maximum(jnp.mean(wide * wide, axes) - mean**2, 0)
            running_mean.value += _UPDATE_RATE * (mean - running_mean.value)
            running_variance.value += _UPDATE_RATE * (variance - running_variance.value)
        gain = self.param("scale", nn.initializers.ones, shape)
        scale = gain * jax.lax.rsqrt(variance + NORM_EPSILON)
        shift = self.param("bias", nn.initializers.zeros, shape) - mean * scale
        return (wide * jnp.expand_dims(scale, axes) + jnp.expand_dims(shift, axes)).astype(x.dtype)


class ConvNorm(nn.Module):
    """A convolution and batch norm, on images of shape (batch, rows, columns, channels)."""

    features: int
    stride: int = 1
    side: int = 3

    @nn.compact
    def __call__(self, x: Array, *, training: bool) -> Array:
        convolve = nn.Conv(
            self.features,
            (self.side, self.side),
            self.stride,
            self.side // 2,
            use_bias=False,
            kernel_init=nn.initializers.he_normal(),
            name="conv",
        )
        return BatchNorm(name="norm")(convolve(x), training=training)


def blocks_to_channels(images: Array, side: int) -> Array:
    """Space to depth: each block of `side` x `side` pixels becomes the channels of one."""
    count, height, width, _ = images.shape
    rows = images.reshape(count * height // side, side, width // side, -1)
    return materialize(rows.swapaxes(1, 2)).reshape(count, height // side, width // side, -1)


def as_floats(inputs: Array) -> Array:
    """Eight-bit pixels come to lie within -2.5 and 2.5; floats keep their values."""
    return inputs / 51.0 - 2.5 if inputs.dtype == jnp.uint8 else inputs.astype(jnp.float32)
