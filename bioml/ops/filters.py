"""Linear filters on images of shape (rows, columns). Edges are mirrored."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.ops.fusion import materialize


def gaussian_blur(image: Float[ArrayLike, "*shape"], *, sigma: float) -> Float[Array, "*shape"]:
    """Blur along every axis, as `scipy.ndimage.gaussian_filter` does."""
    radius = int(4 * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    taps = (bell / bell.sum()).tolist()
    blurred = jnp.asarray(image, jnp.float32)
    for axis, size in enumerate(blurred.shape):
        margins = [(radius * (n == axis),) * 2 for n in range(blurred.ndim)]
        padded = materialize(jnp.pad(blurred, margins, mode="symmetric"))
        # Shifted slices fuse into one loop, which beats XLA's convolution on the CPU.
        slices = (
            tap * jax.lax.slice_in_dim(padded, n, n + size, axis=axis) for n, tap in enumerate(taps)
        )
        blurred = sum(slices, start=jnp.zeros(()))
    return blurred


def difference_of_gaussians(
    image: Float[ArrayLike, "h w"], *, inner: float = 1.0, outer: float = 2.0
) -> Float[Array, "h w"]:
    """Band-pass that removes shading and sensor noise but keeps the creases."""
    return gaussian_blur(image, sigma=inner) - gaussian_blur(image, sigma=outer)
