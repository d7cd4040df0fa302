"""Volumes whose voxels lie one after another: raw binary files, and NRRD."""

import bz2
import gzip
import io
import math
import os
import re
import shutil
import tempfile
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from bioml.data.formats import reader
from bioml.data.stacks import X_BEFORE_Y, Stack, array_stack, memory_stack
from bioml.data.units import micrometres
from bioml.runtime.config import Settings
from bioml.runtime.errors import AcquisitionError

_TYPES = r"^(u?int(8|16|32|64)|float(16|32|64)|[<>]?([ui][1248]|f[248]))$"
_GEOMETRY = re.compile(rb"(space[ a-z]*|spacings|units|kinds|sizes|dimension): ")
_UNPACKERS: dict[str, Any] = {
    "gzip": gzip.open,
    "gz": gzip.open,
    "bzip2": bz2.open,
    "bz2": bz2.open,
}


class FileLayout(Settings):
    """What a volume's file may not say of itself.

    Attributes:
        shape: Of a raw file, with the slowest axis first.
        dtype: Of its voxels, as NumPy names it. Without one they are bytes.
        offset: The length of its header, in bytes.
        dataset: The name of the volume in an HDF5 or MATLAB file that holds several.
    """

    shape: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    dtype: Annotated[str, Field(pattern=_TYPES)] | None = None
    offset: int = Field(default=0, ge=0)
    dataset: str | None = None

    def for_mask(self, mask: object) -> "FileLayout":
        """A mask has its scan's shape, and is the only volume in its file. It may be in bytes."""
        size = mask.stat().st_size if isinstance(mask, Path) else None
        if self.shape and size == math.prod(self.shape):
            return FileLayout(shape=self.shape)
        return self.model_copy(update={"dataset": None})


SELF_DESCRIBING = FileLayout()


def raw_stack(path: Path, layout: FileLayout, resources: ExitStack) -> Stack:
    if not layout.shape:
        raise AcquisitionError(
            f"{path.name} is raw data, which does not state its shape: "
            "give it, as file.shape=[1400,500,1800] file.dtype=uint16"
        )
    dtype = np.dtype(layout.dtype or "uint8")
    needed = layout.offset + math.prod(layout.shape) * dtype.itemsize
    if (size := path.stat().st_size) != needed:
        raise AcquisitionError(
            f"{path.name} has {size:,} bytes, but {list(layout.shape)} voxels of {dtype} need "
            f"{needed:,}: check file.shape, file.dtype and file.offset"
        )
    return _mapped(resources.enter_context(path.open("rb")), dtype, layout.offset, layout.shape)


def nrrd_stack(path: Path, resources: ExitStack) -> Stack:
    """Its axes are in the order of its `sizes`. A packed one is unpacked into a scratch file."""
    nrrd = reader("nrrd")
    file: IO[bytes] = resources.enter_context(path.open("rb"))
    header = nrrd.read_header(file)
    fields = {key.replace(" ", ""): value for key, value in header.items()}
    shape = tuple(header["sizes"].tolist())
    encoding = header["encoding"]
    if encoding == "raw" or encoding in _UNPACKERS:
        if "datafile" in fields:
            file = resources.enter_context(detached_data(path).open("rb"))
        for _ in range(fields.get("lineskip", 0)):
            file.readline()
        if encoding != "raw":
            file = _unpacked(_UNPACKERS[encoding](file), resources)
        dtype = _nrrd_type(header)
        skip = fields.get("byteskip", 0)
        if skip < 0:  # The voxels are the end of the file.
            file.seek(-math.prod(shape) * dtype.itemsize, io.SEEK_END)
        stack = _mapped(file, dtype, file.tell() + max(skip, 0), shape, fastest_first=True)
    else:
        stack = memory_stack(nrrd.read_data(header, file, str(path)))
    if stack.file_shape != shape:
        return stack
    sizes = header.get("spacings", ())
    if "space directions" in header:
        sizes = np.linalg.norm(np.array(header["space directions"], float), axis=1)
    units = header.get("space units") or header.get("units") or [None]
    unit_sizes = np.array([micrometres(unit) for unit in units])
    # ITK writes upright B-scans as xzy, and pynrrd as yzx. B-scans are seldom the more numerous.
    upright = "yzx" if shape[0] < shape[2] else "xzy"
    stack = stack._replace(header=_geometry(path), usual_axes=(*X_BEFORE_Y, upright))
    return stack.with_spacing(sizes, unit_sizes)


def detached_data(path: Path) -> Path:
    """The file that holds the voxels of an NRRD header; or, if it names none, the header."""
    with path.open("rb") as file:
        for line in takewhile(bytes.strip, file):
            if named := re.match(rb"data ?file:(.+)", line):
                return path.parent / os.fsdecode(named[1].strip())
    return path


def _geometry(path: Path) -> bytes:
    """The lines of an NRRD header that say where its voxels lie."""
    with path.open("rb") as file:
        return b"".join(line for line in takewhile(bytes.strip, file) if _GEOMETRY.match(line))


def _nrrd_type(header: dict[str, Any]) -> np.dtype:
    """pynrrd reads only whole volumes, so it is given one voxel, to name the type."""
    voxel = {"dimension": 1, "sizes": np.ones(1, int), "encoding": "raw"}
    voxel |= {key: header[key] for key in ("type", "endian") if key in header}
    return reader("nrrd").read_data(voxel, io.BytesIO(bytes(8))).dtype


def _unpacked(packed: IO[bytes], resources: ExitStack) -> IO[bytes]:
    scratch = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(packed, scratch)
    scratch.seek(0)
    return scratch


def _mapped(
    file: IO[bytes],
    dtype: np.dtype,
    offset: int,
    shape: tuple[int, ...],
    *,
    fastest_first: bool = False,
) -> Stack:
    def take(index: tuple[int | slice, ...]) -> np.ndarray:
        # A map that stayed open would count every page that was read as our memory.
        return np.memmap(file, dtype, "r", offset, shape, "F" if fastest_first else "C")[index]

    return array_stack(shape, take, (2, 1, 0) if fastest_first else (0, 1, 2))
