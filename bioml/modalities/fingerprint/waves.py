"""Where an image shows ridges: the strongest wave in each window's spectrum."""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, sparse

CELL = 8  # pixels from one window to the next
_WINDOW = 24  # pixels
_FEWEST_WAVES = 1.9  # across a window
_MOST_WAVES = 9.5
_FLANK = 3  # bins from a peak to where a pure wave has no power left
_ROWS_AT_ONCE = 8  # of cells, so that their spectra stay in the cache
_TINY = 1e-12


class Waves(NamedTuple):
    """One value for each cell of an image.

    Attributes:
        purity: The share of the slopes' power that is in the wave. It is near 1 for clear ridges,
            and near 0 for paper, noise, an edge or a line.
        amplitude: In grey levels.
        period: In pixels.
        doubled: exp(2it), where t is the direction across the ridges.
        grey: The window's mean.
        activity: The power of all its slopes.
    """

    purity: Float[np.ndarray, "y x"]
    amplitude: Float[np.ndarray, "y x"]
    period: Float[np.ndarray, "y x"]
    doubled: Complex[np.ndarray, "y x"]
    grey: Float[np.ndarray, "y x"]
    activity: Float[np.ndarray, "y x"]


class _Bins(NamedTuple):
    """The bins of a spectrum in which ridges can peak, and what to sum for each."""

    waves: np.ndarray  # across a window, as x + iy
    slopes: np.ndarray  # For every bin of the spectrum, what makes its power that of the slopes.
    sums: sparse.csr_array  # (3 * bins, spectrum): round the bin, its inner and its outer flank


def find_waves(image: Float[np.ndarray, "h w"]) -> Waves:
    """For periods of 2.5 to 12 pixels. The image's sides must be multiples of `CELL`."""
    padded = np.pad(image, (_WINDOW - CELL) // 2, "reflect")
    windows = sliding_window_view(padded, (_WINDOW, _WINDOW))[::CELL, ::CELL]
    tops = range(0, len(windows), _ROWS_AT_ONCE)
    bands = [_strongest(windows[top : top + _ROWS_AT_ONCE]) for top in tops]
    return Waves(
        *(np.concatenate(part).reshape(windows.shape[:2]) for part in zip(*bands, strict=True))
    )


def _strongest(windows: Float[np.ndarray, "rows columns 24 24"]) -> Waves:
    bins = _bins()
    bell = np.hanning(_WINDOW + 2)[1:-1].astype(np.float32)
    taper = np.outer(bell, bell) / bell.sum() ** 2
    # With the windows on the last axis, each step runs on many at once.
    windows = windows.transpose(2, 3, 0, 1).reshape(_WINDOW, _WINDOW, -1)
    grey = np.einsum("yxn,yx->n", windows, taper)
    spectra = fft.rfft2((windows - grey) * taper[..., None], axes=(0, 1)).reshape(-1, len(grey))
    power = (spectra.real**2 + spectra.imag**2) * bins.slopes[:, None]
    peak, inner, outer = np.split(bins.sums @ power, 3)
    # An edge or a line spreads its power along a ray, so it does not stand above its flanks.
    excess = peak - np.maximum(inner, outer)
    best = excess.argmax(axis=0)
    strength = np.maximum(excess.max(axis=0), 0)
    waves = bins.waves[best]
    activity = power.sum(axis=0)
    return Waves(
        purity=2 * strength / (activity + _TINY),
        amplitude=4 / 3 * np.sqrt(strength) / np.abs(waves),
        period=_WINDOW / np.abs(waves),
        doubled=(waves / np.abs(waves)) ** 2,
        grey=grey,
        activity=activity,
    )


@cache
def _bins() -> _Bins:
    across = np.arange(_WINDOW // 2 + 1)
    down = fft.fftfreq(_WINDOW, 1 / _WINDOW)
    every = (across + 1j * down[:, None]).ravel()
    waves = every[(np.abs(every) > _FEWEST_WAVES) & (np.abs(every) < _MOST_WAVES)]
    # The real transform holds half of the spectrum, so most bins stand for their opposites too.
    copies = np.where(every.real % (_WINDOW // 2) == 0, 1, 2)
    step = _FLANK * waves / np.abs(waves)
    inner = np.where(np.abs(waves) > _FLANK, waves - step, 0)
    centres = np.concatenate([waves, inner, waves + step])
    distances = np.minimum(np.abs(every[:, None] - centres), np.abs(every[:, None] + centres))
    sums = np.clip(2.2 - distances, 0, 1) / 2
    slopes = copies * np.abs(every) ** 2
    return _Bins(waves, slopes.astype(np.float32), sparse.csr_array(sums.T, dtype=np.float32))
