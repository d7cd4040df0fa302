"""The wide line detector and principal curvature, for images of shape (rows, columns)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Shaped

from bioml.ops.filters import correlate_along, gaussian_derivative_taps
from bioml.ops.fusion import materialize
from bioml.ops.inputs import (
    Scalar,
    as_image,
    as_mask,
    as_real,
    check_at_least,
    check_count,
    check_not_negative,
)

_NARROWEST_SIGMA = 1.0  # pixels; a narrower Gaussian has too few taps for each derivative
_TINY = 1e-30


def wide_lines(
    image: Shaped[ArrayLike, "h w"],
    mask: Shaped[ArrayLike, "h w"],
    *,
    radius: int = 5,
    contrast: Scalar = 1.0,
    share: Scalar = 0.51,
) -> Bool[Array, "h w"]:
    """Find dark veins in their whole width: the wide line detector of Huang et al. (ICPR 2010).

    A pixel is on a vein if few pixels of the disc around it are as dark as it is. The defaults are
    the paper's, for grey levels up to 255: at most 41 of 81 pixels. Edges are repeated.

    Args:
        image: One grey image. Use `jax.vmap` for a batch.
        mask: Where to look: the finger.
        radius: Of the disc, in pixels: about a vein's width or more.
        contrast: A pixel that is brighter by no more than this is as dark. May be traced.
        share: The most of the disc that may be as dark. May be traced.

    Example:
        >>> image = jnp.full((15, 9), 200).at[6:9].set(100)
        >>> jax.jit(wide_lines)(image, image > 0)[:, 4].nonzero()[0].tolist()
        [6, 7, 8]
    """
    pixels = as_image(image)
    inside = as_mask(mask, pixels)
    check_count(1, radius=radius)
    check_not_negative(contrast=contrast, share=share)
    height, width = pixels.shape
    padded = materialize(jnp.pad(pixels, radius, "edge"))
    limit = pixels + as_real(contrast, "contrast")
    offsets = np.arange(-radius, radius + 1)
    disc = np.argwhere(np.hypot(offsets[:, None], offsets) <= radius)
    as_dark = ((padded[y : y + height, x : x + width] <= limit).astype(jnp.int32) for y, x in disc)
    return inside & (sum(as_dark) <= as_real(share, "share") * len(disc))


def principal_curvature(
    image: Shaped[ArrayLike, "h w"],
    mask: Shaped[ArrayLike, "h w"],
    *,
    sigma: float = 3.0,
    faintest: Scalar = 0.04,
) -> Float[Array, "h w"]:
    """Score dark veins whatever their contrast, by Choi et al. (Proc. SPIE 7251, 2009).

    The gradient is scaled to length 1, so that faint veins count as deep ones do. A score is the
    greater eigenvalue of that field's symmetrised Jacobian: positive in a valley, and 0 outside
    the mask. Both derivatives are Gaussian, and edges are mirrored.

    Args:
        image: One grey image, in any range. Use `jax.vmap` for a batch.
        mask: Where to look: the finger.
        sigma: The scale of the two derivatives together, in pixels, from 1 up.
        faintest: A gradient up to this share of the steepest is noise, and is 0. May be traced.

    Example:
        >>> image = jnp.ones((15, 9)).at[7].set(0.5)
        >>> int(jax.jit(principal_curvature)(image, image > 0)[:, 4].argmax())
        7
    """
    pixels = as_image(image)
    inside = as_mask(mask, pixels)
    check_at_least(_NARROWEST_SIGMA, sigma=sigma)
    check_not_negative(faintest=faintest)
    bell, slope, _ = gaussian_derivative_taps(sigma / np.sqrt(2))

    def filtered(plane: Array, down: np.ndarray, across: np.ndarray) -> Array:
        return materialize(correlate_along(correlate_along(plane, down, 0), across, 1))

    # Less one of its own pixels a flat image is exactly 0, so rounding cannot pass for a gradient.
    pixels -= pixels[0, 0]
    dy, dx = filtered(pixels, slope, bell), filtered(pixels, bell, slope)
    squares = dy**2 + dx**2
    counts = squares > as_real(faintest, "faintest") ** 2 * squares.max() + _TINY
    scale = jnp.where(counts, jax.lax.rsqrt(jnp.where(counts, squares, 1)), 0)
    dy, dx = materialize((scale * dy, scale * dx))
    yy, xx = filtered(dy, slope, bell), filtered(dx, bell, slope)
    xy = (filtered(dy, bell, slope) + filtered(dx, slope, bell)) / 2
    return inside * ((yy + xx) / 2 + jnp.sqrt(((yy - xx) / 2) ** 2 + xy**2 + _TINY))
