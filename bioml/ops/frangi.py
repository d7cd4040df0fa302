"""Frangi's vesselness, for volumes of three axes. Edges are mirrored."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Shaped

from bioml.ops.filters import gaussian_blur
from bioml.ops.inputs import (
    Scalar,
    as_array,
    check_positive,
    check_scales,
    check_sides,
)

_FLATTEST = 1e-12  # Eigenvalues smaller than this count as 0, which keeps gradients finite.
_BELOW_ONE = 1 - 1e-7  # The gradient of arccos is infinite at 1.


def frangi(
    volume: Shaped[ArrayLike, "y z x"],
    *,
    sigmas: Sequence[float],
    contrast: Scalar,
    alpha: Scalar = 0.5,
    beta: Scalar = 0.5,
) -> Float[Array, "y z x"]:
    """Find bright tubes in a volume: the largest response over the scales, from 0 to 1.

    With |l1| <= |l2| <= |l3| the eigenvalues of the Hessian times sigma^2, and l2, l3 < 0, it is
    (1 - exp(-(l2 / l3)^2 / 2 alpha^2)) exp(-l1^2 / (l2 l3) / 2 beta^2)
    (1 - exp(-|l|^2 / 2 contrast^2)).

    Args:
        volume: One grey volume, in any range. Use `jax.vmap` for a batch.
        sigmas: The scales, in voxels: about the radii of the tubes.
        contrast: Structures fainter than this fade out. In the volume's units. May be traced.
        alpha: The larger, the more strictly plates are rejected. May be traced.
        beta: The smaller, the more strictly blobs are rejected. May be traced.

    Example:
        >>> tube = jnp.zeros((7, 7, 7)).at[:, 3, 3].set(100)
        >>> import jax
        >>> find = jax.jit(lambda volume: frangi(volume, sigmas=[1.0], contrast=1.0))
        >>> round(float(find(tube)[3, 3, 3]), 2)
        0.86
    """
    volume = as_array(volume, "volume", "y, z, x")
    check_sides(volume, "volume", 2)
    check_scales(sigmas)
    check_positive(contrast=contrast, alpha=alpha, beta=beta)
    best = jnp.zeros_like(volume)
    for sigma in sigmas:
        slopes = jnp.gradient(sigma**2 * gaussian_blur(volume, sigma=sigma))
        hessian = [
            jnp.asarray(jnp.gradient(slopes[i], axis=j))
            for i, j in ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
        ]
        # For a bright tube the two lowest are the two largest in size.
        l3, l2, l1 = _eigenvalues(*hessian)
        tube = (l2 < -_FLATTEST) & (jnp.abs(l1) <= -l2)
        l2 = jnp.where(tube, l2, -1)
        l3 = jnp.where(tube, l3, -1)
        not_plate = 1 - jnp.exp(-((l2 / l3) ** 2) / (2 * alpha**2))
        not_blob = jnp.exp(-(l1 / l2) * (l1 / l3) / (2 * beta**2))
        not_faint = 1 - jnp.exp(-(l1**2 + l2**2 + l3**2) / (2 * contrast**2))
        response = not_plate * not_blob * not_faint
        best = jnp.maximum(best, jnp.where(tube, response, 0))
    return best


def _eigenvalues(
    a: Array, b: Array, c: Array, ab: Array, ac: Array, bc: Array
) -> tuple[Array, Array, Array]:
    """Of symmetric 3 x 3 matrices, ascending, by the trigonometric solution of the cubic."""
    mean = (a + b + c) / 3
    a, b, c = a - mean, b - mean, c - mean
    size = jnp.sqrt((a**2 + b**2 + c**2 + 2 * (ab**2 + ac**2 + bc**2)) / 6 + _FLATTEST**2)
    # Scaled first: the cube of the size would leave float32's range.
    inverse = 1 / size
    a, b, c, ab, ac, bc = (entry * inverse for entry in (a, b, c, ab, ac, bc))
    determinant = a * b * c + 2 * ab * ac * bc - a * bc**2 - b * ac**2 - c * ab**2
    angle = jnp.arccos(jnp.clip(determinant / 2, -_BELOW_ONE, _BELOW_ONE)) / 3
    high, low = (2 * size * jnp.cos(angle + turn) for turn in (0, 2 * jnp.pi / 3))
    return mean + low, mean - low - high, mean + high
