"""Bring a scanner's grey levels to the networks' form: logarithmic, on a black background."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from bioml.modalities.oct.missing import mark_missing

_TILE = 36  # pixels at one depth, within which the tissue is about even
_TILE_SIDES = 1, 2, 3, 4, 6
# Of a tile's sorted pixels. Speckle is measured between the upper two, where nothing is clipped.
_DARK, _MIDDLE, _BRIGHT = 9, 24, 32
_FEWEST_TILES = 20
_MOST_TILES = 30_000
_TISSUE = 0.15  # of the brightest tiles' level: what is darker is background
# Speckle in bright tissue over that in dim. On phantoms and on ZJUT-EIFD it is up to 1.2 on a
# logarithmic scale, or 1.57 in voxels twice as large; and 1.8 or more in amplitude.
_LINEAR_GROWTH = 1.6
_LOGARITHMIC_GROWTH = 1.15
_KNEES = 2.0 ** -np.arange(0, 30, 0.5)  # as shares of the brightest tiles' level
_BLACK_PERCENTILE = 25  # of the epidermis, which is black in a phantom of middling brightness
_DARK_TAIL = 0.5, 4  # percentiles, which are nearly equal where the noise was clipped away
_VISIBLE_NOISE = 0.5  # their difference, as a share of the speckle's spread
_FEWEST_MARKS = 8


class Levels(NamedTuple):
    """How to read a scan's values. With the defaults they are taken as they are.

    Attributes:
        markers: Values that stand for no data.
        floor: The background's value on a linear scale.
        knee: On a linear scale, the value above `floor` at which the logarithm sets in.
        noisy: Whether the background's noise shows.
        black: After the logarithm, the level below which nothing is told apart.
    """

    markers: tuple[float, ...] = ()
    floor: float = 0.0
    knee: float | None = None
    noisy: bool = False
    black: float | None = None

    def apply(self, bscan: Shaped[np.ndarray, "z x"]) -> Shaped[np.ndarray, "z x"]:
        """The B-scan on a logarithmic scale, with nan where it holds no data."""
        for marker in self.markers:
            bscan = np.where(bscan == marker, np.float32(np.nan), bscan)
        bscan = mark_missing(bscan)
        if self.knee is not None:
            above = np.maximum(bscan - np.float64(self.floor), 0) / self.knee
            bscan = np.log1p(above.astype(np.float32))
        if self.black is not None:
            bscan = np.maximum(bscan, np.float32(self.black))
        return bscan

    def on_black(self, epidermis: Float[np.ndarray, "..."]) -> "Levels":
        """Clip noise that shows, as a scanner's display does, by the values of the epidermis."""
        if not self.noisy:
            return self
        return self._replace(black=float(np.nanpercentile(epidermis, _BLACK_PERCENTILE)))


def find_levels(sections: Shaped[np.ndarray, "sections z columns"]) -> Levels:
    """From consecutive sections of a scan.

    Speckle multiplies the signal: it grows with the brightness on a linear scale, but not on a
    logarithmic one. Amplitude and intensity differ only by a gain after the logarithm.
    """
    levels = Levels(_markers(list(sections[::4])))
    tiles = _tiles(np.array([levels.apply(section) for section in sections]))
    if len(tiles) < _FEWEST_TILES:
        return levels
    floor = float(np.percentile(tiles[:, _DARK], 2))
    spans = np.maximum(tiles[:, [_MIDDLE, _BRIGHT]] - floor, 0)
    tissue = _in_tissue(spans)
    if not len(tissue):
        return levels
    if _speckle_growth(spans) <= _LINEAR_GROWTH:
        darkest, dark = np.percentile(tiles, _DARK_TAIL)
        return levels._replace(noisy=bool(dark - darkest > _VISIBLE_NOISE * _spread(tissue)))
    for knee in _KNEES * np.percentile(spans[:, 0], 98):
        if _speckle_growth(np.log1p(spans / knee)) < _LOGARITHMIC_GROWTH:
            break
    return levels._replace(floor=floor, knee=float(knee), noisy=True)


def _markers(sections: Sequence[np.ndarray]) -> tuple[float, ...]:
    """Extreme values that recur, and lie further from the others than those do from each other."""
    values = np.concatenate([section.ravel() for section in sections])
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < _FEWEST_TILES:
        return ()
    low, lowest_real, *_, highest_real, high = distinct[[0, 1, -2, -1]].tolist()
    gaps = {low: (lowest_real - low, counts[0]), high: (high - highest_real, counts[-1])}
    return tuple(
        value
        for value, (gap, count) in gaps.items()
        if gap > highest_real - lowest_real and count >= _FEWEST_MARKS
    )


def _tiles(sections: np.ndarray) -> Float[np.ndarray, "tiles pixels"]:
    """Each whole tile's pixels, sorted. Tiles lie along the skin's layers, so few straddle two."""
    count, depth, width = sections.shape
    thick = max(side for side in _TILE_SIDES if side <= count)
    wide = _TILE // thick
    whole = sections[: count - count % thick, :, : width - width % wide]
    grid = whole.reshape(count // thick, thick, depth, width // wide, wide)
    tiles = np.moveaxis(grid, 1, 3).reshape(-1, _TILE)
    tiles = tiles[:: 1 + len(tiles) // _MOST_TILES].astype(np.float64)
    return np.sort(tiles[~np.isnan(tiles).any(axis=1)], axis=1)


def _in_tissue(spans: np.ndarray) -> np.ndarray:
    return spans[spans[:, 0] > _TISSUE * np.percentile(spans[:, 0], 98)]


def _speckle_growth(spans: Float[np.ndarray, "tiles 2"]) -> float:
    """The brightest tiles are left out, since they hold the surface's reflection."""
    tissue = _in_tissue(spans)
    if len(tissue) < _FEWEST_TILES:
        return 1.0
    ranked = tissue[np.argsort(tissue.sum(axis=1))]
    dim, _, bright, _ = np.split(ranked, [len(ranked) * share // 100 for share in (45, 55, 92)])
    return _spread(bright) / _spread(dim) if _spread(dim) > 0 else 1.0


def _spread(spans: np.ndarray) -> float:
    return float(np.median(np.diff(spans)))
