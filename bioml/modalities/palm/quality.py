"""How good a palm's ROI is, and whether its skin shows through what the sensor adds."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from bioml.jobs.quality import Factors, ramp

OVEREXPOSED = "overexposed, or partly blank: lower the exposure"

_GRAIN, _CREASES, _LIGHT = 0.7, 2.2, 6.0  # sigmas, in pixels
_PLACES = np.s_[4:-4:2]  # the rows and columns that are measured
_BLACK_OFFSET = 0.02  # share of the mean added before the log, so that noise in black stays small
_SPOT = 0.8  # usual curvatures, along the flatter axis and beyond
_PADDING = 0.1  # of the mean brightness
_PADDING_REACH = 9  # pixels across
_WHITE = 0.98  # grey level
_MOST_WHITE = 0.25  # share of the ROI
_TINY = 1e-6


class Measures(NamedTuple):
    """Of the ROI's logarithm. Ratios are logarithms too."""

    contrast: float  # the usual curvature at the scale of creases
    noise: float  # that of the grain over it
    relief: float  # the strong curvatures over it
    shading: float  # the light's steep slopes over it
    shadow: float  # the light's standard deviation
    spots: float  # the share of places that curve alike along both axes
    square: float  # how far the grain is level or upright, from -1 to 1
    clipped: float  # the share of places that are black or white


class _Curvature(NamedTuple):
    """The Hessian's eigenvalues, times sigma squared, are `mean` plus and minus `abs(split)`."""

    mean: Float[np.ndarray, "y x"]
    split: np.ndarray  # complex, with twice the larger one's angle

    @property
    def steepest(self) -> Float[np.ndarray, "y x"]:
        return np.asarray(abs(self.mean) + abs(self.split))


def assess(roi: Float[np.ndarray, "128 128"]) -> Factors:
    measures = measure(roi)
    patterns = _patterns(measures)
    capture = _capture(measures)
    if is_overexposed(roi):  # The rims of the white parts look like specks, but are none.
        return {**capture, OVEREXPOSED: capture[OVEREXPOSED] * math.prod(patterns.values())}
    return {**patterns, **capture}


def assess_capture(roi: Float[np.ndarray, "128 128"]) -> Factors:
    """For features that can learn to see through a sensor's patterns."""
    return _capture(measure(roi))


def is_overexposed(roi: Float[np.ndarray, "h w"]) -> bool:
    return bool(np.mean(roi > _WHITE) > _MOST_WHITE)


def _patterns(m: Measures) -> Factors:
    """What strangers could share. The fatal values lie just past those of any clean palm tried."""
    # A fixed mottle has no lines that stand out, more spots than skin, and drowns the shading.
    creases = m.relief - 10 * m.spots + 0.1 * min(m.shading, 1.2)
    return {
        "noisy: add light, or lower the gain": ramp(m.noise, fatal=0.75, perfect=0.25),
        "blocks or stripes: compress less, or check the sensor": ramp(
            m.square, fatal=0.8, perfect=0.55
        ),
        "specks or blocks: clean the glass, or compress less": ramp(
            m.spots, fatal=0.03, perfect=0.021
        ),
        "no creases stand out: focus, and clean the glass": ramp(creases, fatal=0.55, perfect=0.67),
    }


def _capture(m: Measures) -> Factors:
    return {
        "faint: focus, or add light": ramp(m.contrast, fatal=-8.5, perfect=-4.3),
        "blurred or harshly lit: focus, and light it evenly": ramp(m.shading, fatal=6, perfect=1),
        "partly in shadow: open the hand, and light it evenly": ramp(
            m.shadow, fatal=2.5, perfect=0.1
        ),
        OVEREXPOSED: ramp(m.clipped, fatal=0.8, perfect=0),
    }


def measure(roi: Float[np.ndarray, "128 128"]) -> Measures:
    lifted = np.maximum(roi + _BLACK_OFFSET * roi.mean(), _TINY)
    logarithm = np.log(lifted, dtype=np.float32)
    places = roi[_PLACES, _PLACES]
    clipped = (places == roi.min()) | (places == roi.max())
    skin = clipped if clipped.all() else ~clipped
    grain, creases = _curvature(logarithm, _GRAIN), _curvature(logarithm, _CREASES)
    steepest = creases.steepest
    usual = _quantile(steepest[skin], 0.5)
    # The edge of black padding is no stripe.
    padding = roi < _PADDING * roi.mean()
    if padding.any():
        padding = ndimage.maximum_filter(padding, _PADDING_REACH)
    splits = grain.split[~padding[_PLACES, _PLACES]]
    blur = _filter(len(roi), _LIGHT, 0)[::2]
    light = blur @ logarithm @ blur.T
    return Measures(
        contrast=np.log(usual),
        noise=np.log(_quantile(grain.steepest[skin], 0.5) / usual),
        relief=np.log(_quantile(steepest, 0.95) / usual),
        shading=np.log(_quantile(np.hypot(*np.gradient(light)), 0.95) / usual),
        shadow=light.std(),
        spots=np.mean(abs(creases.mean) - 2 * abs(creases.split) > _SPOT * usual),
        square=np.sum(splits**2).real / (np.sum(abs(splits) ** 2) + _TINY),
        clipped=clipped.mean(),
    )


def _curvature(logarithm: np.ndarray, sigma: float) -> _Curvature:
    blur, slope, bend = (_filter(len(logarithm), sigma, order) for order in range(3))
    down = bend @ logarithm @ blur.T
    across = blur @ logarithm @ bend.T
    mixed = slope @ logarithm @ slope.T
    return _Curvature((across + down) / 2, (across - down) / 2 + 1j * mixed)


def _quantile(values: np.ndarray, share: float) -> float:
    """Above 0, and several times faster than NumPy's."""
    rank = int(share * values.size)
    return float(np.partition(values, rank, axis=None)[rank]) + _TINY


@cache
def _filter(side: int, sigma: float, order: int) -> Float[np.ndarray, "places side"]:
    """A Gaussian's derivative as a matrix, which is faster than a convolution."""
    blur = ndimage.gaussian_filter1d(np.eye(side), sigma, axis=0)
    taps = sigma**order * ndimage.gaussian_filter1d(np.eye(side), sigma, axis=0, order=order)
    if order:  # A truncated derivative answers to brightness.
        taps -= taps.sum(axis=1, keepdims=True) * blur
    return np.asarray(taps[_PLACES], np.float32)
