"""The two key points of a hand: the bottoms of the index-middle and ring-little finger gaps.

Points are (row, column). Lengths are in palm radii, so nothing here depends on the hand's size,
side or rotation. Outlines at several thresholds each propose pairs of valleys; the pairs are
weighed by how much they look like key points, and the best-supported cluster wins.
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
_LEAST_SUPPORT = 0.2
# Of the key points about the inscribed circle: their distance, and their middle's offsets across
# and along the hand.
_TYPICAL, _TOLERANCE = np.array([1.36, 0.0, 1.1]), np.array([0.24, 0.3, 0.26])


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
    weights = weights * _proportions(pairs) * _look(image, centre + radius * pairs)
    agree = np.linalg.norm(pairs[:, None] - pairs, axis=-1).max(axis=-1) < 0.2
    backing = weights * agree[(agree @ weights).argmax()]
    backers = np.flatnonzero(backing)
    if backing.sum() < _LEAST_SUPPORT or len(backers) < 2:
        return None
    sources = np.repeat(np.arange(len(outlines)), [len(found) for found, _ in proposals])
    points = centre + radius * np.average(pairs, axis=0, weights=backing)
    return KeyPoints(points, float(backing.sum()), outlines[sources[backers[len(backers) // 2]]])


def _valley_pairs(
    outline: Curve,
) -> tuple[Float[np.ndarray, "pairs 2 arc 2"], Float[np.ndarray, " pairs"]]:
    """The outline around each plausible pair of valleys, and how deep and upright the two are."""
    before, after = (np.roll(outline, n, axis=0) - outline for n in (_ARM, -_ARM))
    opening = (before + after) * STEPS_PER_RADIUS / (2 * _ARM)  # of length 1 in a slit
    depth = np.hypot(*opening.T) * (np.vecdot(before, quarter_turn(after)) > 0)
    deepest = depth == ndimage.maximum_filter1d(depth, _ARM, mode="wrap")
    valleys = np.flatnonzero(deepest & (depth > 0.36))
    near = np.flatnonzero(np.hypot(*outline[valleys].T) < 2)
    numbers = near[np.argwhere(~np.eye(len(near), dtype=bool))]
    places = valleys[numbers]
    upright = np.vecdot(opening[places], _up(outline[places])[:, None]).min(axis=1)
    weights = (depth[places].min(axis=1) + upright) / 2
    # Neighbouring valleys may hold a single finger between them, as the thumb's and the next do.
    weights[(numbers[:, 1] - numbers[:, 0]) % max(len(valleys), 1) == 1] /= 2
    plausible = (upright > 0) & (_proportions(outline[places]) > 0.02)
    arcs = places[plausible, :, None] + np.arange(-_ARM, _ARM + 1)
    return outline[arcs % len(outline)], weights[plausible]


def _up(pairs: Pairs) -> Float[np.ndarray, "pairs 2"]:
    across = pairs[:, 1] - pairs[:, 0]
    return np.asarray(quarter_turn(across) / (np.linalg.norm(across, axis=1, keepdims=True) + 1e-9))


def _bottoms(arcs: Float[np.ndarray, "pairs 2 arc 2"]) -> Pairs:
    """The bottoms of two valleys, seen from their common tangent.

    A tangent point slides along a flat bottom, so each is a mean over the lowest stretch.
    """
    pairs = arcs[:, :, _ARM]
    for _ in range(2):
        height = np.vecdot(arcs, _up(pairs)[:, None, None])[..., None]
        weight = np.maximum(height.min(axis=2, keepdims=True) + 0.1 - height, 0)
        pairs = np.sum(weight * arcs, axis=2) / weight.sum(axis=2)
    return pairs


def _proportions(pairs: Pairs) -> Float[np.ndarray, " pairs"]:
    """1 where two points lie as a typical hand's do about its inscribed circle, falling to 0."""
    up, middle = _up(pairs), pairs.mean(axis=1)
    span = np.linalg.norm(pairs[:, 1] - pairs[:, 0], axis=1)
    measured = np.stack([span, np.vecdot(middle, quarter_turn(up)), np.vecdot(middle, up)], axis=1)
    return np.asarray(np.exp(-0.5 * np.sum(((measured - _TYPICAL) / _TOLERANCE) ** 2, axis=1)))


def _look(image: Float[np.ndarray, "h w"], pairs: Pairs) -> Float[np.ndarray, " pairs"]:
    """How clearly there is a palm below two points, and two fingers with a gap between above."""
    left, across = pairs[:, None, None, 0], (pairs[:, 1] - pairs[:, 0])[:, None, None]

    def grey(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Sample where the points are (0, 0) and (1, 0), and the fingers rise along y."""
        points = left + x[:, None] * across + y[:, None, None] * quarter_turn(across)
        return np.asarray(ndimage.map_coordinates(image, np.moveaxis(points, -1, 0), order=1))

    palm = grey(np.linspace(0.1, 0.9, 9), np.linspace(-1.1, -0.4, 8))
    fingers = grey(np.linspace(0, 1, 21), np.linspace(-0.1, 0.45, 12)).clip(0, 1)
    contrast = palm.mean(axis=(1, 2)) - fingers[:, 2:5, [0, -1]].min(axis=1).max(axis=1)
    even_palm = np.clip(2 - palm.std(axis=(1, 2)) / (0.2 * np.maximum(contrast, 1e-6)), 0, 1)
    dimmer_finger = np.minimum(fingers[..., :9].max(axis=2), fingers[..., 12:].max(axis=2))
    rooted = np.minimum(dimmer_finger[:, :5].min(axis=1) / 0.6, 1)
    gap = np.sort(dimmer_finger - fingers[..., 8:13].min(axis=2))[:, -4:].mean(axis=1)
    # The small constant admits hands whose middle and ring fingers touch.
    return np.asarray((0.1 + np.maximum(gap, 0)) * rooted * even_palm)
