"""Orientation codes of dark lines, for images of shape (rows, columns)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, UInt8

from bioml.ops.filters import gaussian_blur

CODE_BITS = 4
VALID = 1 << CODE_BITS
_ORIENTATIONS = 6
_FAINTEST = 2e-4  # Far below one grey level in 255: only clipped or painted areas are this flat.


def line_responses(
    image: Float[ArrayLike, "h w"],
    *,
    across: float,
    along: float,
    orientations: int = _ORIENTATIONS,
) -> Float[Array, "orientations h w"]:
    """Second derivatives across elongated Gaussians, of zero mean and unit norm.

    They are positive on dark lines. The first answers to vertical ones. Edges are mirrored.
    """
    pixels = jnp.asarray(image, jnp.float32)
    radius = int(np.ceil(3.2 * max(across, along)))
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    angles = np.pi * np.arange(orientations)[:, None, None] / orientations
    u = (x * np.cos(angles) + y * np.sin(angles)) / across
    v = (y * np.cos(angles) - x * np.sin(angles)) / along
    envelope = np.exp(-(u**2 + v**2) / 2)
    balance = np.sum(envelope * u**2, (1, 2), keepdims=True) / envelope.sum((1, 2), keepdims=True)
    kernels = envelope * (u**2 - balance)
    kernels /= np.linalg.norm(kernels, axis=(1, 2), keepdims=True)
    padded = jnp.pad(pixels - pixels.mean(), radius, mode="symmetric")
    spectra = np.fft.rfft2(kernels, padded.shape).astype(np.complex64)
    responses = jnp.fft.irfft2(jnp.fft.rfft2(padded)[None] * spectra, padded.shape)
    return responses[:, 2 * radius :, 2 * radius :]


def orientation_code(
    image: Float[ArrayLike, "h w"], *, across: float = 1.7, along: float = 5.0, cell: int = 4
) -> UInt8[Array, "y x"]:
    """Four bits for each cell, telling how its lines run, and a fifth, `VALID`, if it has any.

    Orientations compete through a softmax at each pixel, which makes faint and deep lines count
    alike. The bits are the signs of cos 2t, sin 2t, cos 4t and sin 4t under that distribution,
    pooled over the cell, less half of the surroundings'. The image's gain has no effect.
    """
    moments, textured = _line_moments(image, across, along, 1.5)
    centres = slice(cell // 2, None, cell)
    pooled = jax.vmap(lambda m: gaussian_blur(m, sigma=0.42 * cell)[centres, centres])(moments)
    signs = pooled > 0.5 * jax.vmap(lambda m: gaussian_blur(m, sigma=2.0))(pooled)
    bits = jnp.sum(signs * (1 << jnp.arange(CODE_BITS))[:, None, None], axis=0)
    return jnp.where(textured[centres, centres], bits | VALID, 0).astype(jnp.uint8)


def line_descriptors(
    image: Float[ArrayLike, "h w"],
    mask: Bool[ArrayLike, "h w"],
    *,
    across: float = 1.2,
    along: float = 4.5,
) -> Float[Array, "4 y x"]:
    """At every second pixel, the four values whose signs `orientation_code` would keep.

    Their local mean is 0 and their local norm about 1, so that products of two compare faint and
    deep lines alike. They are 0 outside the mask and where the image is flat.
    """
    moments, textured = _line_moments(image, across, along, 2.0)
    valid = textured & jnp.asarray(mask)
    pooled = jax.vmap(lambda m: gaussian_blur(m * valid, sigma=1.4)[::2, ::2])(moments)
    pooled -= jax.vmap(lambda m: gaussian_blur(m, sigma=4.0))(pooled)
    pooled *= valid[None, ::2, ::2]
    energy = gaussian_blur(jnp.sum(pooled**2, axis=0), sigma=3.0)
    return pooled * jax.lax.rsqrt(energy + 0.1 * energy.mean() + 1e-12)[None]


def _line_moments(
    image: ArrayLike, across: float, along: float, sharpness: float
) -> tuple[Float[Array, "4 h w"], Bool[Array, "h w"]]:
    """The means of cos 2t, sin 2t, cos 4t and sin 4t, and where there is texture to judge by."""
    pixels = jnp.asarray(image, jnp.float32)
    responses = line_responses(
        jnp.log(pixels + 0.02 * pixels.mean() + 1e-12), across=across, along=along
    )
    spread = responses.std(axis=0)
    shares = jax.nn.softmax(sharpness * responses / (spread[None] + 1e-12), axis=0)
    angles = np.pi * np.arange(_ORIENTATIONS) / _ORIENTATIONS
    harmonics = np.array([wave(n * angles) for n in (2, 4) for wave in (np.cos, np.sin)])
    return jnp.einsum("co,oyx->cyx", harmonics, shares, precision="highest"), spread > _FAINTEST
