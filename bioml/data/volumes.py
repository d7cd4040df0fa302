"""Volumes on disk, read one B-scan at a time so that memory does not depend on their size.

Axes are named y (the B-scan), z (depth) and x (the column).
"""

import logging
import math
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import nibabel
import numpy as np
import tifffile
from more_itertools import chunked
from natsort import natsorted, ns

from bioml.data.images import SUFFIXES, read_pixels
from bioml.data.samples import Encoded, as_array
from bioml.runtime.errors import AcquisitionError

Axes = Literal["yzx", "yxz", "zyx", "zxy", "xyz", "xzy"]
VOLUME_SUFFIXES = (".tif", ".tiff", ".nii", ".nii.gz", ".npy")
MOST_VOXELS = 2**35
LONGEST_SIDE = 16384
_VOXELS_AT_ONCE = 2**25

# A broken file is reported once, as a failure.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class Volume(NamedTuple):
    shape: tuple[int, ...]  # y, z, x
    bscans: Iterator[np.ndarray]


class _Stack(NamedTuple):
    """Planes in the order in which they lie on disk. `axes` permutes the file's own axes so."""

    shape: tuple[int, ...]
    plane: Callable[[int], np.ndarray]
    axes: slice = slice(None)


@contextmanager
def open_volume(path: Path | np.ndarray | Encoded, axes: Axes = "yzx") -> Iterator[Volume]:
    """A folder of images, a multi-page TIFF, NIfTI or `.npy`. `axes` names the array's axes."""
    with ExitStack() as resources:
        if isinstance(path, Path):
            with _as_failure(path):
                stack = _open(path, resources)
        else:
            array = as_array(path)
            array = array[None] if array.ndim == 2 else array
            if array.ndim == 3:
                array, axes = array.transpose([axes.index(name) for name in "yzx"]), "yzx"
            stack, path = _Stack(array.shape, array.__getitem__), Path("array")
        if len(stack.shape) != 3 or not all(stack.shape):
            raise AcquisitionError(f"an array of shape {stack.shape} is not a grey volume")
        if math.prod(stack.shape) > MOST_VOXELS or max(stack.shape) > LONGEST_SIDE:
            raise AcquisitionError(
                f"shape {stack.shape} is over the limit of {MOST_VOXELS:,} voxels "
                f"and {LONGEST_SIDE} a side: crop it"
            )
        order = [axes[stack.axes].index(name) for name in "yzx"]
        planes = _checked_planes(path, stack)
        bscans: Iterator[np.ndarray]
        if order[0] == 0:
            bscans = (plane.T if order[1] == 2 else plane for plane in planes)
        else:
            scratch = Path(resources.enter_context(tempfile.TemporaryDirectory()))
            bscans = _reordered(planes, stack.shape, order, scratch)
        yield Volume(tuple(stack.shape[axis] for axis in order), bscans)


def slice_files(folder: Path) -> list[Path]:
    """The images directly in a folder, in natural order: 2 before 10."""
    files = (p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != ".")
    return natsorted(files, key=lambda path: path.name, alg=ns.IGNORECASE)


def find_volumes(path: Path) -> list[Path]:
    """A folder of B-scans is one volume; any other folder is searched for volumes."""
    if not path.is_dir():
        return [path]
    slices = slice_files(path)
    if slices and not all(map(_is_multi_page, slices[:2])):
        return [path]
    entries = natsorted(p for p in path.iterdir() if not p.name.startswith((".", "__MACOSX")))
    wanted = (p for p in entries if p.is_dir() or p.name.lower().endswith(VOLUME_SUFFIXES))
    return [volume for entry in wanted for volume in find_volumes(entry)]


def is_volume(source: Path | Encoded) -> bool:
    if isinstance(source, Encoded):
        return source.content().startswith(np.lib.format.MAGIC_PREFIX)
    name = source.name.lower()
    is_tiff = name.endswith((".tif", ".tiff"))
    return _is_multi_page(source) if is_tiff else source.is_dir() or name.endswith(VOLUME_SUFFIXES)


def _is_multi_page(path: Path) -> bool:
    if not path.name.lower().endswith(VOLUME_SUFFIXES):
        return False
    try:
        with _as_failure(path), tifffile.TiffFile(path) as file:
            return len(file.pages) > 1 or file.series[0].is_truncated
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


def _open(path: Path, resources: ExitStack) -> _Stack:
    name = path.name.lower()
    if name.endswith(".npy"):
        array = np.load(path, mmap_mode="r")
        axes = slice(None, None, -1 if array.flags.fnc else 1)
        if array.ndim == 2:
            return _Stack((1, *array.shape), lambda _: array)
        if array.ndim != 3:
            return _Stack(array.shape, array.__getitem__)
        # A map that stayed open would count every page that was read as our memory.
        return _Stack(
            array.shape[axes],
            lambda n: np.load(path, mmap_mode="r").transpose((0, 1, 2)[axes])[n],
            axes,
        )
    if name.endswith((".nii", ".nii.gz")):
        proxy = nibabel.Nifti1Image.from_filename(path, keep_file_open=True).dataobj
        return _Stack(
            proxy.shape[::-1], lambda n: np.asarray(proxy[:, :, n]).T, slice(None, None, -1)
        )
    if name.endswith((".tif", ".tiff")):
        file = resources.enter_context(tifffile.TiffFile(path))
        file.filehandle.seek(file.pages.next_page_offset or 0)
        dangling = file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize)
        promised = (file.imagej_metadata or {}).get("images", 1) * file.pages.first.size
        if dangling or file.series[0].size < promised:
            raise ValueError("it ends before its last page")
        if file.series[0].is_truncated:  # Past 4 GB, ImageJ lists only the first page.
            return _Stack(file.series[0].shape, lambda n: tifffile.memmap(path, mode="r")[n])
        if len(file.pages) > 1:
            return _Stack(
                (len(file.pages), *file.pages.first.shape), lambda n: file.pages[n].asarray()
            )
    files = slice_files(path) if path.is_dir() else [path]
    if not files:
        raise AcquisitionError("the folder holds no B-scans")
    patterns = {re.sub(r"\d+", "#", file.stem.lower()): file.name for file in files}
    if len(patterns) > 1:
        one, other, *_ = patterns.values()
        raise AcquisitionError(
            f"{one} and {other} are not of one series: keep only the B-scans in the folder"
        )

    def read(n: int) -> np.ndarray:
        try:
            return read_pixels(files[n])
        except AcquisitionError as failure:
            raise AcquisitionError(f"{files[n].name}: {failure}") from None

    return _Stack((len(files), *read(0).shape), read)


def _checked_planes(path: Path, stack: _Stack) -> Iterator[np.ndarray]:
    for n in range(stack.shape[0]):
        with _as_failure(path):
            plane = stack.plane(n)
        if plane.shape != stack.shape[1:]:
            raise AcquisitionError(f"slice {n} is {plane.shape}, but slice 0 is {stack.shape[1:]}")
        if plane.dtype.kind not in "buif" or (
            plane.dtype.kind == "f" and not np.isfinite(plane).all()
        ):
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
