"""Resample a stream of planes. Both grids span the same volume."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from more_itertools import consume


def source_places(
    places: np.ndarray, size: int | np.ndarray, source_size: int | np.ndarray
) -> np.ndarray:
    """Where places on an axis of `size` voxels lie on the same axis in `source_size`."""
    return (places + 0.5) * source_size / size - 0.5


def resized(plane: np.ndarray, shape: Sequence[int], *, nearest: bool = False) -> np.ndarray:
    """Linearly, and without blurring first: speckle must keep its contrast."""
    for axis, size in enumerate(shape):
        if size != plane.shape[axis]:
            before, after, share = _neighbours(size, plane.shape[axis])
            share = np.expand_dims(share, 1 - axis)
            plane = _mixed(plane.take(before, axis), plane.take(after, axis), share, nearest)
    return plane


def resampled(
    planes: Iterable[np.ndarray], count: int, shape: Sequence[int], *, nearest: bool
) -> Iterator[np.ndarray]:
    """`count` planes as a volume of `shape`. Two are held at a time, and all are read."""
    stream = (resized(plane, shape[1:], nearest=nearest) for plane in planes)
    if count == shape[0]:
        yield from stream
        return
    numbered = enumerate(stream)
    held: dict[int, np.ndarray] = {}
    for before, after, share in zip(*_neighbours(shape[0], count), strict=True):
        while after not in held:
            number, plane = next(numbered)
            held = {number - 1: held.get(number - 1, plane), number: plane}
        yield _mixed(held[before], held[after], share, nearest)
    consume(numbered)


def _neighbours(size: int, source_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each place, the source's voxels on either side, and the second one's weight."""
    places = source_places(np.arange(size), size, source_size).clip(0, source_size - 1)
    before = np.floor(places)
    return before.astype(int), np.ceil(places).astype(int), (places - before).astype(np.float32)


def _mixed(
    one: np.ndarray, other: np.ndarray, share: np.ndarray | np.float32, nearest: bool
) -> np.ndarray:
    if nearest:
        return np.where(share < 0.5, one, other)
    return one * (1 - share) + other * share
