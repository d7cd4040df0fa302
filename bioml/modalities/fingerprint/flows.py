"""Synthetic ridge flows at any turn, for the compass to learn from. No ridges are grown.

Places are complex numbers, as in `patterns`. A rolled print is about 1 wide.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex
from scipy import ndimage

from bioml.modalities.fingerprint.compass import KINDS, SIDE
from bioml.modalities.fingerprint.patterns import CLASSES, Pattern, draw_pattern
from bioml.modalities.fingerprint.synthetic import smooth_noise

_KIND_SHARES = 0.76, 0.16, 0.08
_CLASS_SHARES = 0.14, 0.12, 0.23, 0.23, 0.28
_FRAMED_SHARE = 0.25
_WELL_IN_VIEW = 0.12  # from the pattern's centre to the outline
_RIM = np.exp(2j * np.pi * np.arange(40) / 40)


class Example(NamedTuple):
    """`kind` and `label` are numbers in `KINDS` and `CLASSES`. The last three need one print."""

    flow: Complex[np.ndarray, "48 48"]
    kind: int
    turn: float
    label: int
    centred: float


class Touch(NamedTuple):
    """One finger on a surface. `outline` is convex, and about the pattern's centre."""

    pattern: Pattern
    label: int
    outline: np.ndarray
    turn: float
    place: complex = 0j

    @property
    def placed_outline(self) -> np.ndarray:
        return self.outline * np.exp(1j * self.turn) + self.place


def draw_example(rng: np.random.Generator) -> Example:
    kind = KINDS[rng.choice(len(KINDS), p=_KIND_SHARES)]
    first = _draw_touch(rng, rng.uniform(0, 2 * np.pi), whole=kind == "several")
    touches = _side_by_side(first, rng) if kind == "several" else [first]
    places = _grid(touches, rng)
    flow = np.zeros((SIDE, SIDE), complex)
    for touch in touches:
        own = (places - touch.place) * np.exp(-1j * touch.turn)
        angles = _texture(rng) if kind == "none" else _ridges(touch.pattern, own, rng)
        inside = _depth(touch.outline, own) + 0.015 * smooth_noise(rng, 7, SIDE) > 0
        flow[inside] = -np.exp(2j * angles[inside])
    if rng.random() < _FRAMED_SHARE:
        flow = _framed(flow, first.turn, rng)
    centred = np.clip(_depth(first.outline, np.zeros(1))[0] / _WELL_IN_VIEW, 0, 1)
    return Example(_worn(flow, rng), KINDS.index(kind), first.turn, first.label, float(centred))


def _draw_touch(rng: np.random.Generator, turn: float, *, whole: bool) -> Touch:
    """A rolled print, a flat one, or a fragment such as a fingertip leaves."""
    uniform = rng.uniform
    style = rng.choice(
        ["rolled", "flat", "fragment"], p=[0.4, 0.45, 0.15] if whole else [0.42, 0.4, 0.18]
    )
    if style == "rolled":
        radii = uniform(0.28, 0.58), uniform(0.34, 0.58)
        middle = complex(rng.normal(0, 0.08), rng.normal(0.04, 0.11))
        squareness = uniform(2.2, 6)
    elif style == "flat":
        radii = uniform(0.18, 0.34), uniform(0.26, 0.48)
        middle = complex(rng.normal(0, 0.06), rng.normal(0.02, 0.13))
        squareness = uniform(2, 3.5)
    else:
        radii = uniform(0.16, 0.34), uniform(0.16, 0.34)
        middle = complex(rng.normal(0, 0.14), rng.normal(-0.14, 0.2))
        squareness = uniform(2, 3)
    rim = _RIM / (np.abs(_RIM.real) ** squareness + np.abs(_RIM.imag) ** squareness) ** (
        1 / squareness
    )
    taper = 1 + rng.normal(0.06, 0.1) * rim.imag
    outline = radii[0] * rim.real * taper + 1j * radii[1] * rim.imag
    outline *= np.exp(1j * rng.normal(0, 0.5 if rng.random() < 0.3 else 0.12))
    for _ in range(rng.poisson(0.7)):  # The image's edge, or a smudge, cuts a part off.
        direction = np.exp(1j * uniform(0, 2 * np.pi))
        along = (outline / direction).real
        outline -= direction * np.maximum(along - uniform(0.5, 1) * along.max(), 0)
    label = rng.choice(len(CLASSES), p=_CLASS_SHARES)
    return Touch(draw_pattern(CLASSES[label], rng), label, outline + middle, turn)


def _side_by_side(first: Touch, rng: np.random.Generator) -> list[Touch]:
    """Two to four prints that touch or nearly do, in a row or a block."""
    count = rng.choice([2, 3, 4], p=[0.75, 0.1, 0.15])
    row = np.exp(1j * (first.turn + rng.choice([0, 0, np.pi / 2]) + rng.normal(0, 0.2)))
    steps = [row, 1j * row, -row] if rng.random() < 0.5 else [row] * 3
    touches = [first]
    for step in steps[: count - 1]:
        turn = first.turn + rng.normal(0, 0.15 if rng.random() < 0.7 else 3)
        touch = _draw_touch(rng, turn, whole=True)
        last = touches[-1].placed_outline / step
        own = touch.placed_outline / step
        along = last.real.max() - own.real.min() + rng.uniform(-0.15, 0.2)
        aside = last.imag.mean() - own.imag.mean() + rng.normal(0, 0.08)
        touches.append(touch._replace(place=step * complex(along, aside)))
    return touches


def _grid(touches: Sequence[Touch], rng: np.random.Generator) -> np.ndarray:
    """The cells' places, in a square that just holds the prints."""
    rims = np.concatenate([touch.placed_outline for touch in touches])
    middle = complex(rims.real.min() + rims.real.max(), rims.imag.min() + rims.imag.max()) / 2
    side = max(np.ptp(rims.real), np.ptp(rims.imag)) * rng.uniform(0.95, 1.1)
    y, x = (np.indices((SIDE, SIDE)) + 0.5) / SIDE - 0.5
    return middle + side * (x + 1j * y + complex(*rng.normal(0, 0.015, 2)))


def _depth(outline: np.ndarray, places: np.ndarray) -> np.ndarray:
    """How far within a convex outline each place lies; negative outside."""
    normals = _RIM[::2]
    reach = (outline[:, None] / normals).real.max(axis=0)
    return np.min(reach - (places[..., None] * normals.conj()).real, axis=-1)


def _ridges(pattern: Pattern, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Real fingers vary more than the patterns do, so these are stretched and bent."""
    stretch = np.exp(rng.normal(0.05, 0.15))
    places = places.real * stretch + 1j * places.imag / stretch
    # Above the joint, ridges may sag under the pattern as well as run level.
    below = np.clip(places.imag / 0.3, 0, 1)
    places += (
        1j * below * (rng.normal(0.15, 0.3) * places.real**2 + rng.normal(0, 0.12) * places.real)
    )
    for knots, depth in ((3, 0.022), (7, 0.004)):
        places += depth * (smooth_noise(rng, knots, SIDE) + 1j * smooth_noise(rng, knots, SIDE))
    return pattern.angles(places) + rng.uniform(0, 0.12) * smooth_noise(rng, 5, SIDE)


def _texture(rng: np.random.Generator) -> np.ndarray:
    """The angles of what is no print: stripes, hair, cloth, or the grain of wood."""
    knots = int(rng.integers(2, 9))
    if rng.random() < 0.5:
        return rng.uniform(0, np.pi) + rng.uniform(0, 0.5) * smooth_noise(rng, knots, SIDE)
    swirls = smooth_noise(rng, knots + 2, SIDE) + 1j * smooth_noise(rng, knots + 2, SIDE)
    return np.angle(swirls + complex(*rng.normal(0, 0.6, 2))) / 2


def _framed(flow: np.ndarray, turn: float, rng: np.random.Generator) -> np.ndarray:
    """With a card's lines, or the edges of its ink, along some of its sides."""
    y, x = np.indices(flow.shape)
    square_to = rng.choice([0, turn]) + rng.normal(0, 0.1)
    for outward in np.exp(1j * square_to) * np.array([1, 1j, -1, -1j]):
        reach = ((x + 1j * y) / outward).real
        on_line = (flow != 0) & (reach > reach[flow != 0].max() - rng.uniform(-3, 5))
        flow = np.where(on_line, outward**2, flow)
    return flow


def _worn(flow: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As it is measured: with smudges, creases, pen strokes and noise, and through a window."""
    wear = rng.uniform(0, 1.2)
    inside = flow != 0
    clarity = rng.uniform(0.5, 0.9)
    smudges = np.maximum(smooth_noise(rng, int(rng.integers(4, 9)), SIDE), 0)
    flow = flow * np.maximum(clarity - wear * 0.3 * smudges, 0.03)
    y, x = np.indices(flow.shape)
    for _ in range(rng.poisson(1.5)):
        direction = np.exp(1j * rng.uniform(0, np.pi))
        line = (x + 1j * y - complex(*rng.uniform(0, SIDE, 2))) / direction
        on_line = (np.abs(line.imag) < rng.uniform(0.4, 1.3)) & (
            np.abs(line.real) < rng.uniform(3, 25)
        )
        flow[on_line] = -(direction**2) * rng.uniform(0, 0.8)
    knots = int(rng.integers(20, 40))
    flow += (0.03 + 0.13 * wear) * (
        smooth_noise(rng, knots, SIDE) + 1j * smooth_noise(rng, knots, SIDE)
    )
    return ndimage.gaussian_filter(flow * inside, rng.uniform(0.5, 1.1)).astype(np.complex64)
