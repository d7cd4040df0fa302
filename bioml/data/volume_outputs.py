"""A volume of results, streamed out in the geometry and the format of its input, or as an array."""

import gzip
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bioml.data.volumes import transposed


class VolumeOutput(Iterator[np.ndarray]):
    """The planes along the first axis of an input whose axes are named `axes`.

    Args:
        bscans: Masks, or eight-bit images.
        shape: In the order y, z, x.
        header: The input's, as its `Stack` has it.
    """

    def __init__(
        self, bscans: Iterable[np.ndarray], shape: tuple[int, ...], axes: str, header: Any = None
    ) -> None:
        self._bscans = bscans
        self._shape = shape
        self._order = ["yzx".index(name) for name in axes]
        self._header = header
        self._planes = transposed(bscans, shape, self._order)

    def __next__(self) -> np.ndarray:
        return next(self._planes)

    def write(self, folder: Path, name: str) -> None:
        if self._header is None:
            self._write_tiff(folder / f"{name}.tif")
        elif isinstance(self._header, bytes):
            self._write_nrrd(folder / f"{name}.nrrd")
        else:
            self._write_nifti(folder / f"{name}.nii.gz")

    def _write_tiff(self, path: Path) -> None:
        import tifffile

        options: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}}
        with tifffile.TiffWriter(path) as file:
            for plane in self:
                file.write(plane, photometric="minisblack", metadata=None, **options)

    def _write_nifti(self, path: Path) -> None:
        """nibabel writes only whole arrays."""
        header = self._header.copy()
        header.extensions.clear()
        header.set_data_shape([self._shape[axis] for axis in self._order])
        header.set_data_dtype(np.uint8)
        header.set_data_offset(0)
        header.set_slope_inter(1, 0)
        header["cal_min"] = header["cal_max"] = 0
        with gzip.open(path, "wb", compresslevel=1) as file:
            header.write_to(file)
            self._write_voxels(file)

    def _write_nrrd(self, path: Path) -> None:
        path.write_bytes(b"NRRD0005\ntype: uint8\nencoding: gzip\n" + self._header + b"\n")
        with gzip.open(path, "ab", compresslevel=1) as file:
            self._write_voxels(file)

    def _write_voxels(self, file: gzip.GzipFile) -> None:
        """As bytes, with the first axis fastest."""
        for plane in transposed(self._bscans, self._shape, self._order[::-1]):
            file.write(plane.astype(np.uint8).tobytes())


class ArrayOutput(VolumeOutput):
    """Planes of float32 that have a geometry of their own. They are written as `.npy`."""

    def __init__(self, planes: Iterable[np.ndarray], shape: tuple[int, ...]) -> None:
        super().__init__(planes, shape, "yzx")

    def write(self, folder: Path, name: str) -> None:
        header = {"descr": "<f4", "fortran_order": False, "shape": self._shape}
        with (folder / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for plane in self:
                file.write(plane.astype("<f4").tobytes())
