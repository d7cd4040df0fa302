"""A 3 x 3 x 3 convolution of each channel alone, for volumes of shape (y, z, x, channels)."""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float


def depthwise_conv3d(
    volume: Float[ArrayLike, "y z x c"], kernel: Float[ArrayLike, "3 3 3 c"]
) -> Float[Array, "y z x c"]:
    """out[p, c] = sum_d volume[p + d - 1, c] kernel[d, c], with zeros outside the volume.

    On the CPU, XLA's grouped convolution is a hundred times slower than these shifted slices.
    The gradient is written by hand for speed, so only reverse-mode differentiation works.
    """
    return _convolve(jnp.asarray(volume), jnp.asarray(kernel))


def shifted_sum(planes: Sequence[Array], kernel: Float[Array, "planes 3 3 c"]) -> Array:
    """The convolution within planes of shape (..., z + 2, x + 2, c), summed over the planes."""
    depth, width = planes[0].shape[-3] - 2, planes[0].shape[-2] - 2
    terms = (
        planes[y][..., z : z + depth, x : x + width, :]
        * jax.lax.expand_dims(kernel[y, z, x], range(planes[y].ndim - 1))
        for y, z, x in np.ndindex(len(planes), 3, 3)
    )
    return reduce(jnp.add, terms)


def _padded(volume: Array) -> Array:
    # Without the barrier XLA tests the bounds again in each of the 27 slices.
    return jax.lax.optimization_barrier(jnp.pad(volume, ((1, 1), (1, 1), (1, 1), (0, 0))))


def _valid(padded: Array, kernel: Array) -> Array:
    planes = [padded[y : y + len(padded) - 2].astype(jnp.float32) for y in range(3)]
    return shifted_sum(planes, kernel.astype(jnp.float32)).astype(padded.dtype)


@jax.custom_vjp
def _convolve(volume: Array, kernel: Array) -> Array:
    return _valid(_padded(volume), kernel)


def _forward(volume: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    padded = _padded(volume)
    return _valid(padded, kernel), (padded, kernel)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    padded, kernel = saved
    for_volume = _valid(_padded(gradient), kernel[::-1, ::-1, ::-1])
    return for_volume, _kernel_gradient(padded, gradient).astype(kernel.dtype)


def _kernel_gradient(padded: Array, gradient: Array) -> Array:
    def at_once(padded: Array, gradient: Array) -> Array:
        taps = [
            jnp.sum(
                jax.lax.dynamic_slice(padded, (*offset, 0), gradient.shape).astype(float)
                * gradient,
                (0, 1, 2),
            )
            for offset in np.ndindex(3, 3, 3)
        ]
        return jnp.stack(taps).reshape(3, 3, 3, -1)

    def plane_by_plane(padded: Array, gradient: Array) -> Array:
        """On the CPU each slice is copied, so the slices must fit the cache."""

        def add(y: Array, total: Array) -> Array:
            planes = jax.lax.dynamic_slice_in_dim(padded, y, 3)
            return total + at_once(planes, jax.lax.dynamic_slice_in_dim(gradient, y, 1))

        return jax.lax.fori_loop(0, len(gradient), add, jnp.zeros((3, 3, 3, gradient.shape[-1])))

    return jax.lax.platform_dependent(padded, gradient, cpu=plane_by_plane, default=at_once)


_convolve.defvjp(_forward, _backward)
