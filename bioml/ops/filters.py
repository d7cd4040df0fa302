"""Linear filters on images of shape (rows, columns). Edges are mirrored."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Shaped

from bioml.ops.fusion import materialize
from bioml.ops.inputs import (
    as_image,
    as_real,
    check_not_negative,
    check_sides,
    check_static,
)

_TRUNCATE = 4.0  # standard deviations that a kernel reaches, as in SciPy


def gaussian_blur(image: Shaped[ArrayLike, "*shape"], *, sigma: float) -> Float[Array, "*shape"]:
    """Smooth a line, an image or a volume, as `scipy.ndimage.gaussian_filter` does.

    Args:
        image: In any range. Every axis is blurred, so use `jax.vmap` for a batch or for colour.
        sigma: Standard deviation of the Gaussian, in pixels. 0 changes nothing.

    Example:
        >>> round(float(gaussian_blur(jnp.array([0, 0, 1, 0, 0]), sigma=1.0)[2]), 2)
        0.4
    """
    blurred = as_real(image, "image")
    check_sides(blurred, "image", 1)
    check_static(sigma=sigma)
    check_not_negative(sigma=sigma)
    radius = gaussian_radius(sigma)
    if radius == 0:
        return blurred
    taps = gaussian_taps(sigma).tolist()
    for axis, size in enumerate(blurred.shape):
        margins = [(0, 0)] * blurred.ndim
        margins[axis] = (radius, radius)
        padded = materialize(jnp.pad(blurred, margins, mode="symmetric"))
        # Shifted slices fuse into one loop, which beats XLA's convolution on the CPU.
        slices = (
            tap * jax.lax.slice_in_dim(padded, n, n + size, axis=axis) for n, tap in enumerate(taps)
        )
        blurred = sum(slices, start=jnp.zeros(()))
    return blurred


def difference_of_gaussians(
    image: Shaped[ArrayLike, "h w"], *, inner: float = 1.0, outer: float = 2.0
) -> Float[Array, "h w"]:
    """Band-pass filter that removes shading and sensor noise but keeps the creases.

    Args:
        image: One grey image, in any range. Use `jax.vmap` for a batch.
        inner: Sigma of the finer blur, in pixels. 0 keeps all fine detail.
        outer: Sigma of the coarser blur, in pixels.

    Example:
        >>> jax.jit(difference_of_gaussians)(jnp.ones((8, 8))).shape
        (8, 8)
    """
    pixels = as_image(image)
    check_static(inner=inner, outer=outer)
    check_not_negative(inner=inner, outer=outer)
    return gaussian_blur(pixels, sigma=inner) - gaussian_blur(pixels, sigma=outer)


def gaussian_radius(sigma: float) -> int:
    return int(_TRUNCATE * sigma + 0.5)


def gaussian_taps(sigma: float) -> np.ndarray:
    """A Gaussian's weights at the whole offsets within its radius. They sum to 1."""
    radius = gaussian_radius(sigma)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / float(sigma)) ** 2)
    return bell / bell.sum()
