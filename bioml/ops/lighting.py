"""Lighting normalisation, for images of shape (rows, columns)."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Shaped

from bioml.ops.filters import difference_of_gaussians
from bioml.ops.inputs import (
    Scalar,
    as_image,
    check_positive,
    check_static,
)

_FLOOR = 1e-12  # keeps powers of 0, and their gradients, finite


def equalize_contrast(
    image: Shaped[ArrayLike, "h w"], *, alpha: Scalar = 0.1, tau: Scalar = 10.0
) -> Float[Array, "h w"]:
    """Give a band-passed image a standard contrast, whatever its gain and its highlights.

    I /= mean(|I|^a)^(1/a);  I /= mean(min(tau, |I|)^a)^(1/a);  tau tanh(I / tau).

    Args:
        image: One image whose values lie about 0, in any range. Use `jax.vmap` for a batch.
        alpha: The exponent a. The smaller it is, the less large values count. May be traced.
        tau: The limit of the result, in units of its contrast. May be traced.

    Example:
        >>> equalize_contrast(jnp.array([[-50, 50]]), tau=100.0).round().tolist()
        [[-1.0, 1.0]]
    """
    scaled = as_image(image)
    check_positive(alpha=alpha, tau=tau)
    for ceiling in (jnp.inf, tau):
        sizes = jnp.clip(jnp.abs(scaled), _FLOOR, ceiling)
        scaled /= jnp.mean(sizes**alpha) ** (1 / alpha)
    return jnp.tanh(scaled / tau) * tau


def tan_triggs(
    image: Shaped[ArrayLike, "h w"],
    *,
    gamma: Scalar = 0.2,
    inner: float = 1.0,
    outer: float = 2.0,
    alpha: Scalar = 0.1,
    tau: Scalar = 10.0,
) -> Float[Array, "h w"]:
    """Remove the effects of lighting from an image, by Tan and Triggs's chain.

    The steps are gamma correction, `difference_of_gaussians` and `equalize_contrast`.

    Args:
        image: One grey image with any gain, in which 0 or less is black. Use `jax.vmap` for a
            batch.
        gamma: The power to which pixels are raised. May be traced.
        inner: Sigma of the finer blur, in pixels.
        outer: Sigma of the coarser blur, in pixels.
        alpha: As in `equalize_contrast`. May be traced.
        tau: The result lies between -tau and tau. May be traced.

    Example:
        >>> import jax
        >>> float(jnp.abs(jax.jit(tan_triggs)(jnp.full((8, 8), 200))).max())
        0.0
    """
    pixels = as_image(image)
    check_positive(gamma=gamma, alpha=alpha, tau=tau)
    check_static(inner=inner, outer=outer)
    corrected = jnp.maximum(pixels, _FLOOR) ** gamma
    # Without the offset, rounding in a flat image would be amplified into a pattern.
    band = difference_of_gaussians(corrected - corrected.max(), inner=inner, outer=outer)
    return equalize_contrast(band, alpha=alpha, tau=tau)
