"""Whether one print lies on another, so that two sets of ridges cross in the same place.

The windows hold 8 ridges. Those of `waves` hold too few to part two directions.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from bioml.data.images import resize
from bioml.modalities.fingerprint.finder import grown, within
from bioml.modalities.fingerprint.framing import Frame

_PERIOD = 4.0  # pixels, to which the ridges are scaled
_WINDOW = 32  # pixels
_STEP = 16
_RIM = 5  # ridges that are left out, as creases cross them most there
_PERIOD_RATIO = 1.5  # by which either print's period may differ from the usual one
_LEAST_SINE = 0.55  # of the angle at which ridges cross
_FLANK = 3  # bins from a peak to where a pure wave has no power left
_LEAST_PURITY = 0.06  # of the weaker wave, as far as neighbouring windows agree on both


class _Bins(NamedTuple):
    """Those in which ridges can peak. The last two weigh a spectrum's power."""

    doubled: Complex[np.ndarray, " bins"]
    crosses: Bool[np.ndarray, "bins bins"]
    sums: Float[np.ndarray, "spectrum sums"]  # round each bin, its inner and its outer flank
    total: Float[np.ndarray, " spectrum"]


def crossed_share(frame: Frame, period: float) -> float:
    """The share of the print that shows two waves. `period` is in the image's pixels."""
    zoom = _PERIOD / period * abs(frame.step)
    shape = np.round(np.multiply(frame.pixels.shape, zoom))
    small = resize(frame.pixels, *np.maximum(shape, _WINDOW))
    windows = sliding_window_view(small, (_WINDOW, _WINDOW))[::_STEP, ::_STEP]
    y, x = np.indices(windows.shape[:2]) * _STEP + _WINDOW / 2
    inside = within(grown(zoom * frame.outline, -_RIM * _PERIOD), x + 1j * y)
    if not inside.any():
        return 0.0
    crossings = np.zeros(inside.shape, complex)
    crossings[inside] = _crossings(windows[inside])
    agreed = np.abs(ndimage.uniform_filter(crossings, 3, mode="constant"))
    return float(np.mean(agreed[inside] > _LEAST_PURITY))


def _crossings(windows: Float[np.ndarray, "n 32 32"]) -> Complex[np.ndarray, " n"]:
    """The weaker wave's purity, at an angle that is the same whichever of the two is weaker."""
    bins = _bins()
    bell = np.hanning(_WINDOW + 2)[1:-1].astype(np.float32)
    tapered = (windows - windows.mean(axis=(1, 2), keepdims=True)) * np.outer(bell, bell)
    power = np.abs(fft.rfft2(tapered)).reshape(len(windows), -1) ** 2
    peak, inner, outer = np.split(power @ bins.sums, 3, axis=1)
    excess = peak - np.maximum(inner, outer)  # A crease does not stand above its flanks.
    first = excess.argmax(axis=1)
    rivals = excess * bins.crosses[first]
    purity = rivals.max(axis=1) / (power @ bins.total + 1e-12)
    return np.asarray(purity * bins.doubled[first] * bins.doubled[rivals.argmax(axis=1)])


@cache
def _bins() -> _Bins:
    every = (np.arange(_WINDOW // 2 + 1) + 1j * fft.fftfreq(_WINDOW, 1 / _WINDOW)[:, None]).ravel()
    usual = _WINDOW / _PERIOD
    is_ridges = (np.abs(every) > usual / _PERIOD_RATIO) & (np.abs(every) < usual * _PERIOD_RATIO)
    waves = every[is_ridges]
    directions = waves / np.abs(waves)
    centres = np.concatenate([waves, waves - _FLANK * directions, waves + _FLANK * directions])
    distances = np.minimum(np.abs(every[:, None] - centres), np.abs(every[:, None] + centres))
    # The first column of a real transform holds each wave twice.
    weights = np.abs(every) * np.where(every.real == 0, 0.5, 1)
    return _Bins(
        doubled=directions**2,
        crosses=np.abs((directions[:, None] / directions).imag) > _LEAST_SINE,
        sums=(np.clip(2 - distances, 0, 1) * weights[:, None]).astype(np.float32),
        total=(weights * is_ridges).astype(np.float32),
    )
