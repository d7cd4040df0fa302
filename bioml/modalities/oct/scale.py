"""Measure the skin in a scan's own voxels, to tell how large those are."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

# In the networks' voxels: between the phantoms' medians and what ZJUT-EIFD gives.
_TEXTURE = 7.0
_GRAIN_ALONG = 1.15  # along a B-scan
_GRAIN_ACROSS = 0.7
_TEXTURE_WEIGHT = 0.65  # The texture is the skin's own; the grain is partly the scanner's.
_ALIKE = 1.35  # A texture that is less than this much longer one way is taken as round.
# The ridges' own shadows can give a texture in this range, so the speckle must bear it out.
_RIDGE_TEXTURES = 1.2, 2.0
_DISAGREEMENT = 3.0  # between two measures, at which neither is believed
_LAGS = 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 20, 24, 28, 34, 40
_NARROWEST = 32  # columns
_DERMIS_ROWS = 56
_SLAB = 8  # rows, of which two parts that share no speckle are taken
_GRAIN_SECTIONS = 12
# The correlation of one row's step with the next: -0.5 in white noise, and up to -0.22 in phantoms.
_SMOOTH_STEPS = -0.17
_RISE_ROWS = 2.0  # sigma of the filter that finds the junction
_LEAST_RISE = 0.12  # from the epidermis to the dermis, as a share of the latter


class Sizes(NamedTuple):
    """How many times as many voxels the skin's features span as in a phantom."""

    across: float  # from section to section
    along: float


def find_junction(skin: Float[np.ndarray, "sections depth columns"]) -> int | None:
    """The row of flattened skin at which the dim epidermis rises most steeply into the dermis."""
    counts = np.isfinite(skin).sum(axis=(0, 2))
    rows = np.count_nonzero(counts > counts.max() / 2)
    if not rows:
        return None
    profile = np.nansum(skin, axis=(0, 2)) / np.maximum(counts, 1)
    profile = ndimage.gaussian_filter1d(profile[:rows], _RISE_ROWS)
    rise = np.gradient(profile) if rows > 1 else profile
    past_surface = np.cumsum(rise < 0) > 0
    # The dermis stands highest above the darkest row before it.
    darkest = np.minimum.accumulate(np.where(past_surface, profile, np.inf))
    dermis = int(np.argmax(profile - darkest))
    if profile[dermis] - darkest[dermis] <= _LEAST_RISE * abs(profile[dermis]):
        return None
    trough = int(np.argmax(darkest == darkest[dermis]))
    return trough + int(rise[trough : dermis + 1].argmax())


def lateral_sizes(dermis: Float[np.ndarray, "sections depth columns"]) -> Sizes | None:
    """From the dermis of consecutive sections; None if it cannot tell.

    Ridges and papillae cast shadows into the dermis, whose width is its texture. Unlike the ridges'
    period, that shows in a few B-scans, and along the ridges as well as across them.
    """
    one, other = _independent_parts(dermis[:, :_DERMIS_ROWS])
    along = cache(partial(_variogram, one, other))
    across = cache(partial(_variogram, one.T, other.T))
    count, _, columns = dermis.shape
    length = _texture_length(along, columns)
    speckle = np.diff(dermis[:_GRAIN_SECTIONS, :_DERMIS_ROWS], axis=1)
    grain = _grain(speckle.T) / _GRAIN_ALONG
    pitch = 1.0
    if count > 1:
        grain_across = _grain(speckle) / _GRAIN_ACROSS
        pitch = _relative_pitch(along, across, count, columns)
        # Ridges that all run one way change the texture faster across them, but no sooner.
        witness = length / _texture_length(across, count)
        if np.isnan(witness):
            witness = grain / grain_across
        if pitch / witness > _DISAGREEMENT:  # The sections are not consecutive.
            return None
        is_unlike = min(pitch, witness) > _ALIKE or max(pitch, witness) < 1 / _ALIKE
        pitch = math.sqrt(pitch * witness) if is_unlike else 1.0
        grain = np.sqrt(grain * grain_across * pitch)
    texture = length / _TEXTURE
    if np.isnan(texture) and columns >= _NARROWEST and 1 / _ALIKE < grain < _ALIKE:
        texture = grain  # A single ridge can outweigh the texture of a small scan.
    if not 1 / _DISAGREEMENT < texture / grain < _DISAGREEMENT:
        return None
    if texture < _RIDGE_TEXTURES[1]:
        texture = min(texture, max(grain, _RIDGE_TEXTURES[0]))
    size = float(texture**_TEXTURE_WEIGHT * grain ** (1 - _TEXTURE_WEIGHT))
    return Sizes(size / pitch, size)


def is_oversampled(dermis: Float[np.ndarray, "sections depth columns"]) -> bool:
    """Whether its speckle spans more rows than any phantom's does."""
    steps = np.diff(dermis[:_GRAIN_SECTIONS, :_DERMIS_ROWS], axis=1)
    return _mean(steps[:, 1:] * steps[:, :-1]) > _SMOOTH_STEPS * _mean(steps**2)


def _independent_parts(dermis: np.ndarray) -> list[np.ndarray]:
    """Two views from above that share the shadows, but not the speckle."""
    place = np.arange(dermis.shape[1]) % _SLAB
    measured = np.isfinite(dermis).mean(axis=(0, 2))
    kept = measured >= 0.8 * measured.max()
    parts = [kept & (place < 3), kept & (place >= 4) & (place < 7)]
    return [dermis[:, rows].sum(axis=1) / max(rows.sum(), 1) for rows in parts]


def _variogram(one: np.ndarray, other: np.ndarray, lag: int) -> float:
    """The mean product of the two views' changes over `lag` columns."""
    return _mean((one[:, lag:] - one[:, :-lag]) * (other[:, lag:] - other[:, :-lag]))


def _texture_length(variogram: Callable[[int], float], columns: int) -> float:
    """The lag at which the variogram stops more than doubling with it."""
    lags = [lag for lag in _LAGS if 3 * lag <= columns and variogram(2 * lag) > 0]
    ratios = np.array([variogram(lag) / variogram(2 * lag) for lag in lags])
    crossings = np.flatnonzero((ratios[:-1] < 0.5) & (ratios[1:] >= 0.5))
    if not len(crossings):
        return np.nan
    pair = slice(crossings[0], crossings[0] + 2)
    return float(np.interp(0.5, ratios[pair], lags[pair]))


def _relative_pitch(
    along: Callable[[int], float], across: Callable[[int], float], count: int, columns: int
) -> float:
    """How many columns change the texture as much as one step to the next section does."""
    lags = [lag for lag in _LAGS if lag < columns]
    rising = np.sqrt(np.fmax.accumulate([0, *map(along, lags)]))
    pitches = [
        np.interp(np.sqrt(np.fmax(across(step), 0)), rising, [0, *lags]) / step
        for step in (1, 2, 3)
        if step < count
    ]
    return float(np.median(pitches)) or 1.0


def _grain(speckle: np.ndarray) -> float:
    """The sigma of the speckle's correlation along the first axis, taken as Gaussian."""
    power = _mean(speckle**2)
    for lag in range(1, min(len(speckle), _GRAIN_SECTIONS)):
        correlation = _mean(speckle[lag:] * speckle[:-lag]) / power
        if correlation < 0.6:
            break
    return float(lag / np.sqrt(-2 * np.log(np.clip(correlation, 0.03, 0.99))))


def _mean(values: np.ndarray) -> float:
    measured = values[np.isfinite(values)]
    return float(measured.mean()) if measured.size else np.nan
