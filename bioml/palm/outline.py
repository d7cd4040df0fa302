"""Find a hand's outline, its largest inscribed circle and the key points between its fingers.

Points are (row, column) with pixel centres on integers. Lengths along the outline are in palm
radii, so nothing here depends on the hand's size, side or rotation.
"""

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import contourpy
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from skimage.filters import threshold_otsu

from bioml.data.images import resize
from bioml.errors import AcquisitionError

Point = Float[np.ndarray, "2"]
Curve = Float[np.ndarray, "_ 2"]

WORKING_PIXELS = 256**2
SMALLEST_RADIUS = 10  # in working pixels: below it the gaps between the fingers close
THRESHOLDS = (0.08, 0.16, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75)  # 0 is the background, 1 the skin
STEPS_PER_RADIUS = 50
ARM = 18  # steps on either side of a point over which the outline's bend is measured
LEAST_SUPPORT = 0.2
CONVINCING_SUPPORT = 1.0


class Hand(NamedTuple):
    """A hand's landmarks, in the pixels of its image."""

    outline: Curve
    centre: Point
    radius: float
    key_points: Float[np.ndarray, "2 2"]  # left, then right, when the fingers point up
    support: float  # the votes for these key points: 1 to 3 for a clear hand


class _Vote(NamedTuple):
    key_points: Float[np.ndarray, "2 2"]
    weight: float
    outline: Curve


def find_hand(image: Float[np.ndarray, "h w"]) -> Hand:
    """Gaussian filter, median filter, threshold and contour; then the landmarks on the contour.

    No one threshold keeps dim fingers and drops grey pegs, so several vote on the key points.
    """
    shape = np.array(image.shape)
    working_shape = np.maximum(8, np.round(shape * np.sqrt(WORKING_PIXELS / image.size)))
    small = resize(image, *working_shape.astype(int))
    smooth = _median_of_three(_median_of_three(ndimage.gaussian_filter(small, 0.8)).T).T
    hands = []
    for hand in _candidates(smooth):
        hands.append(hand)
        if hand.support > CONVINCING_SUPPORT:
            break
    if not hands:
        raise AcquisitionError("no hand found: no outline shows the gaps between spread fingers")
    hand = max(hands, key=lambda hand: hand.support)
    scale = shape / working_shape
    outline, centre, key_points = (
        (points + 0.5) * scale - 0.5 for points in (hand.outline, hand.centre, hand.key_points)
    )
    return Hand(outline, centre, hand.radius * float(scale.mean()), key_points, hand.support)


def quarter_turn(vector: Point) -> Point:
    """Turn anticlockwise on the screen: right becomes up."""
    return np.array([-vector[1], vector[0]])


def _median_of_three(image: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    above, below = np.r_[image[:1], image[:-1]], np.r_[image[1:], image[-1:]]
    return np.clip(image, np.minimum(above, below), np.maximum(above, below))


def _candidates(image: Float[np.ndarray, "h w"]) -> Iterator[Hand]:
    """Hands that are brighter than the background, then darker; or the other way round."""
    rows, columns = np.array(image.shape) // 4
    likely = 1 if image[rows:-rows, columns:-columns].mean() > image.mean() else -1
    for signed in (likely * image, -likely * image):
        bright = np.ones(image.shape, bool)
        # The second cut separates the hand from a background of two shades.
        for _ in range(2):
            bright = signed > threshold_otsu(signed[bright][::3])
            if not bright.any():
                break
            if hand := _landmarks(signed, bright):
                yield hand


def _landmarks(image: Float[np.ndarray, "h w"], bright: Bool[np.ndarray, "h w"]) -> Hand | None:
    centre, radius = _inscribed_circle(bright)
    if radius < SMALLEST_RADIUS:
        return None
    background, skin = np.percentile(image[::2, ::2], 2), image[bright].mean()
    levels = (image - background) / (skin - background)
    # The padding closes the outline where the frame cuts the hand.
    contours = contourpy.contour_generator(z=np.pad(levels, 1), line_type="Separate")
    votes: list[_Vote] = []
    for threshold in THRESHOLDS:
        contour = max(map(np.asarray, contours.lines(threshold)), key=_area)[:, ::-1] - 1
        votes += _votes(levels, _resample(contour, radius / STEPS_PER_RADIUS), centre, radius)
    if not votes:
        return None
    points = np.stack([vote.key_points for vote in votes])
    apart = np.linalg.norm(points[:, None] - points, axis=-1).max(axis=-1)
    support = (apart < 0.2 * radius) * np.array([vote.weight for vote in votes])
    backing = support[support.sum(axis=1).argmax()]
    if backing.sum() < LEAST_SUPPORT or np.count_nonzero(backing) < 2:
        return None
    key_points = np.average(points, axis=0, weights=backing)
    return Hand(votes[backing.argmax()].outline, centre, radius, key_points, float(backing.sum()))


def _inscribed_circle(bright: Bool[np.ndarray, "h w"]) -> tuple[Point, float]:
    regions, _ = ndimage.label(np.pad(bright[::2, ::2], 1))
    if not regions.any():
        return np.zeros(2), 0.0
    outside, _ = ndimage.label(regions != 1 + np.bincount(regions.ravel())[1:].argmax())
    depth = 2 * ndimage.distance_transform_edt(outside != outside[0, 0])[1:-1, 1:-1]
    # Between parallel edges many circles are nearly the largest: their mean is steadier.
    near_largest = np.maximum(depth - 0.93 * depth.max(), 0)
    return 2 * np.array(ndimage.center_of_mass(near_largest)), float(depth.max())


def _area(contour: Curve) -> float:
    """Positive round a bright region, negative round a hole."""
    x, y = contour.T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def _resample(contour: Curve, step: float) -> Curve:
    length = np.r_[0, np.cumsum(np.hypot(*np.diff(contour, axis=0).T))]
    places = np.arange(0, length[-1], step)
    return np.stack([np.interp(places, length, axis) for axis in contour.T], axis=1)


def _valleys(outline: Curve, radius: float) -> tuple[Int[np.ndarray, " v"], Curve]:
    """Where the outline bends sharply inwards, and each place's opening: 1 long for a slit."""
    before, after = (np.roll(outline, n, axis=0) - outline for n in (ARM, -ARM))
    opening = (before + after) / (2 * ARM * radius / STEPS_PER_RADIUS)
    inwards = before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0] < 0
    depth = np.hypot(*opening.T) * inwards
    deepest = depth == ndimage.maximum_filter1d(depth, ARM, mode="wrap")
    places = np.flatnonzero(deepest & (depth > 0.36))
    return places, opening[places]


def _votes(
    image: Float[np.ndarray, "h w"], outline: Curve, centre: Point, radius: float
) -> Iterator[_Vote]:
    """Pairs of valleys that could be index-middle and ring-little, on a clockwise outline."""
    places, openings = _valleys(outline, radius)
    near = np.flatnonzero(np.hypot(*(outline[places] - centre).T) < 2 * radius)
    for pair in map(list, permutations(near, 2)):
        left, right = outline[places[pair]]
        up = quarter_turn(right - left)
        upright = (openings[pair] @ up).min() / np.hypot(*up)
        if upright <= 0 or _proportions(left, right, centre, radius) < 0.02:
            continue
        left, right = key_points = _key_points(outline, places[pair], radius)
        depth = (np.hypot(*openings[pair].T).min() + upright) / 2
        weight = depth * _proportions(left, right, centre, radius) * _look(image, left, right)
        # Neighbouring valleys may hold one finger between them, as the thumb's and the next do.
        if (pair[1] - pair[0]) % len(places) == 1:
            weight *= 0.5
        yield _Vote(key_points, weight, outline)


def _proportions(left: Point, right: Point, centre: Point, radius: float) -> float:
    """1 where two valleys lie as a typical hand's do about its inscribed circle, falling to 0."""
    across, offset = (right - left) / radius, ((left + right) / 2 - centre) / radius
    span = np.hypot(*across) + 1e-9
    measured = np.array([span, offset @ across / span, offset @ quarter_turn(across) / span])
    return float(np.exp(-0.5 * np.sum(((measured - (1.36, 0, 1.1)) / (0.24, 0.3, 0.26)) ** 2)))


def _look(image: Float[np.ndarray, "h w"], left: Point, right: Point) -> float:
    """How clearly there is a palm below two valleys, and two fingers with a gap between above."""

    def grey(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        points = left + x[:, None] * (right - left) + y[:, None, None] * quarter_turn(right - left)
        return np.asarray(ndimage.map_coordinates(image, points.transpose(2, 0, 1), order=1))

    palm = grey(np.linspace(0.1, 0.9, 9), np.linspace(-1.1, -0.4, 8))
    fingers = grey(np.linspace(0, 1, 21), np.linspace(-0.1, 0.45, 12)).clip(0, 1)
    contrast = palm.mean() - max(fingers[2:5, 0].min(), fingers[2:5, -1].min())
    even_palm = np.clip(2 - palm.std() / (0.2 * max(contrast, 1e-6)), 0, 1)
    dimmer_finger = np.minimum(fingers[:, :9].max(axis=1), fingers[:, 12:].max(axis=1))
    rooted = min(dimmer_finger[:5].min() / 0.6, 1)
    gap = np.sort(dimmer_finger - fingers[:, 8:13].min(axis=1))[-4:].mean()
    # The small constant admits hands whose middle and ring fingers touch.
    return float((0.1 + max(gap, 0)) * rooted * even_palm)


def _key_points(
    outline: Curve, gaps: Int[np.ndarray, "2"], radius: float
) -> Float[np.ndarray, "2 2"]:
    """The bottoms of two gaps, seen from their common tangent.

    A tangent point slides along a flat bottom, so each is a mean over the lowest stretch.
    """
    valleys = outline[(gaps[:, None] + np.arange(-ARM, ARM + 1)) % len(outline)]
    points = valleys[:, ARM]
    for _ in range(2):
        up = quarter_turn(points[1] - points[0])
        height = valleys @ (up / np.hypot(*up))
        weight = np.maximum(height.min(axis=1, keepdims=True) + 0.1 * radius - height, 0)
        points = np.einsum("gn,gnd->gd", weight / weight.sum(axis=1, keepdims=True), valleys)
    return points
