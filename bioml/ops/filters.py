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
    for axis in range(blurred.ndim):
        blurred = correlate_along(blurred, gaussian_taps(sigma), axis)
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


def gaussian_derivative_taps(sigma: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights that take the 0th, 1st and 2nd derivative at that scale."""
    radius = gaussian_radius(sigma)
    offsets = np.arange(-radius, radius + 1)
    bell = gaussian_taps(sigma)
    return bell, bell * offsets / sigma**2, bell * (offsets**2 - bell @ offsets**2) / sigma**4


def correlate_along(array: Array, taps: np.ndarray, axis: int) -> Array:
    """With an odd number of taps."""
    size = array.shape[axis]
    margins = [(0, 0)] * array.ndim
    margins[axis] = (len(taps) // 2,) * 2
    padded = materialize(jnp.pad(array, margins, mode="symmetric"))
    # Shifted slices fuse into one loop, which beats XLA's convolution on the CPU.
    slices = (
        tap * jax.lax.slice_in_dim(padded, n, n + size, axis=axis)
        for n, tap in enumerate(taps.tolist())
    )
    return sum(slices, start=jnp.zeros(()))


def turned_axes(radius: int, orientations: int) -> tuple[np.ndarray, np.ndarray]:
    """A square kernel's distances across and along a line, for each direction from upright on."""
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    angles = np.pi * np.arange(orientations)[:, None, None] / orientations
    return x * np.cos(angles) + y * np.sin(angles), y * np.cos(angles) - x * np.sin(angles)


def correlate_bank(
    pixels: Float[Array, "h w"], kernels: Float[np.ndarray, "n k k"]
) -> Float[Array, "n h w"]:
    """By FFT, for kernels of an odd side and zero mean that half a turn leaves as they are."""
    radius = kernels.shape[1] // 2
    padded = jnp.pad(pixels - pixels.mean(), radius, mode="symmetric")
    spectra = np.fft.rfft2(kernels, padded.shape).astype(np.complex64)
    responses = jnp.fft.irfft2(jnp.fft.rfft2(padded)[None] * spectra, padded.shape)
    return responses[:, 2 * radius :, 2 * radius :]
