"""Marks on a textured surface that are no part of it: dirt, hairs, lettering, a frame's edge.

Every image through one sensor has the same marks, so they must earn no credit in a match. They
are deeper, rounder or sharper than the texture. So are a few moles and creases, which is why
nothing is masked unless an image has more of one kind than clean skin has.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from bioml.ops.filters import gaussian_blur

# Levels are multiples of plain skin's. Each kind has the level from which a place counts, and the
# share of such places that few clean palms pass: 1 in 10 of IITD's, and under 1 in 100 elsewhere.
_DEEP = 6.0, 0.03
_ROUND = 2.0, 0.014
_SHARP = 4.0, 0.065
_SHARP_TO_DEEP = 1.2  # A crease is about as sharp as it is deep.
_LEAST_GRAIN = 0.09  # of plain skin's depth; compression wipes out the grain between its blocks
_FRINGE = 2.5  # the level that is masked beside a mark
_BESIDE, _AMONG = 0.02, 0.4  # shares of marks in a place's surroundings
_FLAT = 1e-4  # grain; only clipped or painted areas have less
_NEAR_WHITE = 0.01  # below the brightest pixel; skin beside such pixels may be partly clipped
_RIM = 3  # places, where mirrored edges make lines of slopes
_TINY = 1e-12


def unmarked(
    logarithm: Float[Array, "h w"], responses: Float[Array, "n y x"]
) -> Bool[Array, "y x"]:
    """Where there is no mark, given an image's line responses at its odd rows and columns."""
    _, rows, columns = responses.shape
    places = np.s_[1 : 2 * rows : 2, 1 : 2 * columns : 2]
    # The logarithm deepens the creases that lie in a shadow.
    light = jnp.exp(gaussian_blur(logarithm[places], sigma=4.0))
    shade = jnp.minimum(light / light.mean(), 1)
    responses = responses * shade[None]
    detail = logarithm - gaussian_blur(logarithm, sigma=0.8)
    grain = shade * jnp.sqrt(gaussian_blur(detail**2, sigma=1.2)[places])
    depth = jnp.sqrt(gaussian_blur(jnp.mean(responses**2, axis=0), sigma=1.0))
    white = logarithm[places] > logarithm.max() - _NEAR_WHITE
    textured = (grain > _FLAT) & (gaussian_blur(white.astype(jnp.float32), sigma=2.0) < _BESIDE)
    plain_depth = _plain_level(depth, textured)

    deepness = depth / plain_depth
    # A line answers one orientation's filter, and a spot all of them alike.
    roundness = jnp.maximum(responses.min(axis=0), -responses.max(axis=0)) / plain_depth
    sharpness = grain / jnp.maximum(_plain_level(grain, textured), _LEAST_GRAIN * plain_depth)
    sharpness *= sharpness > _SHARP_TO_DEEP * deepness

    marks = jnp.zeros_like(textured)
    is_marked = jnp.array(False)
    for measure, (level, share) in [(deepness, _DEEP), (roundness, _ROUND), (sharpness, _SHARP)]:
        marks |= measure > level
        is_marked |= jnp.sum(measure[_RIM:-_RIM, _RIM:-_RIM] > level) > share * measure.size
    around = gaussian_blur(marks.astype(jnp.float32), sigma=2.0)
    covered = marks | (around > _AMONG) | ((around > _BESIDE) & (deepness > _FRINGE))
    return ~(covered & is_marked)


def _plain_level(values: Float[Array, "y x"], textured: Bool[Array, "y x"]) -> Float[Array, ""]:
    """The geometric mean of the quieter half, which marks do not reach."""
    levels = jnp.log(values + _TINY)

    def mean(where: Array) -> Array:
        return jnp.sum(levels * where) / jnp.maximum(where.sum(), 1)

    return jnp.exp(mean(textured & (levels <= mean(textured))))
