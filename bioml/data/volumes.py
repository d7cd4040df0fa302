"""Volumes on disk, read one B-scan at a time so that memory does not depend on their size.

Axes are named y (the B-scan), z (depth) and x (the column).
"""

import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from more_itertools import chunked
from natsort import natsorted

from bioml.data.folders import is_hidden, is_loop, report_skipped, slice_files
from bioml.data.formats import TIFF_SUFFIXES, VOLUME_SUFFIXES
from bioml.data.samples import Encoded, as_array
from bioml.data.stacks import Stack, array_stack, open_stack
from bioml.runtime.errors import AcquisitionError

Axes = Literal["yzx", "yxz", "zyx", "zxy", "xyz", "xzy"]
MOST_VOXELS = 2**35
LONGEST_SIDE = 16384
_VOXELS_AT_ONCE = 2**25


class Volume(NamedTuple):
    shape: tuple[int, ...]  # y, z, x
    bscans: Iterator[np.ndarray]


@contextmanager
def open_volume(path: Path | np.ndarray | Encoded, axes: Axes = "yzx") -> Iterator[Volume]:
    """A folder of images, a multi-page TIFF, NIfTI or `.npy`. `axes` names the array's axes."""
    with ExitStack() as resources:
        if isinstance(path, Path):
            with _as_failure(path):
                stack = open_stack(path, resources)
        else:
            array = as_array(path)
            stack = array_stack(array.shape, array.__getitem__, tuple(map(axes.index, "yzx")))
            path = Path("array")
        if not all(stack.shape):
            raise AcquisitionError(f"an array of shape {stack.shape} is not a grey volume")
        if math.prod(stack.shape) > MOST_VOXELS or max(stack.shape) > LONGEST_SIDE:
            raise AcquisitionError(
                f"shape {stack.shape} is over the limit of {MOST_VOXELS:,} voxels "
                f"and {LONGEST_SIDE} a side: crop it"
            )
        order = [stack.axes.index(axes.index(name)) for name in "yzx"]
        planes = _checked_planes(path, stack)
        bscans: Iterator[np.ndarray]
        if order[0] == 0:
            bscans = (plane.T if order[1] == 2 else plane for plane in planes)
        else:
            scratch = Path(resources.enter_context(tempfile.TemporaryDirectory()))
            bscans = _reordered(planes, stack.shape, order, scratch)
        yield Volume(tuple(stack.shape[axis] for axis in order), bscans)


def find_volumes(path: Path) -> list[Path]:
    """A folder of B-scans is one volume; any other folder is searched, and the rest reported."""
    if not path.is_dir():
        return [path]
    skipped: list[Path] = []
    volumes = list(_search(path, skipped))
    report_skipped(path, skipped, "volume")
    return volumes


def _search(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    entries = natsorted(folder.iterdir())
    wanted = [entry for entry in entries if _may_be_volume(entry)]
    slices = set(slice_files(folder))
    tiffs = [entry for entry in wanted if entry in slices]
    if all(map(_is_multi_page, tiffs[:2])):
        slices.difference_update(tiffs)
    # A few pictures beside as many volumes are their previews.
    if len(slices) > len(set(wanted) - slices):
        yield folder
        return
    skipped += natsorted(set(entries).difference(wanted))
    for entry in wanted:
        if entry.is_dir():
            yield from _search(entry, skipped)
        else:
            yield entry


def _may_be_volume(path: Path) -> bool:
    if is_hidden(path.name):
        return False
    return not is_loop(path) if path.is_dir() else path.name.lower().endswith(VOLUME_SUFFIXES)


def is_volume(source: Path | Encoded) -> bool:
    """Whether a sample is to be read as a volume, where no job says so."""
    if isinstance(source, Encoded):
        return source.content().startswith(np.lib.format.MAGIC_PREFIX)
    name = source.name.lower()
    if name.endswith(TIFF_SUFFIXES):
        return _is_multi_page(source)
    return source.is_dir() or name.endswith(VOLUME_SUFFIXES)


def _is_multi_page(path: Path) -> bool:
    from bioml.data.tiffs import open_tiff

    try:
        with _as_failure(path), open_tiff(path) as tiff:
            return len(tiff) > 1
    except AcquisitionError:
        return True  # Reading it as a volume will name it.


@contextmanager
def _as_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except AcquisitionError:
        raise
    except Exception as error:  # The three readers have a dozen exceptions for a broken file.
        raise AcquisitionError(f"unreadable or truncated file {path.name}: {error}") from None


def _checked_planes(path: Path, stack: Stack) -> Iterator[np.ndarray]:
    for n in range(stack.shape[0]):
        with _as_failure(path):
            plane = stack.plane(n)
        if plane.shape != stack.shape[1:]:
            raise AcquisitionError(f"slice {n} is {plane.shape}, but slice 0 is {stack.shape[1:]}")
        kind = plane.dtype.kind
        if kind not in "buif" or (kind == "f" and not np.isfinite(plane).all()):
            raise AcquisitionError(f"slice {n} holds values that are not finite real numbers")
        yield np.array(plane, plane.dtype.newbyteorder("="))


def _reordered(
    planes: Iterator[np.ndarray], shape: tuple[int, ...], order: list[int], scratch: Path
) -> Iterator[np.ndarray]:
    """Where B-scans are scattered through the file, one pass sorts them into scratch files."""
    pieces: list[Path] = []
    for slab in chunked(planes, max(1, _VOXELS_AT_ONCE // math.prod(shape[1:]))):
        pieces.append(scratch / f"{len(pieces)}.npy")
        np.save(pieces[-1], np.ascontiguousarray(np.stack(slab).transpose(order)))
    count = shape[order[0]]
    step = max(1, _VOXELS_AT_ONCE * count // math.prod(shape))
    for start in range(0, count, step):
        parts = [np.load(piece, mmap_mode="r")[start : start + step] for piece in pieces]
        yield from np.concatenate(parts, axis=order.index(0))
