"""Orientation fields of the five classes, from cores and deltas.

Places are complex numbers: x + iy, with y downwards, in frame widths from the pattern's centre.
The zero-pole model of Sherlock and Monro gives level ridges far from the singular points; bending
its plane turns those into a fingertip's arches, and keeps the class.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

CLASSES = ("A", "T", "L", "R", "W")  # arch, tented arch, left loop, right loop, whorl


class Pattern(NamedTuple):
    cores: list[complex]
    deltas: list[complex]
    base: float  # the row below which ridges run level
    rise: float  # how steeply they arch above it
    peak: float  # the width of the lowest arches
    flank: float  # radians by which the sides fall more steeply still
    lean: float
    narrowing: float  # of the middle, which makes a loop's ridges run side by side
    twist: float  # of the middle, in radians
    mirrored: bool

    def angles(self, places: Complex[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
        """The ridges' angle on a pixel grid whose points lie at these places."""
        places = -places.conj() if self.mirrored else places
        plane = self._unbend(places)
        cores, deltas = (self._unbend(np.array(points, complex)) for points in self[:2])
        turns = [np.angle(plane - core) for core in cores] + [-np.angle(plane - d) for d in deltas]
        height = self._height(places)
        flanks = (
            self.flank * np.tanh(height / 0.22) * np.tanh(places.real / (0.1 + 0.7 * height**2))
        )
        across = np.exp(-1j * (flanks + sum(turns) / 2))
        down, right = ((across * slope).imag for slope in np.gradient(plane))
        return np.arctan2(-right, down)

    def _height(self, places: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, 15 * (self.base - places.imag)) / 15

    def _unbend(self, places: np.ndarray) -> np.ndarray:
        places = places * np.exp(1j * self.twist * np.exp(-(np.abs(places / 0.2) ** 2)))
        height = self._height(places)
        x = places.real + self.lean * places.imag
        fall = 1 - (1 + (x / (self.peak + 1.1 * height**2)) ** 2) ** -0.5
        middle = 0.15 * self.narrowing * np.tanh(x / 0.15)
        return x + middle + 1j * (places.imag - self.rise * height * fall)


def draw_pattern(label: str, rng: np.random.Generator) -> Pattern:
    """Loops are drawn as left ones, which open to the left and have their delta on the right."""
    uniform = rng.uniform
    cores: list[complex] = []
    deltas: list[complex] = []
    base, rise, peak, twist = uniform(0.2, 0.4), uniform(0.5, 1.3), uniform(0.12, 0.3), 0.0
    if label == "A":
        rise, peak = uniform(0.5, 1.8), uniform(0.09, 0.28)
    elif label == "T" and rng.random() < 0.25:  # an upthrust without a recurve
        base, rise, peak = uniform(0.1, 0.25), uniform(1.3, 2.4), uniform(0.02, 0.06)
    elif label == "T":
        cores, deltas = [0j], [complex(uniform(-0.005, 0.02), 0.008 + 0.11 * uniform() ** 1.5)]
        rise, peak, twist = uniform(0.9, 1.9), uniform(0.06, 0.2), rng.normal(0, 0.12)
    elif label in ("L", "R"):
        size = uniform() ** 1.5
        aside = 0.02 + size * uniform(0.1, 0.33)
        cores, deltas = [0j], [complex(aside, uniform(0.04, 0.15) + size * uniform(0.1, 0.32))]
        rise, twist = uniform(0.6, 1.8 - size), rng.normal(0, 0.2)
    else:
        half = (0.005 + 0.11 * uniform() ** 2) * np.exp(1j * rng.normal(np.pi / 2, 0.6))
        pocket = rng.random() < 0.2
        near = uniform(0.06, 0.14) if pocket else uniform(0.15, 0.4)
        cores = [half / (1 + pocket), -half / (1 + pocket)]
        deltas = [
            complex(x, uniform(0.1, 0.26) + 0.4 * abs(x) * uniform())
            for x in (-near, uniform(0.15, 0.42))
        ]
        rise, twist = uniform(0.2, 0.9), rng.normal(0, 0.35)
    if deltas:
        base = max(delta.imag for delta in deltas) + uniform(0.0, 0.2)
    flank = uniform(0, 0.4) + {"A": 0.05, "T": 0.2, "W": 0}.get(label, 0.1)
    mirrored = label == "R" or (label != "L" and rng.random() < 0.5)
    lean, narrowing = (
        rng.normal(0.1 * (label in ("L", "R")), 0.12),
        uniform(0, 1.0 if cores else 0.4),
    )
    return Pattern(cores, deltas, base, rise, peak, flank, lean, narrowing, twist, mirrored)
