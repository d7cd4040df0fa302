"""A 3 x 3 x 3 convolution of each channel alone, for volumes of shape (y, z, x, channels)."""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.ops.fusion import materialize

_STRIP_VALUES = 2**15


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
    return materialize(jnp.pad(volume, ((1, 1), (1, 1), (1, 1), (0, 0))))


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
    gradient = _padded(gradient)
    for_kernel = jax.lax.platform_dependent(padded, gradient, cpu=_taps_by_strips, default=_taps)
    return _valid(gradient, kernel[::-1, ::-1, ::-1]), for_kernel.astype(kernel.dtype)


def _taps(volume: Array, gradient: Array) -> Array:
    """The kernel's gradient, from padded arrays.

    The volume shifts along x and the gradient along y and z, which makes 12 slices serve 27 taps.
    """
    y, z, x = (size - 2 for size in volume.shape[:3])
    left = [volume[1:-1, 1:-1, c : c + x].astype(float) for c in range(3)]
    right = [
        gradient[a : a + y, b : b + z, 1:-1].astype(float) for a in (2, 1, 0) for b in (2, 1, 0)
    ]
    return jnp.stack([jnp.sum(u * v, (0, 1, 2)) for v in right for u in left]).reshape(3, 3, 3, -1)


def _taps_by_strips(volume: Array, gradient: Array) -> Array:
    """On the CPU each slice is copied, so the slices must fit the cache."""
    length, depth, width, channels = volume.shape
    fitting = range(1, max(_STRIP_VALUES // (width * channels), 1) + 1)
    rows = max(n for n in fitting if (depth - 2) % n == 0)
    strips = (depth - 2) // rows

    def add(n: Array, total: Array) -> Array:
        corner, shape = (n // strips, n % strips * rows, 0, 0), (3, rows + 2, width, channels)
        return total + _taps(*(jax.lax.dynamic_slice(a, corner, shape) for a in (volume, gradient)))

    return jax.lax.fori_loop(0, (length - 2) * strips, add, jnp.zeros((3, 3, 3, channels)))


_convolve.defvjp(_forward, _backward)
