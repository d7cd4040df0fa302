"""Removal of the straight, evenly spaced bands that a flickering lamp leaves in an image.

Bands multiply the scene, so in its logarithm they are a plane wave and its harmonics. Creases,
veins and edges have peaks in the spectrum too, but only bands keep their phase from tile to tile.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from scipy import fft, ndimage

from bioml.data.images import resize

_LARGEST_SIDE = 1024  # pixels searched; finer bands than those do not survive in a ROI
_SMALLEST_SIDE = 24
_WHITE = 0.995  # Clipped pixels show no bands.
_DIM = 0.5  # of the bright level; darker pixels count less, as their logarithm is noisy
_STEEP = 4  # median slopes; steeper ones are edges, and are cut down to that
_FEWEST_PERIODS = 2.5  # across the image; fewer cannot be told from shading
_CANDIDATES = 3
_LEAST_PEAK = 9  # times the power around it, which noise reaches in about one bin of 10,000
_TILES = 6  # along each side
_LEAST_COHERENCE = 9  # standard errors; real palms and fingers reach 8.8
_LEAST_SLOW_COHERENCE = 12  # for under one period a tile, where a finger's edges reach 9.3
_LEAST_DEPTH = 0.008  # share of the brightness
_MOST_HARMONICS = 15
_MOST_ROUNDS = 6


class _Slopes(NamedTuple):
    """The logarithm's steps to the next row and column, times each pixel's weight."""

    steps: Float[np.ndarray, "2 h w"]
    weights: Float[np.ndarray, "h w"]


def without_bands(image: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    """A grey image in [0, 1], less its bands of any direction, period and waveform.

    An image that has none is returned itself, so `is` tells whether there were any.
    """
    if min(image.shape) < _SMALLEST_SIDE:
        return image
    zoom = _LARGEST_SIDE / max(image.shape)
    small = resize(image, *np.multiply(image.shape, zoom)) if zoom < 1 else image
    bands = _find_bands(small.astype(np.float32, copy=False))
    if bands is None:
        return image
    gain = np.exp(bands).astype(np.float32)
    if zoom < 1:
        gain = resize(gain, *image.shape)
    return np.where(image < _WHITE, np.minimum(image / gain, 1), image)


def _find_bands(image: np.ndarray) -> Float[np.ndarray, "h w"] | None:
    """What the bands add to the logarithm. Each round fits what the last ones left."""
    bright = _quantile(image, 0.9)
    if not bright > 0:
        return None
    logarithm = np.log(np.maximum(image, bright / 100))
    weights = np.minimum(image / (_DIM * bright), 1) ** 2 * (image < _WHITE)
    weights = np.minimum(weights[:-1, :-1], np.minimum(weights[1:, :-1], weights[:-1, 1:]))
    if not weights.any():
        return None
    bands = None
    for _ in range(_MOST_ROUNDS):
        slopes = _slopes(logarithm if bands is None else logarithm - bands, weights)
        least_depth = _LEAST_DEPTH if bands is None else _LEAST_DEPTH / 4
        frequency = _strongest_wave(slopes, least_depth)
        if frequency is None:
            break
        wave = _waveform(slopes, frequency)
        bands = wave if bands is None else bands + wave
    return bands


def _slopes(logarithm: np.ndarray, weights: np.ndarray) -> _Slopes:
    steps = np.stack([logarithm[1:, :-1], logarithm[:-1, 1:]])
    steps -= logarithm[:-1, :-1]
    some = np.s_[::3, ::3]
    limit = _STEEP * _quantile(abs(steps[:, *some]).max(axis=0) * weights[some], 0.75)
    np.clip(steps, -limit, limit, out=steps)
    steps *= weights
    # An even slope is shading, and would leak into the slow waves.
    steps -= steps.sum(axis=(1, 2), keepdims=True) / weights.sum() * weights
    return _Slopes(steps, weights)


def _quantile(values: np.ndarray, share: float) -> np.floating:
    """Of a few thousand of the values, for speed."""
    stride = max(1, int(np.sqrt(values.size) / 48))
    some = values[::stride, ::stride].ravel()
    rank = int(share * len(some))
    return np.partition(some, rank)[rank]


def _strongest_wave(slopes: _Slopes, least_depth: float) -> Float[np.ndarray, "2"] | None:
    """Its frequency, in radians a row and a column."""
    for peak in _peaks(slopes, least_depth):
        frequency = _refined(slopes, peak)
        depth = abs(_amplitude(slopes, frequency))
        periods = np.hypot(*frequency * slopes.weights.shape) / (2 * np.pi)
        least_coherence = _LEAST_COHERENCE if periods > _TILES else _LEAST_SLOW_COHERENCE
        if depth > least_depth and _coherence(slopes, frequency) > least_coherence:
            return frequency
    return None


def _peaks(slopes: _Slopes, least_depth: float) -> list[np.ndarray]:
    """The frequencies that stand out most from those around them."""
    shape = [fft.next_fast_len(side, real=True) for side in slopes.weights.shape]
    power = np.square(abs(fft.rfft2(slopes.steps, shape))).sum(axis=0)
    rows = 2 * np.pi * fft.fftfreq(shape[0]).astype(np.float32)
    columns = 2 * np.pi * fft.rfftfreq(shape[1]).astype(np.float32)
    gains = np.add.outer(2 - 2 * np.cos(rows), 2 - 2 * np.cos(columns))
    # A wave that falls between bins shows there at 0.4 of its depth, or more.
    least_power = (0.4 * least_depth * slopes.weights.sum() / 2) ** 2
    y, x = np.nonzero(power > least_power * gains)
    periods = np.hypot(np.minimum(y, shape[0] - y), x)
    wanted = (periods >= _FEWEST_PERIODS) & ((x > 0) | (rows[y] > 0) | (2 * y == shape[0]))
    y, x = y[wanted], x[wanted]
    if not len(y):
        return []
    around = ndimage.uniform_filter(power, 9, mode=("wrap", "mirror"))
    heights = power[y, x] / around[y, x]
    best = np.argsort(-heights)[:_CANDIDATES]
    best = best[heights[best] > _LEAST_PEAK]
    return list(np.stack([rows[y[best]], columns[x[best]]], axis=1))


def _carriers(frequencies: np.ndarray, length: int) -> Complex[np.ndarray, "n length"]:
    return np.exp(-1j * np.outer(frequencies, np.arange(length))).astype(np.complex64)


def _refined(slopes: _Slopes, frequency: np.ndarray) -> np.ndarray:
    """The top of a peak, from two ever finer grids around it."""
    height, width = slopes.weights.shape
    for reach in (0.6, 0.075):  # bins
        offsets = 2 * np.pi * np.linspace(-reach, reach, 9)
        rows = frequency[0] + offsets / height
        columns = frequency[1] + offsets / width
        spectra = _carriers(rows, height) @ slopes.steps @ _carriers(columns, width).T
        power = np.square(abs(spectra)).sum(axis=0)
        y, x = np.unravel_index(power.argmax(), power.shape)
        frequency = np.array([rows[y], columns[x]])
    return frequency


def _tile_sums(
    slopes: _Slopes, frequency: np.ndarray, tiles: int
) -> tuple[Complex[np.ndarray, "y x"], Float[np.ndarray, "y x"]]:
    """Each tile's weighted sum of the wave's complex amplitude, and its weight."""
    height, width = slopes.weights.shape
    down, across = (
        (np.arange(side) * tiles // side == np.arange(tiles)[:, None]).astype(np.float32)
        for side in (height, width)
    )
    rows = down * _carriers(frequency[:1], height)
    columns = across * _carriers(frequency[1:], width)
    gains = np.exp(1j * frequency) - 1  # of taking steps
    sums = np.tensordot(gains.conj(), rows @ slopes.steps @ columns.T, 1)
    return 2 * sums / np.sum(abs(gains) ** 2), down @ slopes.weights @ across.T


def _amplitude(slopes: _Slopes, frequency: np.ndarray) -> complex:
    sums, weights = _tile_sums(slopes, frequency, 1)
    return complex(sums[0, 0] / weights[0, 0])


def _coherence(slopes: _Slopes, frequency: np.ndarray) -> float:
    """The wave's depth over its standard error among the tiles."""
    sums, weights = _tile_sums(slopes, frequency, _TILES)
    mean = sums.sum() / weights.sum()
    scatter = np.sum(abs(sums - mean * weights) ** 2) / 2
    return float(abs(sums.sum()) / np.sqrt(scatter + np.finfo(np.float32).tiny))


def _waveform(slopes: _Slopes, frequency: np.ndarray) -> Float[np.ndarray, "h w"]:
    """The wave with those of its harmonics that the pixels resolve."""
    height, width = np.add(slopes.weights.shape, 1)
    count = int(np.clip(np.pi / abs(frequency).max(), 1, _MOST_HARMONICS))
    harmonics = np.outer(np.arange(1, count + 1), frequency)
    amplitudes = np.array([_amplitude(slopes, harmonic) for harmonic in harmonics])
    # A wave of two pixels is its own mirror image in the spectrum, and so is counted twice.
    bins_to_mirror = ((harmonics / np.pi + 0.5) % 1 - 0.5) * (height, width)
    amplitudes /= 1 + np.sinc(bins_to_mirror).prod(axis=1).clip(0)
    rows = _carriers(-harmonics[:, 0], height)
    columns = _carriers(-harmonics[:, 1], width)
    return np.asarray((rows.T * amplitudes @ columns).real, np.float32)
