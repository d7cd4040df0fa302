"""Each format of volume as a stack of grey planes, in the order in which they lie on disk."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bioml.data.channels import is_grey, luma, on_black
from bioml.data.folders import report_skipped, series_name, slice_files
from bioml.data.formats import IMAGE_SUFFIXES, NIFTI_SUFFIXES, TIFF_SUFFIXES, advice
from bioml.data.images import read_pixels
from bioml.data.units import micrometres
from bioml.runtime.errors import AcquisitionError

if TYPE_CHECKING:
    from bioml.data.tiffs import Tiff

_NO_SPACING = (math.nan,) * 3
# Writers fill in 1 mm, or 72 to 300 dpi, where they know nothing. No OCT voxel is that large.
_PLACEHOLDER = 80  # micrometres
X_BEFORE_Y = "xyz", "zxy"  # NIfTI and NRRD list the fastest axis first.


class Stack(NamedTuple):
    """`shape` counts planes, rows and columns. `axes` says which axis of the file each is.

    Attributes:
        spacing: In micrometres along each axis of the file; nan where it does not say.
        array: The whole of it, if that is in memory.
        header: Of a NIfTI or an NRRD file, whose geometry results keep.
        usual_axes: The names that its format gives to the axes, for the places that depth may have.
    """

    shape: tuple[int, ...]
    plane: Callable[[int], np.ndarray]
    axes: tuple[int, ...] = (0, 1, 2)
    spacing: tuple[float, ...] = _NO_SPACING
    array: np.ndarray | None = None
    header: Any = None
    usual_axes: tuple[str, ...] = ()

    @property
    def file_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[self.axes.index(axis)] for axis in range(3))

    def with_spacing(self, sizes: Sequence[float], unit: float | np.ndarray = math.nan) -> "Stack":
        """A `unit` is in micrometres. Without one, the sizes tell millimetres from micrometres."""
        spacing = np.abs(np.array(sizes, float))
        if spacing.shape != (3,):
            return self
        spacing[spacing == 1] = np.nan  # the placeholder in any unit
        if np.isnan(unit).any():
            unit = 1.0 if np.any(spacing > 1) else 1e3
        spacing *= unit
        spacing[(spacing == 0) | (spacing > _PLACEHOLDER)] = np.nan
        return self._replace(spacing=tuple(spacing.tolist()))


def open_stack(path: Path, resources: ExitStack) -> Stack:
    """The files that must stay open are left with `resources`."""
    name = path.name.lower()
    if path.is_dir():
        return _folder_stack(path)
    if cure := advice(path, "volume"):
        raise AcquisitionError(f"{path.name}: unreadable file: it {cure}")
    if name.endswith(".npy"):
        return _npy_stack(path)
    if name.endswith(NIFTI_SUFFIXES):
        return _nifti_stack(path)
    if name.endswith(TIFF_SUFFIXES):
        from bioml.data.tiffs import open_tiff

        return _tiff_stack(path, resources.enter_context(open_tiff(path)))
    try:
        return _image_stack([path])
    except AcquisitionError:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            raise
        raise AcquisitionError(
            f"{path.name}: unreadable file in no known format: "
            "save the volume as .npy, NIfTI, a multi-page TIFF or a folder of PNG images; "
            "or if it is raw data, name it .raw"
        ) from None


def memory_stack(array: np.ndarray, axes: tuple[int, ...] = (0, 1, 2)) -> Stack:
    return array_stack(array.shape, array.__getitem__, axes)._replace(array=array)


def array_stack(
    shape: tuple[int, ...],
    take: Callable[[tuple[int | slice, ...]], np.ndarray],
    axes: tuple[int, ...] = (0, 1, 2),
) -> Stack:
    """An array, of which `take` reads a part, cut into planes along the first of `axes`.

    Of two axes it is one plane. Past three, it may have axes of length 1, and grey as RGB.
    """
    if len(shape) == 2:
        return Stack((1, *shape), lambda _: _grey(take((slice(None), slice(None)))))
    kept = list(range(len(shape)))
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1 and len(kept) > 3:
            kept.remove(axis)
    has_colours = len(kept) == 4 and shape[kept[3]] in (3, 4)
    if len(kept) != 3 and not has_colours:
        raise AcquisitionError(
            f"an array of shape {shape} is not a grey volume: "
            "give one channel of one time point, with three axes"
        )

    def plane(n: int) -> np.ndarray:
        index: list[int | slice] = [slice(None) if a in kept else 0 for a in range(len(shape))]
        index[kept[axes[0]]] = n
        pixels = take(tuple(index))
        if has_colours:
            pixels = _one_channel(pixels[..., :3])
        pixels = _grey(pixels)
        return pixels if axes[1] < axes[2] else pixels.T

    return Stack(tuple(shape[kept[axis]] for axis in axes), plane, axes)


def _grey(plane: np.ndarray) -> np.ndarray:
    """NIfTI keeps colours as the fields of a record."""
    if plane.dtype.names not in (("R", "G", "B"), ("R", "G", "B", "A")):
        return plane
    colours = np.dstack([plane[name] for name in plane.dtype.names])
    return luma(on_black(colours) if "A" in plane.dtype.names else colours)


def _one_channel(pixels: np.ndarray) -> np.ndarray:
    """Channels that are not said to be colours may be anything, so they are not mixed."""
    if not is_grey(pixels):
        raise AcquisitionError(
            f"it is a hyperstack of {pixels.shape[2]} channels that differ: save only one"
        )
    return pixels[..., 0]


def _npy_stack(path: Path) -> Stack:
    array = np.load(path, mmap_mode="r")
    axes = (2, 1, 0) if array.flags.fnc else (0, 1, 2)
    # A map that stayed open would count every page that was read as our memory.
    return array_stack(array.shape, lambda index: np.load(path, mmap_mode="r")[index], axes)


def _nifti_stack(path: Path) -> Stack:
    import nibabel

    is_second_version, _ = nibabel.Nifti2Image.path_maybe_image(path)
    image_class = nibabel.Nifti2Image if is_second_version else nibabel.Nifti1Image
    image = image_class.from_filename(path, keep_file_open=True)
    proxy = image.dataobj
    stack = array_stack(proxy.shape, lambda index: np.asarray(proxy[index]), (2, 1, 0))
    if proxy.shape[:3] != stack.file_shape:
        return stack
    unit = micrometres(image.header.get_xyzt_units()[0])
    stack = stack._replace(header=image.header, usual_axes=X_BEFORE_Y)
    return stack.with_spacing(image.header.get_zooms()[:3], unit)


def _tiff_stack(path: Path, tiff: "Tiff") -> Stack:
    tiff.check_complete()
    if len(tiff) == 1:
        if tiff.file.is_shaped and tiff.first.axes == "SYX" and not is_grey(tiff.stored(0)):
            # Unless told otherwise, tifffile writes three or four B-scans as one page's colours.
            planes = np.moveaxis(tiff.stored(0), 2, 0)
            return array_stack(planes.shape, planes.__getitem__)
        return _image_stack([path])
    channels = tiff.channels
    read = tiff.stored if _colours_are_for_display(tiff) else tiff.shown

    def plane(n: int) -> np.ndarray:
        parts = [luma(read(n * channels + channel)) for channel in range(channels)]
        return parts[0] if channels == 1 else _one_channel(np.dstack(parts))

    return Stack((len(tiff) // channels, *plane(0).shape), plane).with_spacing(tiff.spacing, 1.0)


def _colours_are_for_display(tiff: "Tiff") -> bool:
    """Whether the stored values are the data, whatever a palette or white-is-zero makes of them.

    ImageJ and tifffile store a mask's background as 0, and mark it white. ImageJ also stores its
    false colours as a palette.
    """
    page = tiff.first
    if page.samplesperpixel > 1 or page.photometric.name not in ("MINISWHITE", "PALETTE"):
        return False
    if tiff.file.is_imagej and page.colormap is not None and not is_grey(page.colormap.T[None]):
        return True
    values = tiff.stored(0)
    return bool(np.count_nonzero(values) < values.size / 2 and len(np.unique(values)) <= 2)


def _folder_stack(folder: Path) -> Stack:
    files = slice_files(folder)
    others = sorted(set(folder.iterdir()).difference(files))
    if not files:
        cures = (f"{path.name} {cure}" for path in others if (cure := advice(path, "volume")))
        raise AcquisitionError(f"the folder holds no B-scans: {next(cures, 'give their folder')}")
    report_skipped(folder, others, "image")
    series = {series_name(file): file.name for file in files}
    if len(series) > 1:
        one, other, *_ = series.values()
        raise AcquisitionError(
            f"{one} and {other} are not of one series: keep only the B-scans in the folder"
        )
    stem, count = Counter(file.stem for file in files).most_common(1)[0]
    if count > 1:
        raise AcquisitionError(f"B-scan {stem} is there in {count} formats: keep only one")
    return _image_stack(files)


def _image_stack(files: Sequence[Path]) -> Stack:
    def plane(n: int) -> np.ndarray:
        try:
            return read_pixels(files[n], role="volume")
        except AcquisitionError as failure:
            raise AcquisitionError(f"{files[n].name}: {failure}") from None

    return Stack((len(files), *plane(0).shape), plane)
