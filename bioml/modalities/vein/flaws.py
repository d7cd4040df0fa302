"""What a ROI shows that is no vein: clipped areas, dirt and noise.

Dirt on the glass and a sensor's fixed noise are the same in every image, so strangers share them.
Tissue scatters light, which makes a vein soft and long. What is sharp or round is therefore dirt.
Each limit is relative to the image's own texture, and was chosen as docs/vein.md says.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from bioml.modalities.vein.smoothing import TINY, blur

_BLACK_OFFSET = 0.02  # share of the mean added before the log, so that noise in black stays small
_FAINTEST = 1e-4  # Far below one grey level in 255: only clipped or painted areas are this flat.
_FINE, _MIDDLE, _COARSE = 0.8, 2.0, 3.2  # sigmas, in pixels
_RIM = 2.0  # the sigma by which the finger's own edges are avoided
# A scratch or a hair bends the grey levels more than is typical, and most at the finest scale.
_SHARP = 5.0
_LEAST_FINE_SHARE = 0.6
# A spot bends them both ways. Gaps between veins are bright spots, so those must stand out more.
_MIDDLE_SPOT, _COARSE_SPOT = 6.0, 4.5
_BRIGHT_SPOT = 2.0
_LEAST_ROUNDNESS = 0.33
_SHARP_MARGIN, _SPOT_MARGIN = 1.5, 2.5  # sigmas by which they are grown
_GROWN = 0.02


class Flaws(NamedTuple):
    """`contrast` is the logarithm's typical curvature across the finger, where that is clear.

    Veins run along the finger. Noise has no direction, so it shows in the oblique curvature, here
    over that contrast: `grain` at the finest scale, and `mottle` at that of thin veins.
    """

    logarithm: Float[Array, "h w"]
    exposed: Bool[Array, "h w"]  # the finger, less what is clipped
    clear: Bool[Array, "h w"]  # that, less dirt
    dirt: Array  # its share of what is exposed
    contrast: Array
    grain: Array
    mottle: Array


class _Curvatures(NamedTuple):
    """The Hessian, times sigma squared. `weaker` is negative at a saddle."""

    stronger: Array
    weaker: Array
    dark: Array
    oblique: Array
    across: Array


def find_flaws(grey: Float[Array, "h w"], shows_finger: Bool[Array, "h w"]) -> Flaws:
    logarithm = jnp.log(jnp.maximum(grey + _BLACK_OFFSET * grey.mean(), TINY))
    blurs = {sigma: blur(logarithm, sigma, sigma, "nearest") for sigma in (_FINE, _MIDDLE, _COARSE)}
    exposed = shows_finger & (blur(abs(logarithm - blurs[_FINE]), 1.5, 1.5) > _FAINTEST)
    inner = blur(exposed, _RIM, _RIM) > 0.9
    fine, middle, coarse = (_curvatures(plane, sigma, inner) for sigma, plane in blurs.items())

    sharp = fine.stronger > _SHARP * _typical(fine.stronger, inner)
    sharp &= fine.stronger > _LEAST_FINE_SHARE * middle.stronger
    spots = _spots(middle, inner, _MIDDLE_SPOT) | _spots(coarse, inner, _COARSE_SPOT)
    dirt = _grown(sharp & inner, _SHARP_MARGIN) | _grown(spots & inner, _SPOT_MARGIN)
    inner &= ~dirt
    contrast = _typical(coarse.across, inner)
    return Flaws(
        logarithm,
        exposed,
        clear=exposed & ~dirt,
        dirt=jnp.sum(exposed & dirt) / (exposed.sum() + TINY),
        contrast=contrast,
        grain=_typical(fine.oblique, inner) / contrast,
        mottle=_typical(middle.oblique, inner) / contrast,
    )


def _curvatures(blurred: Array, sigma: float, inner: Array) -> _Curvatures:
    down, right = jnp.gradient(blurred * sigma**2)
    across, oblique = jnp.gradient(down)
    along = jnp.gradient(right)[1]
    # Joints shade whole columns. With that curvature, a vein between two would pass for a spot.
    along -= (jnp.sum(along * inner, axis=0) / (inner.sum(axis=0) + 1))[None]
    mean = (across + along) / 2
    spread = jnp.sqrt((across - mean) ** 2 + oblique**2)
    return _Curvatures(abs(mean) + spread, abs(mean) - spread, mean > 0, oblique, across)


def _spots(curvatures: _Curvatures, inner: Array, depth: float) -> Array:
    least = (
        depth * _typical(curvatures.oblique, inner) * jnp.where(curvatures.dark, 1, _BRIGHT_SPOT)
    )
    return curvatures.weaker > jnp.maximum(least, _LEAST_ROUNDNESS * curvatures.stronger)


def _grown(mask: Array, sigma: float) -> Array:
    return blur(mask, sigma, sigma) > _GROWN


def _typical(values: Array, where: Array) -> Array:
    """The geometric mean of their sizes: nearly as robust as a median, and far quicker."""
    logarithms = jnp.log(abs(values[::2, ::2]) + _FAINTEST / 10)
    return jnp.exp(jnp.sum(logarithms * where[::2, ::2]) / (where[::2, ::2].sum() + TINY))
