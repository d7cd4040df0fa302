"""The two key points of a hand: the bottoms of the index-middle and ring-little finger gaps.

Points are (row, column). Lengths are in palm radii, so nothing here depends on the hand's size,
side or rotation. Outlines at several thresholds each propose pairs of valleys; the pairs are
weighted by how much they resemble key points, and the best-supported cluster wins.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

Curve = Float[np.ndarray, "_ 2"]
Pairs = Float[np.ndarray, "pairs 2 2"]  # left point, then right, when the fingers point up

STEPS_PER_RADIUS = 50
_ARM = 18  # steps on either side of a point over which the outline's bend is measured
_LEAST_DEPTH = 0.36  # of a valley, where a straight outline has 0 and a slit 1
_FARTHEST_VALLEY = 2  # palm radii from the palm's centre
_LEAST_PROPORTION_SCORE = 0.02
_BOTTOM_HEIGHT = 0.1  # palm radii above a valley's lowest point that count as its bottom
_CLUSTER_RADIUS = 0.2  # palm radii within which two pairs agree
_LEAST_SUPPORT = 0.2  # the summed weight of the winning cluster
# Of the key points about the inscribed circle: their distance, and their middle's offsets across
# and along the hand.
_TYPICAL = np.array([1.36, 0.0, 1.1])
_TOLERANCE = np.array([0.24, 0.3, 0.26])
_PALM_VARIATION = 0.2  # of the contrast: a palm scores 1 up to this deviation, and 0 at twice it
_FINGER_LEVEL = 0.6  # the grey level at which a finger's root scores 1
_CLOSED_GAP_SCORE = 0.1  # admits hands whose middle and ring fingers touch


class KeyPoints(NamedTuple):
    points: Float[np.ndarray, "2 2"]
    support: float  # 1 to 4 for a clear hand
    outline: Curve


def quarter_turn(vectors: Float[np.ndarray, "*batch 2"]) -> Float[np.ndarray, "*batch 2"]:
    """Turn anticlockwise on the screen: right becomes up."""
    return vectors[..., ::-1] * np.array([-1, 1])


def find_key_points(
    image: Float[np.ndarray, "h w"],
    outlines: Sequence[Curve],
    centre: Float[np.ndarray, "2"],
    radius: float,
) -> KeyPoints | None:
    """The image is 0 on the background and 1 on skin; outlines run clockwise, in even steps."""
    proposals = [_valley_pairs((outline - centre) / radius) for outline in outlines]
    arcs, weights = (np.concatenate(part) for part in zip(*proposals, strict=True))
    if not len(arcs):
        return None
    pairs = _bottoms(arcs)
    weights = weights * _proportions(pairs) * _appearance(image, centre + radius * pairs)
    agree = np.linalg.norm(pairs[:, None] - pairs, axis=-1).max(axis=-1) < _CLUSTER_RADIUS
    best_pair = (agree @ weights).argmax()
    cluster_weights = weights * agree[best_pair]
    members = np.flatnonzero(cluster_weights)
    support = float(cluster_weights.sum())
    if support < _LEAST_SUPPORT or len(members) < 2:
        return None
    outline_of_pair = np.repeat(np.arange(len(outlines)), [len(found) for found, _ in proposals])
    middle_member = members[len(members) // 2]
    points = centre + radius * np.average(pairs, axis=0, weights=cluster_weights)
    return KeyPoints(points, support, outlines[outline_of_pair[middle_member]])


def _valley_pairs(
    outline: Curve,
) -> tuple[Float[np.ndarray, "pairs 2 arc 2"], Float[np.ndarray, " pairs"]]:
    """The outline around each plausible pair of valleys, and how deep and upright the two are."""
    before, after = (np.roll(outline, n, axis=0) - outline for n in (_ARM, -_ARM))
    opening = (before + after) * STEPS_PER_RADIUS / (2 * _ARM)  # of length 1 in a slit
    is_concave = np.vecdot(before, quarter_turn(after)) > 0
    depth = np.hypot(*opening.T) * is_concave
    deepest = depth == ndimage.maximum_filter1d(depth, _ARM, mode="wrap")
    valleys = np.flatnonzero(deepest & (depth > _LEAST_DEPTH))
    near = np.flatnonzero(np.hypot(*outline[valleys].T) < _FARTHEST_VALLEY)
    ordered_pairs = np.argwhere(~np.eye(len(near), dtype=bool))
    numbers = near[ordered_pairs]
    places = valleys[numbers]
    upright = np.vecdot(opening[places], _up(outline[places])[:, None]).min(axis=1)
    weights = (depth[places].min(axis=1) + upright) / 2
    # Neighbouring valleys may hold a single finger between them, as the thumb's and the next do.
    are_neighbours = (numbers[:, 1] - numbers[:, 0]) % max(len(valleys), 1) == 1
    weights[are_neighbours] /= 2
    plausible = (upright > 0) & (_proportions(outline[places]) > _LEAST_PROPORTION_SCORE)
    arcs = places[plausible, :, None] + np.arange(-_ARM, _ARM + 1)
    return outline[arcs % len(outline)], weights[plausible]


def _up(pairs: Pairs) -> Float[np.ndarray, "pairs 2"]:
    """The unit vector along the fingers."""
    across = pairs[:, 1] - pairs[:, 0]
    return np.asarray(quarter_turn(across) / (np.linalg.norm(across, axis=1, keepdims=True) + 1e-9))


def _bottoms(arcs: Float[np.ndarray, "pairs 2 arc 2"]) -> Pairs:
    """The bottoms of two valleys, seen from their common tangent.

    A tangent point slides along a flat bottom, so each is a mean over the lowest stretch.
    """
    pairs = arcs[:, :, _ARM]
    for _ in range(2):
        height = np.vecdot(arcs, _up(pairs)[:, None, None])[..., None]
        weight = np.maximum(height.min(axis=2, keepdims=True) + _BOTTOM_HEIGHT - height, 0)
        pairs = np.sum(weight * arcs, axis=2) / weight.sum(axis=2)
    return pairs


def _proportions(pairs: Pairs) -> Float[np.ndarray, " pairs"]:
    """1 where two points lie as a typical hand's do about its inscribed circle, falling to 0."""
    up = _up(pairs)
    middle = pairs.mean(axis=1)
    span = np.linalg.norm(pairs[:, 1] - pairs[:, 0], axis=1)
    measured = np.stack([span, np.vecdot(middle, quarter_turn(up)), np.vecdot(middle, up)], axis=1)
    return np.asarray(np.exp(-0.5 * np.sum(((measured - _TYPICAL) / _TOLERANCE) ** 2, axis=1)))


def _appearance(image: Float[np.ndarray, "h w"], pairs: Pairs) -> Float[np.ndarray, " pairs"]:
    """How clearly there is a palm below two points, and two fingers with a gap between above."""
    left = pairs[:, None, None, 0]
    across = (pairs[:, 1] - pairs[:, 0])[:, None, None]

    def grey(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Sample where the points are (0, 0) and (1, 0), and the fingers rise along y."""
        points = left + x[:, None] * across + y[:, None, None] * quarter_turn(across)
        return np.asarray(ndimage.map_coordinates(image, np.moveaxis(points, -1, 0), order=1))

    palm = grey(np.linspace(0.1, 0.9, 9), np.linspace(-1.1, -0.4, 8))
    fingers = grey(np.linspace(0, 1, 21), np.linspace(-0.1, 0.45, 12)).clip(0, 1)

    # In the grid of `fingers`, the first and last columns run up the key points' own valleys, and
    # columns 8 to 12 hold the gap between the middle and ring fingers.
    valley_level = fingers[:, 2:5, [0, -1]].min(axis=1).max(axis=1)
    contrast = palm.mean(axis=(1, 2)) - valley_level
    allowed_variation = _PALM_VARIATION * np.maximum(contrast, 1e-6)
    palm_score = np.clip(2 - palm.std(axis=(1, 2)) / allowed_variation, 0, 1)

    dimmer_finger = np.minimum(fingers[..., :9].max(axis=2), fingers[..., 12:].max(axis=2))
    root_score = np.minimum(dimmer_finger[:, :5].min(axis=1) / _FINGER_LEVEL, 1)

    gap_depths = dimmer_finger - fingers[..., 8:13].min(axis=2)
    deepest_gap = np.sort(gap_depths)[:, -4:].mean(axis=1)
    gap_score = _CLOSED_GAP_SCORE + np.maximum(deepest_gap, 0)
    return np.asarray(gap_score * root_score * palm_score)
