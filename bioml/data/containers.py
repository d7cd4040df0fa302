"""Files that hold arrays by name: HDF5, and MATLAB's."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from bioml.data.formats import reader
from bioml.data.stacks import Stack, array_stack, memory_stack
from bioml.data.units import micrometres
from bioml.runtime.errors import AcquisitionError

# Compressed chunks may span many planes. Those that fit this cache are unpacked only once.
_CHUNK_CACHE = {"rdcc_nbytes": 2**28, "rdcc_nslots": 100_003}
_HDF5_VERSION = 2  # of MAT-files, as SciPy counts them: MATLAB's 7.3
_SPACING_NAMES = "spacing", "voxel_size"


def hdf5_stack(path: Path, name: str | None, resources: ExitStack) -> Stack:
    dataset = _hdf5_volume(path, name, resources)
    stack = array_stack(dataset.shape, dataset.__getitem__)
    attributes = {**dataset.file.attrs, **dataset.attrs}
    if "element_size_um" in attributes:  # as Fiji writes it
        return stack.with_spacing(attributes["element_size_um"], 1.0)
    unit = attributes.get("unit", attributes.get("units"))
    for key in _SPACING_NAMES:
        if np.asarray(attributes.get(key)).dtype.kind in "uif":
            return stack.with_spacing(attributes[key], micrometres(unit))
    return stack


def matlab_stack(path: Path, name: str | None, resources: ExitStack) -> Stack:
    """Its axes are in MATLAB's order. Before version 7.3, the file is read whole."""
    from scipy.io import matlab

    if matlab.matfile_version(str(path))[0] == _HDF5_VERSION:
        dataset = _hdf5_volume(path, name, resources)
        stack = array_stack(dataset.shape[::-1], lambda index: dataset[index[::-1]].T, (2, 1, 0))
    else:
        variables = matlab.loadmat(str(path), simplify_cells=True)
        stack = memory_stack(_chosen(dict(_fields(variables)), name))
    return stack._replace(usual_axes=("zxy",))  # Each page is a B-scan.


def _hdf5_volume(path: Path, name: str | None, resources: ExitStack) -> Any:
    h5py = reader("h5py")
    file = resources.enter_context(h5py.File(path, "r", **_CHUNK_CACHE))
    members: dict[str, Any] = {}
    file.visititems(members.__setitem__)
    datasets = {key: own for key, own in members.items() if isinstance(own, h5py.Dataset)}
    return _chosen(datasets, name)


def _fields(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray):
            yield prefix + name, value


def _chosen(arrays: Mapping[str, Any], name: str | None) -> Any:
    """The array of that name, or else the only volume."""
    if name and name.strip("/") in arrays:
        return arrays[name.strip("/")]
    volumes = [key for key, array in arrays.items() if _is_volume(array.shape or ())]
    if not volumes:
        raise AcquisitionError("it holds no array with three axes: save the volume as one")
    if name or len(volumes) > 1:
        trouble = f"no array '{name}'" if name else "several volumes"
        raise AcquisitionError(
            f"it holds {trouble}: name one of {', '.join(volumes)}, as file.dataset={volumes[0]}"
        )
    return arrays[volumes[0]]


def _is_volume(shape: tuple[int, ...]) -> bool:
    """A colour picture, such as a scanner's preview, is none."""
    sides = [side for side in shape if side > 1]
    return len(sides) > 3 or (len(sides) == 3 and sides[-1] not in (3, 4))
