"""Dirt, scratches and lettering stay at the same pixels of every image, and skin does not.

One image cannot tell a faint pattern from skin or veins, but a pair can.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from bioml.data.images import resize

_MARGIN = 0.2  # of the landmarks' box on each side, which may show the rig
_LONGEST_SIDE = 192  # pixels; a matcher sees no finer detail
_LEAST_SIDE = 24
_SIGMA = 2  # pixels
_MOVES = (8, 8), (8, -8), (-8, 8), (-8, -8)  # pixels: enough to part a pattern from itself


def shared_detail(
    first: Float[np.ndarray, "h w"],
    second: Float[np.ndarray, "rows columns"],
    landmarks: Sequence[tuple[float, float]],
) -> float:
    """The share of their detail that two images have at the very same pixels.

    It is taken amid the (x, y) landmarks, if there are any.
    """
    if first.shape != second.shape:
        return 0.0
    if landmarks:
        low, high = np.maximum(np.min(landmarks, axis=0), 0), np.max(landmarks, axis=0)
        margin = _MARGIN * (high - low)
        (left, top), (right, bottom) = np.array([low + margin, high - margin], int)
        first, second = (image[top:bottom, left:right] for image in (first, second))
    if min(first.shape) < _LEAST_SIDE:
        return 0.0
    first, second = _detail(first), _detail(second)
    in_place = np.mean(first * second)
    moved = np.mean([first * np.roll(second, move, (0, 1)) for move in _MOVES])
    return max(0.0, float(in_place - moved))


def _detail(image: np.ndarray) -> np.ndarray:
    """The sign of the mixed derivative, which neither shading nor a level finger's sides have."""
    from scipy import ndimage

    zoom = min(1.0, _LONGEST_SIDE / max(image.shape))
    image = resize(image, *np.multiply(image.shape, zoom))
    return np.sign(ndimage.gaussian_filter(image, _SIGMA, order=(1, 1)))
