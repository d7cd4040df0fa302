"""Find a hand in an image: its outline, its largest inscribed circle and its key points.

Points are (row, column), with pixel centres on integers.
"""

from collections.abc import Iterator
from typing import NamedTuple

import contourpy
import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage
from skimage.filters import threshold_otsu

from bioml.data.images import resize
from bioml.modalities.palm.keypoints import STEPS_PER_RADIUS, Curve, find_key_points
from bioml.runtime.errors import AcquisitionError

_WORKING_PIXELS = 256**2
_SMALLEST_RADIUS = 10  # in working pixels: below it the gaps between the fingers close
# No one threshold keeps dim fingers and drops grey pegs. 0 is the background and 1 the skin.
_THRESHOLDS = (0.08, 0.16, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75)
CONVINCING_SUPPORT = 1.0
_BLUR_SIGMA = 0.8  # working pixels
_LEAST_RANGE = 1e-3  # of grey levels, for a threshold to have something to split
_BACKGROUND_PERCENTILE = 2
_NEARLY_LARGEST = 0.93  # of the largest inscribed circle's radius


class Hand(NamedTuple):
    """A hand's landmarks, in the pixels of its image."""

    outline: Curve
    centre: Float[np.ndarray, "2"]
    radius: float
    key_points: Float[np.ndarray, "2 2"]  # left, then right, when the fingers point up
    support: float


def find_hand(image: Float[np.ndarray, "h w"]) -> Hand:
    """Gaussian filter, median filter, threshold and contour; then the landmarks on the contour."""
    shape = np.array(image.shape)
    working_shape = np.maximum(8, np.round(shape * np.sqrt(_WORKING_PIXELS / image.size)))
    blurred = ndimage.gaussian_filter(resize(image, *working_shape), _BLUR_SIGMA)
    filtered = _median_of_three(blurred)  # down the columns
    filtered = _median_of_three(filtered.T).T  # along the rows
    hands = []
    for hand in _candidates(filtered):
        hands.append(hand)
        if hand.support > CONVINCING_SUPPORT:
            break
    if not hands:
        raise AcquisitionError("no hand found: it needs spread fingers on a plain background")
    hand = max(hands, key=lambda hand: hand.support)
    scale = shape / working_shape
    outline, centre, key_points = (
        (points + 0.5) * scale - 0.5 for points in (hand.outline, hand.centre, hand.key_points)
    )
    return Hand(outline, centre, hand.radius * float(scale.mean()), key_points, hand.support)


def _median_of_three(image: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    above = np.r_[image[:1], image[:-1]]
    below = np.r_[image[1:], image[-1:]]
    return np.asarray(np.clip(image, np.minimum(above, below), np.maximum(above, below)))


def _candidates(image: Float[np.ndarray, "h w"]) -> Iterator[Hand]:
    """Hands that are brighter than the background, then darker; or the other way round."""
    rows, columns = np.array(image.shape) // 4
    centre_is_brighter = image[rows:-rows, columns:-columns].mean() > image.mean()
    polarity = 1 if centre_is_brighter else -1
    for signed in (polarity * image, -polarity * image):
        bright = np.ones(image.shape, bool)
        # The second threshold separates the hand from a background of two shades.
        for _ in range(2):
            if np.ptp(signed[bright]) < _LEAST_RANGE:
                break
            bright = signed > threshold_otsu(signed[bright])
            if hand := _landmarks(signed, bright):
                yield hand


def _landmarks(image: Float[np.ndarray, "h w"], bright: Bool[np.ndarray, "h w"]) -> Hand | None:
    centre, radius = inscribed_circle(bright)
    background = np.percentile(image[::2, ::2], _BACKGROUND_PERCENTILE)
    skin = image[bright].mean()
    if radius < _SMALLEST_RADIUS or skin <= background:
        return None
    levels = (image - background) / (skin - background)
    # The padding closes the outline where the frame cuts the hand.
    contours = contourpy.contour_generator(z=np.pad(levels, 1), line_type="Separate")
    outlines = []
    for threshold in _THRESHOLDS:
        largest = max(map(np.asarray, contours.lines(threshold)), key=_area)
        points = largest[:, ::-1] - 1  # from the padded image's (x, y) to (row, column)
        outlines.append(_resample(points, radius))
    found = find_key_points(levels, outlines, centre, radius)
    return Hand(found.outline, centre, radius, found.points, found.support) if found else None


def inscribed_circle(bright: Bool[np.ndarray, "h w"]) -> tuple[Float[np.ndarray, "2"], float]:
    """Of the largest bright region, with its holes filled."""
    regions, count = ndimage.label(np.pad(bright[::2, ::2], 1))
    if not count:
        return np.zeros(2), 0.0
    largest = 1 + np.bincount(regions.ravel())[1:].argmax()
    others, _ = ndimage.label(regions != largest)
    filled = others != others[0, 0]  # Only what connects to the padding is background.
    depth = 2 * ndimage.distance_transform_edt(filled)[1:-1, 1:-1]
    # Between parallel edges many circles are nearly the largest: their mean is steadier.
    near_largest = np.maximum(depth - _NEARLY_LARGEST * depth.max(), 0)
    return 2 * np.array(ndimage.center_of_mass(near_largest)), float(depth.max())


def _area(contour: Curve) -> float:
    """Positive round a bright region, negative round a hole."""
    x, y = contour.T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def _resample(contour: Curve, radius: float) -> Curve:
    """At even steps along its length."""
    steps = np.hypot(*np.diff(contour, axis=0).T)
    length = np.r_[0, np.cumsum(steps)]
    places = np.arange(0, length[-1], radius / STEPS_PER_RADIUS)
    return np.stack([np.interp(places, length, axis) for axis in contour.T], axis=1)
