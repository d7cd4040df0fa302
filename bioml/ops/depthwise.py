"""A 3 x 3 x 3 convolution of each channel alone, for volumes of shape (y, z, x, channels)."""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Shaped

from bioml.ops.fusion import materialize
from bioml.ops.inputs import (
    as_array,
    check_shape,
    check_sides,
    float_type,
)

_STRIP_VALUES = 2**15  # in a strip that fits the CPU's cache
_MOST_ROWS = 10  # in a strip; each is written out in the compiled loop


def depthwise_conv3d(
    volume: Shaped[ArrayLike, "y z x c"], kernel: Shaped[ArrayLike, "3 3 3 c"]
) -> Float[Array, "y z x c"]:
    """Convolve each channel of a volume with its own kernel, as a light 3D network does.

    out[p, c] = sum_d volume[p + d - 1, c] kernel[d, c], with zeros outside the volume.

    On the CPU, XLA's grouped convolution is a hundred times slower than these shifted slices.
    The gradient is written by hand for speed, so only reverse-mode differentiation works.

    Args:
        volume: One volume with its channels last. If it is of a float type, so is the result.
        kernel: 3 x 3 x 3 weights for each channel.

    Example:
        >>> ones = jnp.ones((3, 3, 3, 1))
        >>> float(jax.jit(depthwise_conv3d)(ones, ones).max())
        27.0
    """
    volume = as_array(volume, "volume", "y, z, x, channels", float_type(volume))
    kernel = as_array(kernel, "kernel", "3, 3, 3, channels", float_type(kernel))
    check_sides(volume, "volume", 1)
    check_shape(kernel, "kernel", (3, 3, 3, volume.shape[-1]))
    return _convolve(volume, kernel)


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
    """On the CPU, in strips that fit the cache. Rows are added in the loop that multiplies them."""
    y, z, x, channels = np.subtract(volume.shape, (2, 2, 2, 0)).tolist()
    rows = max(
        n
        for n in range(1, _MOST_ROWS + 1)
        if z % n == 0 and (n == 1 or n * x * channels <= _STRIP_VALUES)
    )

    def add(n: Array, totals: list[Array]) -> list[Array]:
        plane = n % y
        top = n // y * rows
        shifted = [
            jax.lax.dynamic_slice(volume, (plane + 1, top + 1, c, 0), (1, rows, x, channels))
            for c in range(3)
        ]
        planes = jax.lax.dynamic_slice(gradient, (plane, top, 1, 0), (3, rows + 2, x, channels))
        left = materialize(jnp.concatenate(shifted).astype(float)).reshape(1, 3, rows, -1)
        right = materialize(planes.astype(float)).reshape(3, 1, rows + 2, -1)
        return [
            total + reduce(jnp.add, (left[:, :, r] * right[:, :, r + b] for r in range(rows)))
            for total, b in zip(totals, (2, 1, 0), strict=True)
        ]

    totals = jax.lax.fori_loop(0, y * z // rows, add, [jnp.zeros((3, 3, x * channels))] * 3)
    return jnp.stack(totals, axis=1)[::-1].reshape(3, 3, 3, x, channels).sum(axis=3)


_convolve.defvjp(_forward, _backward)
