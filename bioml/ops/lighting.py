"""Lighting normalisation, for images of shape (rows, columns) without negative pixels."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.ops.filters import difference_of_gaussians


def equalize_contrast(
    image: Float[ArrayLike, "h w"], *, alpha: float = 0.1, tau: float = 10.0
) -> Float[Array, "h w"]:
    """Scale a band-passed image by two robust measures of contrast, and squash it into ±tau.

    I /= mean(|I|^a)^(1/a);  I /= mean(min(tau, |I|)^a)^(1/a);  tau tanh(I / tau).
    """
    scaled = jnp.asarray(image)
    for ceiling in (jnp.inf, tau):
        # The floor keeps a flat image, and the gradient at zero, finite.
        scaled /= jnp.mean(jnp.clip(jnp.abs(scaled), 1e-12, ceiling) ** alpha) ** (1 / alpha)
    return tau * jnp.tanh(scaled / tau)


def tan_triggs(
    image: Float[ArrayLike, "h w"],
    *,
    gamma: float = 0.2,
    inner: float = 1.0,
    outer: float = 2.0,
    alpha: float = 0.1,
    tau: float = 10.0,
) -> Float[Array, "h w"]:
    """Gamma correction, difference of Gaussians and contrast equalisation. Gain has no effect."""
    corrected = jnp.maximum(image, 1e-12) ** gamma
    # Without the offset, rounding in a flat image would be amplified into a pattern.
    band = difference_of_gaussians(corrected - corrected.max(), inner=inner, outer=outer)
    return equalize_contrast(band, alpha=alpha, tau=tau)
