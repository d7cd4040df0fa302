"""A sample as a stream of flattened bands, with whatever truth it has."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from more_itertools import unzip

from bioml.data.raw import FileLayout
from bioml.data.samples import Encoded, Sample
from bioml.data.volumes import as_volume, open_planes
from bioml.modalities.oct.config import Band, OctConfig
from bioml.modalities.oct.form import Form
from bioml.modalities.oct.phantom import Phantom
from bioml.modalities.oct.surface import below, cut_band, restored
from bioml.modalities.oct.survey import survey
from bioml.runtime.errors import AcquisitionError

_LOSSY = ".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".heic", ".heif", ".avif"


class Slice(NamedTuple):
    """One B-scan: the row at which each column's band starts, the band, and the true mask."""

    bscan: np.ndarray
    top: Int[np.ndarray, " x"]
    band: Float[np.ndarray, "depth x"]
    truth: Bool[np.ndarray, "z x"] | None

    def into_band(self, mask: Bool[np.ndarray, "z x"]) -> Bool[np.ndarray, "depth x"]:
        return below(mask, self.top, len(self.band)) > 0

    def out_of_band(self, mask: Bool[np.ndarray, "depth x"]) -> Bool[np.ndarray, "z x"]:
        return restored(mask, self.top, len(self.bscan))


class Scan(NamedTuple):
    """Its slices are on the networks' grid, whatever its form."""

    form: Form
    slices: Iterator[Slice]
    header: Any = None  # the file's

    @property
    def shape(self) -> tuple[int, ...]:
        return self.form.grid


@contextmanager
def open_scan(sample: Sample, config: OctConfig) -> Iterator[Scan]:
    with ExitStack() as files:
        bscans: Iterator[np.ndarray]
        masks: Iterator[np.ndarray | None] = itertools.repeat(None)
        header = None
        if isinstance(sample.source, Phantom):
            form = Form(sample.source.shape, sample.source.shape)
            bscans, masks = unzip(sample.source.bscans())
        else:
            assert isinstance(sample.source, Path | np.ndarray | Encoded)
            stack = open_planes(sample.source, files, config.file)
            header = stack.header
            form = survey(stack, config)
            upright = map(form.upright, as_volume(stack, form.axes, files).bscans)
            bscans = form.to_grid(map(form.levels.apply, upright))
            if sample.mask is not None:
                masks = _true_masks(sample.mask, form, config.file, files)
        pairs = zip(bscans, masks, strict=False)
        yield Scan(form, (_slice(config.band, *pair) for pair in pairs), header)


def _true_masks(
    source: Path | np.ndarray | Encoded, form: Form, layout: FileLayout, files: ExitStack
) -> Iterator[np.ndarray]:
    if isinstance(source, Path) and _is_jpeg(source):
        raise AcquisitionError("its mask is JPEG, which smears outlines: save it as PNG")
    mask = as_volume(open_planes(source, files, layout.for_mask(source)), form.axes, files)
    if mask.shape != form.shape:
        raise AcquisitionError(f"its shape is {form.shape}, but its mask's is {mask.shape}")
    return form.to_grid(map(form.upright, map(_as_mask, mask.bscans)), nearest=True)


def _is_jpeg(file_or_folder: Path) -> bool:
    files = [file_or_folder, *file_or_folder.glob("*")]
    return any(file.suffix.lower() in _LOSSY for file in files)


def _as_mask(plane: np.ndarray) -> Bool[np.ndarray, "z x"]:
    mask = np.nan_to_num(plane) != 0
    if np.count_nonzero(mask) > mask.size / 2:
        raise AcquisitionError("its mask marks most of a B-scan: all but the glands must be 0")
    return mask


def _slice(settings: Band, bscan: np.ndarray, truth: np.ndarray | None) -> Slice:
    return Slice(bscan, *cut_band(bscan, settings.depth, denoise=settings.bm3d), truth)
