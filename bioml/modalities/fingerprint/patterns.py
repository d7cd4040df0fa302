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
        cores = self._unbend(np.array(self.cores, complex))
        deltas = self._unbend(np.array(self.deltas, complex))
        turns = [np.angle(plane - core) for core in cores]
        turns += [-np.angle(plane - delta) for delta in deltas]
        height = self._height(places)
        side = np.tanh(places.real / (0.1 + 0.7 * height**2))  # -1 on the left, 1 on the right
        flanks = self.flank * np.tanh(height / 0.22) * side
        across = np.exp(-1j * (flanks + sum(turns) / 2))
        down, right = ((across * slope).imag for slope in np.gradient(plane))
        return np.arctan2(-right, down)

    def _height(self, places: np.ndarray) -> np.ndarray:
        """Above the base, falling smoothly to 0 below it."""
        return np.logaddexp(0, 15 * (self.base - places.imag)) / 15

    def _unbend(self, places: np.ndarray) -> np.ndarray:
        """From the fingertip to the plane of the zero-pole model."""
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
    base = uniform(0.2, 0.4)
    rise = uniform(0.5, 1.3)
    peak = uniform(0.12, 0.3)
    twist = 0.0
    is_loop = label in ("L", "R")
    if label == "A":
        rise = uniform(0.5, 1.8)
        peak = uniform(0.09, 0.28)
    elif label == "T" and rng.random() < 0.25:  # an upthrust without a recurve
        base = uniform(0.1, 0.25)
        rise = uniform(1.3, 2.4)
        peak = uniform(0.02, 0.06)
    elif label == "T":
        cores = [0j]
        deltas = [complex(uniform(-0.005, 0.02), 0.008 + 0.11 * uniform() ** 1.5)]
        rise = uniform(0.9, 1.9)
        peak = uniform(0.06, 0.2)
        twist = rng.normal(0, 0.12)
    elif is_loop:
        size = uniform() ** 1.5
        aside = 0.02 + size * uniform(0.1, 0.33)
        below = uniform(0.04, 0.15) + size * uniform(0.1, 0.32)
        cores = [0j]
        deltas = [complex(aside, below)]
        rise = uniform(0.6, 1.8 - size)
        twist = rng.normal(0, 0.2)
    else:
        half = (0.005 + 0.11 * uniform() ** 2) * np.exp(1j * rng.normal(np.pi / 2, 0.6))
        is_central_pocket = rng.random() < 0.2
        left = uniform(0.06, 0.14) if is_central_pocket else uniform(0.15, 0.4)
        right = uniform(0.15, 0.42)
        shrink = 2 if is_central_pocket else 1
        cores = [half / shrink, -half / shrink]
        deltas = [complex(x, uniform(0.1, 0.26) + 0.4 * abs(x) * uniform()) for x in (-left, right)]
        rise = uniform(0.2, 0.9)
        twist = rng.normal(0, 0.35)
    if deltas:
        base = max(delta.imag for delta in deltas) + uniform(0.0, 0.2)
    flank = uniform(0, 0.4) + {"A": 0.05, "T": 0.2, "W": 0}.get(label, 0.1)
    mirrored = label == "R" if is_loop else rng.random() < 0.5
    lean = rng.normal(0.1 if is_loop else 0.0, 0.12)
    narrowing = uniform(0, 1.0 if cores else 0.4)
    return Pattern(cores, deltas, base, rise, peak, flank, lean, narrowing, twist, mirrored)
