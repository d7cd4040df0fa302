"""Magnitudes of Gabor wavelets, for images of shape (rows, columns). Edges wrap around."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Complex, Float, Shaped

from bioml.ops.fusion import materialize
from bioml.ops.inputs import (
    as_image,
    check_count,
    check_positive,
    check_static,
)

_REACH = 4.0  # standard deviations of a wavelet's spectrum that are kept
_matmul = partial(jnp.matmul, precision="highest")


def gabor_magnitudes(
    image: Shaped[ArrayLike, "h w"],
    *,
    scales: int = 5,
    orientations: int = 4,
    sigma: float = 1.8 * math.pi,
    k_max: float = math.pi / 2,
    spacing: float = math.sqrt(2),
    stride: int = 1,
) -> Float[Array, "scales orientations y x"]:
    """Describe texture by its strength at several scales and orientations, whatever its phase.

    The result is |image * psi| for the wavelets

        psi(z) = |k|^2 / sigma^2  exp(-|k|^2 |z|^2 / 2 sigma^2)  (exp(i k.z) - exp(-sigma^2 / 2))

    with |k| = k_max / spacing^scale, at angles of pi orientation / orientations from the x axis.
    The image's mean is removed first.

    A wavelet passes a small window of the spectrum, and moving that window to the origin changes
    only the phase. So the inverse transform is two small real matrix products, shared by a scale's
    orientations. What lies outside the window costs about 1e-4 of the largest magnitude.

    Args:
        image: One grey image, in any range. Use `jax.vmap` for a batch.
        scales: Number of frequencies.
        orientations: Number of directions, spread over half a turn.
        sigma: Width of the envelope, in radians of the wave.
        k_max: The highest frequency, in radians per pixel.
        spacing: Ratio of each frequency to the next.
        stride: Every `stride`-th pixel is kept, starting from `stride // 2`.

    Example:
        >>> bank = jax.jit(partial(gabor_magnitudes, scales=1, orientations=2, stride=4))
        >>> bank(jnp.eye(16)).shape
        (1, 2, 4, 4)
    """
    check_count(1, scales=scales, orientations=orientations, stride=stride)
    check_static(sigma=sigma, k_max=k_max, spacing=spacing)
    check_positive(sigma=sigma, k_max=k_max, spacing=spacing)
    pixels = as_image(image, smallest=stride // 2 + 1)
    # A wavelet ignores the mean, whose rounding error would leak into every window.
    spectrum = jnp.fft.fft2(pixels - pixels.mean())
    angles = np.pi * np.arange(orientations) / orientations
    directions = np.stack([np.sin(angles), np.cos(angles)], axis=1)
    magnitudes = []
    for k in k_max / spacing ** np.arange(scales):
        windows = jnp.stack([_window(spectrum, k * towards, sigma) for towards in directions], 1)
        for axis in (0, 2):
            # The barrier keeps XLA from recomputing the windows for each of their readers.
            windows = _to_cosines_and_sines(materialize(windows), axis)
        height, _, width = windows.shape
        down = _cosines_and_sines(height, pixels.shape[0], stride)
        along = _cosines_and_sines(width, pixels.shape[1], stride)
        rows = _matmul(jnp.stack([windows.real, windows.imag], 1).reshape(-1, width), along)
        parts = _matmul(down.T, rows.reshape(height, -1)).reshape(
            -1, 2, orientations, along.shape[1]
        )
        real, imaginary = parts.transpose(1, 2, 0, 3)
        magnitudes.append(jnp.sqrt(real**2 + imaginary**2 + 1e-30))
    return jnp.stack(magnitudes)


def _window(
    spectrum: Complex[Array, "h w"], k: Float[np.ndarray, "2"], sigma: float
) -> Complex[Array, "y x"]:
    """The spectrum times the wavelet's, over an odd number of bins centred on k."""
    spread = np.hypot(*k) / sigma
    # A wide wavelet has a second lobe, at the origin, that cancels its mean.
    reach = sigma + math.sqrt(_REACH**2 - sigma**2) if sigma < _REACH else _REACH
    frequencies = []
    for axis, size in enumerate(spectrum.shape):
        half = math.ceil(reach * spread * size / (2 * np.pi))
        frequencies.append(round(k[axis] * size / (2 * np.pi)) + np.arange(-half, half + 1))
    scale = spectrum.size
    y, x = np.ix_(
        *(2 * np.pi * n / size for n, size in zip(frequencies, spectrum.shape, strict=True))
    )
    lobe = np.exp(-((y - k[0]) ** 2 + (x - k[1]) ** 2) / (2 * spread**2))
    lobe -= np.exp(-(sigma**2) / 2 - (y**2 + x**2) / (2 * spread**2))
    for axis, bins in enumerate(frequencies):
        spectrum = _take_cyclic(spectrum, bins, axis)
    return spectrum * (2 * np.pi * lobe / scale).astype(np.float32)


def _take_cyclic(array: Array, consecutive: np.ndarray, axis: int) -> Array:
    """As slices, which are far faster than a gather."""
    places = consecutive % array.shape[axis]
    runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
    slices = [jax.lax.slice_in_dim(array, run[0], run[-1] + 1, axis=axis) for run in runs]
    return jnp.concatenate(slices, axis)


def _to_cosines_and_sines(coefficients: Array, axis: int) -> Array:
    """From weights of exp(i m t), m = -M..M, to weights of cos(m t), m = 0..M, then of sin(m t)."""
    by_frequency = jnp.moveaxis(coefficients, axis, 0)
    middle = len(by_frequency) // 2
    up, down = by_frequency[middle:], by_frequency[middle::-1]
    return jnp.moveaxis(jnp.concatenate([up + down, 1j * (up - down)[1:]]), 0, axis)


def _cosines_and_sines(count: int, size: int, stride: int) -> Float[np.ndarray, "count places"]:
    phases = 2 * np.pi * np.outer(range(count // 2 + 1), range(stride // 2, size, stride)) / size
    waves = np.concatenate([np.cos(phases), np.sin(phases[1:])]).astype(np.float32)
    waves[0] /= 2  # Its weight counts m = 0 twice.
    return waves
