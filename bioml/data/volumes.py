"""Volumes on disk, read one B-scan at a time so that memory does not depend on their size.

Axes are named y (the B-scan), z (depth) and x (the column).
"""

import math
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from more_itertools import chunked
from natsort import natsorted

from bioml.data import containers, dicom, formats
from bioml.data.folders import dicom_files, is_hidden, is_loop, report_skipped, slice_files
from bioml.data.formats import TIFF_SUFFIXES, VOLUME_SUFFIXES, scanner_format
from bioml.data.raw import SELF_DESCRIBING, FileLayout, nrrd_stack, raw_stack
from bioml.data.samples import Encoded, as_array
from bioml.data.stacks import Stack, memory_stack, open_stack
from bioml.runtime.errors import AcquisitionError

Axes = Literal["yzx", "yxz", "zyx", "zxy", "xyz", "xzy"]
MOST_VOXELS = 2**35
LONGEST_SIDE = 16384
_VOXELS_AT_ONCE = 2**25


class Volume(NamedTuple):
    shape: tuple[int, ...]  # y, z, x
    bscans: Iterator[np.ndarray]


@contextmanager
def open_volume(
    source: Path | np.ndarray | Encoded, axes: Axes = "yzx", layout: FileLayout = SELF_DESCRIBING
) -> Iterator[Volume]:
    """A file, a folder of B-scans or an array. `axes` names the array's axes."""
    with ExitStack() as resources:
        yield as_volume(open_planes(source, resources, layout), axes, resources)


def open_planes(
    source: Path | np.ndarray | Encoded, resources: ExitStack, layout: FileLayout = SELF_DESCRIBING
) -> Stack:
    """A stack within the limits, whose planes are checked as they are read."""
    if isinstance(source, Path):
        path = source
        with _as_failure(path):
            stack = _open(path, layout, resources)
    else:
        path = Path("array")
        stack = memory_stack(as_array(source))
    if not all(stack.shape):
        raise AcquisitionError(f"an array of shape {stack.shape} is not a grey volume")
    if math.prod(stack.shape) > MOST_VOXELS or max(stack.shape) > LONGEST_SIDE:
        raise AcquisitionError(
            f"shape {stack.shape} is over the limit of {MOST_VOXELS:,} voxels "
            f"and {LONGEST_SIDE} a side: crop it"
        )
    return _checked(path, stack)


def _open(path: Path, layout: FileLayout, resources: ExitStack) -> Stack:
    if path.is_dir() and (series := dicom_files(path)):
        return dicom.series_stack(series)
    match scanner_format(path):
        case formats.DICOM:
            return dicom.frames_stack(path)
        case formats.HDF5:
            return containers.hdf5_stack(path, layout.dataset, resources)
        case formats.MATLAB:
            return containers.matlab_stack(path, layout.dataset, resources)
        case formats.NRRD:
            return nrrd_stack(path, resources)
        case formats.RAW:
            return raw_stack(path, layout, resources)
    return open_stack(path, resources)


def as_volume(stack: Stack, axes: str, resources: ExitStack) -> Volume:
    """The B-scans of a stack whose file has these `axes`."""
    file_order = tuple(map(axes.index, "yzx"))
    if stack.array is not None:
        stack = _checked(Path("array"), memory_stack(stack.array, file_order))
    order = [stack.axes.index(axis) for axis in file_order]
    planes = map(stack.plane, range(stack.shape[0]))
    bscans = resources.enter_context(closing(transposed(planes, stack.shape, order)))
    return Volume(tuple(stack.shape[axis] for axis in order), bscans)


def read_block(stack: Stack, planes: range, side: int = LONGEST_SIDE) -> np.ndarray:
    """The middle `side` x `side` of some planes, with the axes in the file's order."""
    starts = (max(0, size - side) // 2 for size in stack.shape[1:])
    middle = tuple(slice(start, start + side) for start in starts)
    block = np.stack([stack.plane(n)[middle].copy() for n in planes])
    return block.transpose(np.argsort(stack.axes))


def transposed(
    planes: Iterable[np.ndarray], shape: tuple[int, ...], order: Sequence[int]
) -> Generator[np.ndarray, None, None]:
    """The planes of a volume whose axes are put in `order`.

    Where those cut across the given ones, one pass sorts them into scratch files.
    """
    if order[0] == 0:
        yield from (plane.T if order[1] == 2 else plane for plane in planes)
        return
    with tempfile.TemporaryDirectory() as scratch:
        pieces: list[Path] = []
        for slab in chunked(planes, max(1, _VOXELS_AT_ONCE // math.prod(shape[1:]))):
            pieces.append(Path(scratch, f"{len(pieces)}.npy"))
            np.save(pieces[-1], np.ascontiguousarray(np.stack(slab).transpose(order)))
        count = shape[order[0]]
        step = max(1, _VOXELS_AT_ONCE * count // math.prod(shape))
        for start in range(0, count, step):
            parts = [np.load(piece, mmap_mode="r")[start : start + step] for piece in pieces]
            yield from np.concatenate(parts, axis=order.index(0))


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
    if len(series := dicom_files(folder)) > 1:
        slices = set(series)
    files = [entry for entry in wanted if entry in slices]
    if all(map(_is_multi_page, files[:2])):
        slices.difference_update(files)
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
    if path.is_dir():
        return not is_loop(path)
    kind = scanner_format(path)
    if kind is formats.RAW:  # Its other suffixes are too common; and it may belong to a header.
        return path.suffix.lower() == ".raw" and not path.with_suffix(".nhdr").exists()
    return path.name != "DICOMDIR" and (bool(kind) or path.name.lower().endswith(VOLUME_SUFFIXES))


def is_volume(source: Path | Encoded) -> bool:
    """Whether a sample is to be read as a volume, where no job says so."""
    if isinstance(source, Encoded):
        return source.content().startswith(np.lib.format.MAGIC_PREFIX)
    name = source.name.lower()
    kind = scanner_format(source)
    if name.endswith(TIFF_SUFFIXES) or kind is formats.DICOM:
        return _is_multi_page(source)
    return bool(kind) or source.is_dir() or name.endswith(VOLUME_SUFFIXES)


def _is_multi_page(path: Path) -> bool:
    from bioml.data.tiffs import open_tiff

    try:
        with _as_failure(path):
            if scanner_format(path) is formats.DICOM:
                return dicom.count_frames(path) > 1
            with open_tiff(path) as tiff:
                return len(tiff) > 1
    except AcquisitionError:
        return True  # Reading it as a volume will name it.


@contextmanager
def _as_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except AcquisitionError:
        raise
    except Exception as error:  # The readers have dozens of exceptions for a broken file.
        raise AcquisitionError(f"unreadable or truncated file {path.name}: {error}") from None


def _checked(path: Path, stack: Stack) -> Stack:
    def plane(n: int) -> np.ndarray:
        with _as_failure(path):
            pixels = stack.plane(n)
        if pixels.shape != stack.shape[1:]:
            raise AcquisitionError(f"slice {n} is {pixels.shape}, but slice 0 is {stack.shape[1:]}")
        if pixels.dtype.kind not in "buif":
            raise AcquisitionError(f"slice {n} holds no real numbers: save their magnitudes")
        return np.array(pixels, pixels.dtype.newbyteorder("="))

    return stack._replace(plane=plane)
