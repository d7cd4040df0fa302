"""A photo at several sizes, packed into one image so that a network scans them in one call."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

_STEP = 64  # Sides are multiples of this, so that few shapes are ever compiled.
_FILL = 120  # the grey between the levels


@dataclass
class _Shelf:
    top: int
    free_column: int = 0


class Atlas(NamedTuple):
    pixels: np.ndarray
    places: list[tuple[int, int, int, int]]  # each level's top, left, rows and columns

    def levels(self, outputs: np.ndarray, stride: int, reach: int = 1) -> Iterator[np.ndarray]:
        """Each level's part of a map, without the cells that `reach` past the level."""
        for top, left, rows, columns in self.places:
            yield outputs[
                top // stride : (top + rows - reach) // stride + 1,
                left // stride : (left + columns - reach) // stride + 1,
            ]


def resized(photo: Image.Image, sizes: Sequence[tuple[int, int]]) -> list[np.ndarray]:
    """The photo's pixels at each (width, height)."""
    return [
        np.asarray(photo.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)) for size in sizes
    ]


def pack(levels: Sequence[np.ndarray], *, gap: int) -> Atlas:
    """On shelves, the largest first. Corners lie on multiples of `gap`."""
    width = _STEP * math.ceil(levels[0].shape[1] / _STEP)
    shelves: list[_Shelf] = []
    places = []
    bottom = 0
    for level in levels:
        rows, columns = level.shape[:2]
        shelf = next((s for s in shelves if s.free_column + columns <= width), None)
        if shelf is None:
            shelf = _Shelf(top=bottom)
            shelves.append(shelf)
            bottom += (rows // gap + 1) * gap
        places.append((shelf.top, shelf.free_column, rows, columns))
        shelf.free_column += (columns // gap + 1) * gap
    height = _STEP * math.ceil(bottom / _STEP)
    pixels = np.full((height, width, *levels[0].shape[2:]), _FILL, np.uint8)
    for level, (top, left, rows, columns) in zip(levels, places, strict=True):
        pixels[top : top + rows, left : left + columns] = level
    return Atlas(pixels, places)
