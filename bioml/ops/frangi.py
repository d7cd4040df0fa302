"""Frangi's vesselness, for volumes of three axes. Edges are mirrored."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.ops.filters import gaussian_blur


def frangi(
    volume: Float[ArrayLike, "y z x"],
    *,
    sigmas: Sequence[float],
    contrast: float,
    alpha: float = 0.5,
    beta: float = 0.5,
) -> Float[Array, "y z x"]:
    """The largest response over the scales to bright tubes, from 0 to 1.

    With |l1| <= |l2| <= |l3| the eigenvalues of the Hessian times sigma^2, and l2, l3 < 0, it is
    (1 - exp(-(l2 / l3)^2 / 2 alpha^2)) exp(-l1^2 / (l2 l3) / 2 beta^2)
    (1 - exp(-|l|^2 / 2 contrast^2)).
    """
    best = jnp.zeros(jnp.shape(volume))
    for sigma in sigmas:
        slopes = jnp.gradient(sigma**2 * gaussian_blur(volume, sigma=sigma))
        hessian = [
            jnp.asarray(jnp.gradient(slopes[i], axis=j))
            for i, j in ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
        ]
        # For a bright tube the two lowest are the two largest in size.
        l3, l2, l1 = _eigenvalues(*hessian)
        tube = (l2 < 0) & (jnp.abs(l1) <= -l2)
        l2, l3 = jnp.where(tube, l2, -1), jnp.where(tube, l3, -1)
        response = (
            (1 - jnp.exp(-((l2 / l3) ** 2) / (2 * alpha**2)))
            * jnp.exp(-(l1 / l2) * (l1 / l3) / (2 * beta**2))
            * (1 - jnp.exp(-(l1**2 + l2**2 + l3**2) / (2 * contrast**2)))
        )
        best = jnp.maximum(best, jnp.where(tube, response, 0))
    return best


def _eigenvalues(
    a: Array, b: Array, c: Array, ab: Array, ac: Array, bc: Array
) -> tuple[Array, Array, Array]:
    """Of symmetric 3 x 3 matrices, ascending, by the trigonometric solution of the cubic."""
    mean = (a + b + c) / 3
    a, b, c = a - mean, b - mean, c - mean
    size = jnp.sqrt((a**2 + b**2 + c**2 + 2 * (ab**2 + ac**2 + bc**2)) / 6 + 1e-24)
    determinant = a * b * c + 2 * ab * ac * bc - a * bc**2 - b * ac**2 - c * ab**2
    angle = jnp.arccos(jnp.clip(determinant / (2 * size**3), -1, 1)) / 3
    high, low = (2 * size * jnp.cos(angle + turn) for turn in (0, 2 * jnp.pi / 3))
    return mean + low, mean - low - high, mean + high
