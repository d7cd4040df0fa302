"""The planes of a TIFF file, as a viewer shows them."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
import tifffile
from jaxtyping import Shaped
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from bioml.data.channels import is_grey, on_black, white_level
from bioml.data.units import micrometres
from bioml.runtime.errors import UnreadableError

# For each value of the Orientation tag: whether to transpose, then the steps of rows and columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_COLOUR_CHANNELS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}


@contextmanager
def open_tiff(source: Path | BinaryIO) -> Iterator["Tiff"]:
    """While it is open tifffile logs nothing: a broken file is reported once, as a failure."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(drop)
    try:
        with tifffile.TiffFile(source) as file:
            yield Tiff(file)
    finally:
        logger.removeFilter(drop)


class Tiff:
    """Its planes are its pages without previews, or the slices of pages that have a depth."""

    def __init__(self, file: tifffile.TiffFile) -> None:
        self.file = file
        file.pages.cache = True
        self._pages: list[Any] = [page for page in file.pages if not _is_preview(page)]
        if not self._pages:
            raise ValueError("it holds no picture")
        self.first = self._pages[0]
        # Past 4 GB, ImageJ lists only the first page, and the others follow its pixels.
        may_be_unlisted = len(file.pages) == 1 and (file.is_imagej or file.is_shaped or file.is_stk)
        self._unlisted = may_be_unlisted and file.series[0].is_truncated
        self._orientation = self.first.tags.valueof(ExifTags.Base.Orientation)
        self._decoded: tuple[int, np.ndarray] | None = None

    def __len__(self) -> int:
        if self._unlisted:
            return int(self.file.series[0].size // self.first.size)
        return int(len(self._pages) * self.first.imagedepth)

    @property
    def is_decodable(self) -> bool:
        """Pillow knows more colour spaces and old compressions, but misreads deep pixels."""
        page = self.first
        if page.photometric == PHOTOMETRIC.YCBCR:
            return _decodes_to_rgb(page)
        return (
            page.photometric in _COLOUR_CHANNELS
            and page.compression in tifffile.TIFF.DECOMPRESSORS
            and page.compression != tifffile.COMPRESSION.OJPEG
        )

    @cached_property
    def channels(self) -> int:
        """How many planes in a row are channels of one slice. Any other fourth axis is refused."""
        stacks = [series for series in self.file.series if not _is_preview(series.keyframe)]
        plane_size = self.first.size // self.first.imagedepth
        if len(stacks) > 1:
            if stacks[0].kind != "generic" and stacks[0].size > plane_size:
                raise UnreadableError(f"it holds {len(stacks)} stacks: save each in its own file")
            return 1
        lengths = zip(stacks[0].axes, stacks[0].shape, strict=True)
        axes = [(name, length) for name, length in lengths if name not in "YXS" and length > 1]
        if len(axes) <= 1:
            return 1
        if len(axes) == 2 and axes[1][0] == "C":
            return axes[1][1]
        sizes = " x ".join(str(length) for _, length in axes)
        raise UnreadableError(
            f"it is a hyperstack of {sizes} planes: save one channel of one time point"
        )

    @property
    def spacing(self) -> list[float]:
        """Micrometres between planes, rows and columns, as ImageJ or OME states them; or nan."""
        if self.file.is_ome:
            ome = ElementTree.fromstring(self.file.ome_metadata or "")
            pixels = ome.findall(".//{*}Pixels")[0].attrib
            sizes = [float(pixels.get(f"PhysicalSize{axis}", "nan")) for axis in "ZYX"]
            units = [pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in "ZYX"]
        else:
            imagej = self.file.imagej_metadata or {}
            densities = self.first.get_resolution()[::-1]
            sizes = [imagej.get("spacing", math.nan), *(1 / (own or math.nan) for own in densities)]
            units = [imagej.get(f"{axis}unit") or imagej.get("unit", "") for axis in "zyx"]
        return [size * micrometres(unit) for size, unit in zip(sizes, units, strict=True)]

    def check_complete(self) -> None:
        """tifffile reads a file that was cut short as one with fewer pages."""
        file = self.file
        file.filehandle.seek(file.pages.next_page_offset or 0)
        dangling = file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize)
        promised = (file.imagej_metadata or {}).get("images", 1)
        if dangling or len(self) * self.first.samplesperpixel < promised:
            raise ValueError("it ends before its last page")

    def stored(self, n: int) -> Shaped[np.ndarray, "h w samples"]:
        """A plane's values as the file has them, the right way up."""
        index, depth = divmod(n, self.first.imagedepth)
        if self._decoded is None or self._decoded[0] != index:
            self._decoded = index, self._decode(index)
        separate = self._decoded[1][:, depth]
        pixels = separate.transpose(1, 2, 0, 3).reshape(*separate.shape[1:3], -1)
        transpose, row_step, column_step = _ORIENTATIONS.get(self._orientation, (False, 1, 1))
        if transpose:
            pixels = pixels.swapaxes(0, 1)
        return pixels[::row_step, ::column_step]

    def shown(self, n: int) -> Shaped[np.ndarray, "h w colours"]:
        """A plane as grey or RGB, in which 0 is black. Transparent parts become black."""
        page = self._page(n // self.first.imagedepth).keyframe
        if page.photometric not in _COLOUR_CHANNELS:
            raise UnreadableError("its colour space is unusual: save it as grey or RGB")
        pixels = self.stored(n)
        count = _COLOUR_CHANNELS[page.photometric]
        colours = _as_grey_or_rgb(pixels[..., :count], page)
        if pixels.shape[2] == count or page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,):
            return colours  # Associated alpha is already multiplied in.
        if page.extrasamples[:1] in ((), (EXTRASAMPLE.UNASSALPHA,)):
            return on_black(np.dstack([colours, pixels[..., count]]))
        if count == 1 and not is_grey(pixels):
            raise UnreadableError(f"it has {pixels.shape[2]} channels that differ: save only one")
        return colours

    def _page(self, index: int) -> Any:
        return self.first if self._unlisted else self._pages[index]

    def _decode(self, index: int) -> Shaped[np.ndarray, "separate depth h w interleaved"]:
        page = self._page(index)
        if self._unlisted:
            self.file.filehandle.seek(page.dataoffsets[0] + index * page.nbytes)
            dtype = self.file.byteorder + page.dtype.char
            pixels = self.file.filehandle.read_array(dtype, math.prod(page.shaped))
        else:
            # A page with a depth may be larger than memory.
            pixels = page.asarray(out="memmap" if self.first.imagedepth > 1 else None)
        return pixels.reshape(page.keyframe.shaped)


def _is_preview(page: Any) -> bool:
    return bool(page.keyframe.is_reduced or page.keyframe.is_mask)


def _decodes_to_rgb(page: Any) -> bool:
    """Only the JPEG decoder converts YCbCr."""
    return bool(page.compression == tifffile.COMPRESSION.JPEG and page.axes.endswith("S"))


def _as_grey_or_rgb(pixels: np.ndarray, page: Any) -> np.ndarray:
    if page.photometric == PHOTOMETRIC.YCBCR and not _decodes_to_rgb(page):
        return pixels[..., :1]
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = page.colormap.T
        if palette.max() > 255:  # The standard asks for 16 bits, but some writers give 8.
            palette = palette >> 8
        if is_grey(palette[None]):
            palette = palette[:, :1]
            if np.array_equal(palette[:, 0], np.arange(256)):
                return pixels
        return np.take(palette.astype(np.uint8), pixels[..., 0], axis=0)
    if isinstance(page.bitspersample, int) and page.bitspersample < 8:
        pixels = pixels.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return _inverted(pixels)
    if page.photometric == PHOTOMETRIC.SEPARATED:
        if pixels.dtype != np.uint8:
            pixels = np.round(pixels * (255 / white_level(pixels))).astype(np.uint8)
        inks = Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes())
        return np.asarray(inks.convert("RGB"))
    return pixels


def _inverted(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8 or (pixels.dtype.kind == "i" and pixels.min() < 0):
        return ~pixels
    black = white_level(pixels)
    if pixels.dtype.kind == "u":
        return pixels.dtype.type(black) - pixels
    return np.float32(black) - pixels
