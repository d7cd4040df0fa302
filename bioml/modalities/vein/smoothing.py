"""Gaussian blurs of a ROI's planes, with a sigma for each axis. Beyond the planes lies 0."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import ndimage

TINY = 1e-9


def blur(planes: Array, down: float, across: float, mode: str = "constant") -> Array:
    """As a product of matrices, which is the quickest way for wide Gaussians."""
    rows, columns = (
        ndimage.gaussian_filter(np.eye(size, dtype=np.float32), (sigma, 0), mode=mode)
        for size, sigma in zip(planes.shape[-2:], (down, across), strict=True)
    )
    return jnp.einsum("ay,...yx,bx->...ab", rows, planes, columns, precision="highest")


def local_mean(values: Array, weights: Array, down: float, across: float) -> Array:
    return blur(values * weights, down, across) / (blur(weights, down, across) + TINY)
