"""The orientation field of ridges, for images of shape (rows, columns)."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.ops.filters import difference_of_gaussians, gaussian_blur
from bioml.ops.fusion import materialize


def ridge_orientations(
    image: Float[ArrayLike, "h w"], *, cell: int = 5, sigmas: tuple[float, ...] = (3.0, 8.0)
) -> Float[Array, "y x channels"]:
    """For each cell and each of `sigmas`, c cos 2t and c sin 2t; then contrast and frequency.

    t is the direction of the gradient, clockwise from the right, and c its coherence, from the
    structure tensor under a Gaussian window. Contrast is evened out first, so that ink and pen
    marks do not outweigh faint ridges. Frequency is the log of its ratio to the image's mean.
    """
    band = materialize(difference_of_gaussians(image, inner=0.7, outer=2.5))
    down, right = jnp.gradient(band)
    squares = materialize(
        jnp.stack([right**2 - down**2, 2 * right * down, right**2 + down**2, band**2])
    )
    energy = gaussian_blur(squares[2], sigma=3.0)
    squares /= (energy + 0.01 * energy.mean() + 1e-12)[None]

    def pooled(planes: Array, sigma: float) -> Array:
        y, x = (_windows(size, cell, sigma) for size in band.shape)
        return jnp.einsum("yi,cij,xj->yxc", y, planes, x, precision="highest")

    tensors = [pooled(squares, sigma) for sigma in sigmas]
    contrast = pooled(energy[None], sigmas[0]) / (energy.mean() + 1e-12)
    slopes, heights = tensors[-1][..., 2], tensors[-1][..., 3]
    frequency = (
        jnp.log((slopes + 0.1) / (heights * slopes.mean() / (heights.mean() + 1e-12) + 0.1)) / 2
    )
    return jnp.dstack(
        [
            *(t[..., :2] / (t[..., 2:3] + 0.1) for t in tensors),
            jnp.tanh(jnp.sqrt(contrast)),
            frequency,
        ]
    )


def _windows(size: int, cell: int, sigma: float) -> np.ndarray:
    centres = cell * np.arange(size // cell)[:, None] + (cell - 1) / 2
    bells = np.exp(-0.5 * ((np.arange(size) - centres) / sigma) ** 2)
    return np.asarray(
        np.where(bells > 1e-9, bells, 0) / bells.sum(axis=1, keepdims=True), np.float32
    )
