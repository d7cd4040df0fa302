"""How good a crop of an ear is, and whether it shows an ear at all."""

from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from bioml.jobs.quality import Factors, ramp
from bioml.runtime.errors import AcquisitionError

_ROWS, _COLUMNS = 128, 88  # A crop is measured at this size, whatever its shape.
_SIGMAS = 0.7, 1.5, 3, 6, 12  # pixels, between which the four bands of detail lie
_INNER = slice(_ROWS // 8, -_ROWS // 8), slice(_COLUMNS // 8, -_COLUMNS // 8)
# Edges are measured at half of that size, where the rim is an ellipse round the concha.
_MIDDLE = slice(10, -10), slice(7, -7)
_CONCHAS = slice(14, -14), slice(9, -9)  # the places that are tried
_RIM_RADII = 3, 19  # columns
_RIM_ASPECT = 0.55
_TINY = 1e-9


class Measures(NamedTuple):
    """Ratios of amplitudes are logarithms. Agreements of edges' directions run up to 1."""

    grain: float  # the share of the deviation that is lost at that size, as ridges are
    fine: float  # the finest band of detail over the third
    middle: float  # the second over the coarsest
    contrast: float  # the third over the brightness
    evenness: float  # weak edges over strong ones
    centre: float  # the middle's edges over strong ones
    concentric: float  # how far edges circle one point
    parallel: float  # how far they all run one way
    square: float  # how far the strong ones are level or upright
    smooth: float  # how far they agree with their neighbours
    two_tone: float  # the share of the variance that lies between a dark and a bright part


def factors(measures: Measures, width: float) -> Factors:
    """`width` is the crop's shorter side in the photo. Half of AWE's crops have 63 or more."""
    return {
        "the ear is small: come closer": ramp(np.log2(width), fatal=2, perfect=6),
        "little detail: focus, or come closer": ramp(measures.fine, fatal=-2.2, perfect=-1.2),
        "faint: light the ear from one side": ramp(measures.contrast, fatal=-6, perfect=-3.6),
    }


def require_ear(measures: Measures) -> None:
    if kind := _other_kind(measures):
        raise AcquisitionError(f"no ear: it looks like {kind}; give a crop of one upright ear")


def measure(crop: Image.Image) -> Measures:
    from scipy import ndimage, signal
    from skimage.filters import threshold_otsu

    whole = crop.convert("L").convert("F")
    resized = whole.resize((_COLUMNS, _ROWS), Image.Resampling.BILINEAR)
    grey = np.asarray(resized) / 255
    blurs = np.array([ndimage.gaussian_filter(grey, sigma) for sigma in _SIGMAS])
    bands = [abs(band[_INNER]).mean() + _TINY for band in np.diff(blurs, axis=0)]
    small = blurs[1].reshape(_ROWS // 2, 2, _COLUMNS // 2, 2).mean(axis=(1, 3))
    small = ndimage.gaussian_filter(small, _SIGMAS[0])
    down, right = np.gradient(small)
    slope = np.hypot(down, right) + _TINY
    weak, firm, strong = np.percentile(slope, [30, 70, 95])
    # Squared, a direction is the same from either side of its edge.
    directions = ((right + 1j * down) / slope) ** 2
    weights = np.minimum(slope / firm, 1)
    edges = directions * weights
    circling = signal.fftconvolve(edges, _rim(), "same").real
    bright = small > threshold_otsu(small)
    between = np.mean((small - small.mean()) * bright) ** 2 / (bright.var() + _TINY)
    return Measures(
        grain=1 - blurs[0].std() / (np.asarray(whole).std() / 255 + _TINY),
        fine=np.log(bands[0] / bands[2]),
        middle=np.log(bands[1] / bands[3]),
        contrast=np.log(bands[2] / (grey.mean() + _TINY)),
        evenness=np.log(weak / strong + 0.01),
        centre=np.log(np.median(slope[_MIDDLE]) / strong + 0.01),
        concentric=circling[_CONCHAS].max() / weights.mean(),
        parallel=abs(edges.sum()) / weights.sum(),
        square=np.average(directions**2, weights=slope**2).real,
        smooth=abs(ndimage.gaussian_filter(edges, 2.5)).sum() / weights.sum(),
        two_tone=between / (small.var() + _TINY),
    )


def _other_kind(m: Measures) -> str | None:
    """The limits lie at the edge of AMI's and AWE's crops, of which each refuses a few in 1000."""
    if m.fine - 0.8 * m.middle + 4 * m.grain > 0.4:
        return "a fingerprint, or another fine pattern"
    if m.centre < -3.5:
        return "a small thing on a plain background"
    if m.parallel + 0.3 * m.square - 0.06 * m.evenness > 0.64:
        return "a hand, or stripes"
    if m.square + 0.85 * m.smooth + 0.7 * m.two_tone - 0.25 * m.centre > 1.86:
        return "a hand or a finger"
    if m.smooth - 0.62 * m.concentric - 0.11 * m.evenness > 0.92:
        return "a hand, or another smooth shape"
    if m.concentric - 0.47 * m.evenness < 0.83:
        return "a palm, or another even texture"
    return None


@cache
def _rim() -> np.ndarray:
    """A kernel that averages how far the edges round a point lie along ellipses."""
    y, x = np.mgrid[1 - _ROWS // 4 : _ROWS // 4, 1 - _COLUMNS // 4 : _COLUMNS // 4]
    places = x + 1j * _RIM_ASPECT * y
    ring = (abs(places) > _RIM_RADII[0]) & (abs(places) < _RIM_RADII[1])
    return np.exp(-2j * np.angle(places)) * ring / ring.sum()
