"""Random hands with an adult's proportions, in millimetres.

Points are complex: the real part runs from the thumb's side to the little finger's, and the
imaginary part towards the wrist. The origin is the middle finger's root.
"""

from typing import NamedTuple

import numpy as np

from bioml.modalities.palm.finder.textures import Rng

# The index finger's outer edge, the bottoms of the three gaps, and the little finger's outer edge.
_ROOTS = np.array([-33 + 6j, -11 + 0j, 10.5 + 0.5j, 29.5 + 9j, 45.5 + 20j])
_FINGER_LENGTHS = np.array([72, 80, 74, 59])
_JOINTS = np.array([0, 0.36, 0.67, 0.9])  # along a finger; the last is its tip's centre
_TAPER = np.array([1, 0.98, 0.86, 0.74])
_ULNAR_EDGE = np.array([48.5 + 36j, 49 + 58j, 46 + 82j, 39 + 101j])


class Limb(NamedTuple):
    joints: np.ndarray
    radii: np.ndarray


class Anatomy(NamedTuple):
    """`gaps` run from the bottom of each gap between two fingers, outwards."""

    palm: np.ndarray  # a polygon, clockwise from the index finger's outer edge
    fingers: list[Limb]
    thumb: Limb
    arm: Limb
    gaps: list[Limb]

    @property
    def key_points(self) -> np.ndarray:
        return self.palm[[1, 3]]


def jitter(rng: Rng, points: np.ndarray, deviation: float) -> np.ndarray:
    return points + rng.normal(0, deviation, (len(points), 2)) @ np.array([1, 1j])


def make_anatomy(rng: Rng) -> Anatomy:
    """Two in five have their fingers closed."""
    length = rng.uniform(0.82, 1.12)
    roots = jitter(rng, _ROOTS, 0.9)
    roots += 1j * rng.normal(0, 0.06) * roots.real
    spread = 0.0 if rng.random() < 0.4 else rng.uniform(0.02, 0.44)
    openings = np.maximum(spread * rng.uniform(0.3, 1.6, 3) * [1, 0.7, 1.2], 0)
    openings += rng.normal(-0.03, 0.03, 3) + (rng.random(3) < 0.1) * rng.uniform(0, 0.3, 3)
    leans = np.r_[0, np.cumsum(openings)]
    leans += rng.normal(0.03, 0.06) - leans[1:3].mean()
    slimness = rng.uniform(0.76, 1.04)
    lengths = _FINGER_LENGTHS * rng.uniform(0.7, 1.15) * rng.uniform(0.94, 1.06, 4)
    fingers = [_finger(rng, roots[n : n + 2], leans[n], lengths[n], slimness) for n in range(4)]
    gaps = []
    for n, opening in enumerate(openings):
        radius = max(0.5, 11 * (1 - slimness) * rng.uniform(0.3, 1) + 7 * opening)
        outwards = _heading(leans[n : n + 2].mean())
        joints = roots[n + 1] + outwards * np.array([radius, 14, 48])
        gaps.append(Limb(joints, np.array([radius, 0.8 * radius, 0.4])))

    def stretched(points: np.ndarray) -> np.ndarray:
        return points.real + 1j * length * points.imag

    ulnar = stretched(jitter(rng, _ULNAR_EDGE, 1.3) + rng.normal(0, 2) * np.array([0.5, 1, 1, 1]))
    radial = stretched(jitter(rng, np.array([-20 + 103j, -35 + 52j, -36 + 24j]), 1.8))
    wrist = (ulnar[-1] + radial[0]) / 2
    arm_joints = wrist + np.array([0, 25, 150]) * _heading(np.pi + rng.normal(0, 0.22))
    arm_radii = abs(ulnar[-1] - radial[0]) / 2 * np.array([1, rng.uniform(0.85, 1), 1.3])
    palm = np.r_[roots, ulnar, radial]
    return Anatomy(palm, fingers, _thumb(rng, radial[0]), Limb(arm_joints, arm_radii), gaps)


def _heading(lean: float | np.ndarray) -> np.ndarray:
    """The unit vector that leans that many radians clockwise from the fingers' direction."""
    return np.asarray(-1j * np.exp(1j * lean))


def _finger(rng: Rng, edges: np.ndarray, lean: float, length: float, slimness: float) -> Limb:
    bends = lean + np.cumsum(rng.normal(0, 0.025, 3))
    bones = length * np.diff(_JOINTS) * _heading(bends)
    radius = np.clip(abs((edges[1] - edges[0]).real) / 2, 8.5, 12)
    radii = radius * _TAPER * np.r_[1, slimness * rng.uniform(0.95, 1.05, 3)]
    return Limb(edges.mean() + np.r_[0, np.cumsum(bones)], radii)


def _thumb(rng: Rng, wrist_edge: complex) -> Limb:
    opening = rng.uniform(0, 1)
    leans = -np.array([0.45 + 0.6 * opening, 0.1 + 1.1 * opening, 1.3 * opening])
    bones = np.array([42, 33, 24]) * rng.uniform(0.8, 1.1) * _heading(leans + rng.normal(0, 0.1, 3))
    radii = np.array([21, 15.5, 11.5, 9]) * rng.uniform(0.85, 1.12)
    return Limb(wrist_edge + 11 - 15j + np.r_[0, np.cumsum(bones)], radii)
