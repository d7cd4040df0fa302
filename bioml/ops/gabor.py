"""Magnitudes of Gabor wavelets, for images of shape (rows, columns)."""

import math
from functools import lru_cache, partial
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Complex, Float

from bioml.ops.filters import gaussian_taps

Boundary = Literal["symmetric", "wrap"]
_einsum = partial(jnp.einsum, precision="highest")


def gabor_magnitudes(
    image: Float[ArrayLike, "h w"],
    *,
    scales: int = 5,
    orientations: int = 4,
    sigma: float = 1.8 * math.pi,
    k_max: float = math.pi / 2,
    spacing: float = math.sqrt(2),
    stride: int = 1,
    boundary: Boundary = "symmetric",
) -> Float[Array, "scales orientations y x"]:
    """|image * psi| at every `stride`-th pixel, starting from `stride // 2`, for the wavelets

        psi(z) = |k|^2 / sigma^2  exp(-|k|^2 |z|^2 / 2 sigma^2)  (exp(i k.z) - exp(-sigma^2 / 2))

    with |k| = k_max / spacing^scale, at angles of pi orientation / orientations from the x axis.

    The magnitude is that of a Gaussian blur of the image times exp(-i k.z). The blur is separable
    and of low rank, so each wavelet costs a few small matrix products.
    """
    pixels = jnp.asarray(image, jnp.float32)
    angles = np.pi * np.arange(orientations) / orientations
    mean_response = math.exp(-(sigma**2) / 2)
    magnitudes = []
    for k in k_max / spacing ** np.arange(scales):
        (expand_y, reduce_y), (expand_x, reduce_x) = (
            _factors(size, sigma / k, tuple(k * direction), stride, boundary)
            for size, direction in zip(pixels.shape, (np.sin(angles), np.cos(angles)), strict=True)
        )
        rows = _einsum("ocrh,hw->orcw", np.stack([reduce_y.real, reduce_y.imag], 1), pixels)
        product = np.array([[reduce_x.real, -reduce_x.imag], [reduce_x.imag, reduce_x.real]])
        core = _einsum("orcw,pcosw->oprs", rows, product)
        parts = _einsum("opys,xs->opyx", _einsum("yr,oprs->opys", expand_y, core), expand_x)
        if mean_response > 1e-6:  # Below this, float32 cannot hold it.
            parts -= mean_response * _demodulated_blur(pixels, sigma, k, angles, stride, boundary)
        magnitudes.append(2 * math.pi * jnp.sqrt(parts[:, 0] ** 2 + parts[:, 1] ** 2 + 1e-30))
    return jnp.stack(magnitudes)


@lru_cache(maxsize=64)
def _factors(
    size: int, width: float, frequencies: tuple[float, ...], stride: int, boundary: Boundary
) -> tuple[Float[np.ndarray, "out rank"], Complex[np.ndarray, "frequencies rank size"]]:
    """Matrices whose product extends one axis, demodulates it, blurs it and subsamples it."""
    taps = gaussian_taps(width, truncate=5)
    radius = len(taps) // 2
    blur = np.stack([np.pad(taps, (n, size - 1 - n)) for n in range(stride // 2, size, stride)])
    left, strengths, right = np.linalg.svd(blur, full_matrices=False)
    kept = strengths > 2e-5 * strengths[0]
    extend = np.eye(size)[np.pad(np.arange(size), radius, mode=boundary)]
    carriers = np.exp(-1j * np.outer(frequencies, np.arange(-radius, size + radius)))
    reduce = (right[kept] * carriers[:, None]) @ extend
    return (left * strengths)[:, kept].astype(np.float32), reduce.astype(np.complex64)


def _demodulated_blur(
    image: Array, sigma: float, k: float, angles: np.ndarray, stride: int, boundary: Boundary
) -> Float[Array, "orientations 2 y x"]:
    """The response to the envelope alone, in the phase that the demodulated responses have."""
    blur_y, blur_x = (
        expand @ reduce[0].real
        for expand, reduce in (
            _factors(n, sigma / k, (0.0,), stride, boundary) for n in image.shape
        )
    )
    y, x = np.mgrid[stride // 2 : image.shape[0] : stride, stride // 2 : image.shape[1] : stride]
    phase = k * (np.multiply.outer(np.sin(angles), y) + np.multiply.outer(np.cos(angles), x))
    blurred = _einsum("yh,hw,xw->yx", blur_y, image, blur_x)
    return blurred[None, None] * np.stack([np.cos(phase), -np.sin(phase)], 1).astype(np.float32)
