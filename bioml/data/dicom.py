"""DICOM volumes: a file of many frames, or a folder with a file for each."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from bioml.data.channels import luma
from bioml.data.formats import reader
from bioml.data.stacks import Stack
from bioml.runtime.errors import AcquisitionError

_MILLIMETRE = 1e3  # micrometres
_UNEVEN = 0.5  # A step between slices that differs by this share of the usual one is a gap.


def frames_stack(path: Path) -> Stack:
    header = _header(path)
    count = _frames(header)
    frames = header.get("PerFrameFunctionalGroupsSequence") or []
    order, step = _in_space([_member(frame, "PlanePositionSequence") for frame in frames])
    order = order or list(range(count))
    stack = Stack((count, header.Rows, header.Columns), lambda n: _plane(path, header, order[n]))
    return _with_spacing(stack, header, step)


def series_stack(files: Sequence[Path]) -> Stack:
    """Slices are in the order of their positions; or else of their numbers, or of their names."""
    headers = {file: _header(file) for file in files}
    slices = [file for file in natsorted(files) if "Rows" in headers[file]]
    if len(slices) == 1:
        return frames_stack(slices[0])
    series = {headers[file].get("SeriesInstanceUID") for file in slices}
    if len(series) != 1 or any(_frames(headers[file]) > 1 for file in slices):
        raise AcquisitionError("its DICOM files are not the slices of one series: give one series")
    slices.sort(key=lambda file: int(headers[file].get("InstanceNumber") or 0))
    order, step = _in_space([headers[file] for file in slices])
    slices = [slices[n] for n in order] or slices
    first = headers[slices[0]]

    def plane(n: int) -> np.ndarray:
        return _plane(slices[n], headers[slices[n]], 0)

    return _with_spacing(Stack((len(slices), first.Rows, first.Columns), plane), first, step)


def count_frames(path: Path) -> int:
    return _frames(_header(path))


def _header(path: Path) -> Any:
    return reader("pydicom").dcmread(path, stop_before_pixels=True)


def _frames(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def _member(group: Any, sequence: str) -> Any:
    """The first item of a sequence. Like a missing item, an empty dict has no values."""
    return (group.get(sequence) or [{}])[0]


def _plane(path: Path, header: Any, frame: int) -> np.ndarray:
    pixels = reader("pydicom.pixels")
    # A deflated file is compressed as a whole, so its frames cannot be read singly.
    is_deflated = header.file_meta.TransferSyntaxUID.is_deflated
    values = pixels.pixel_array(
        reader("pydicom").dcmread(path) if is_deflated else path, index=frame
    )
    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, header)
    if values.ndim == 3:
        return luma(values)
    is_padding = values == header.get("PixelPaddingValue", math.nan)
    if header.get("RescaleSlope", 1) != 1 or header.get("RescaleIntercept", 0) != 0:
        values = pixels.apply_modality_lut(values, header).astype(np.float32)
    if header.PhotometricInterpretation == "MONOCHROME1":  # White is the lowest value.
        values = -values.astype(np.float32)
    return np.where(is_padding, np.float32(np.nan), values) if is_padding.any() else values


def _in_space(slices: Sequence[Any]) -> tuple[list[int], float]:
    """Their order along the stack, and their distance in millimetres, if they state positions.

    The stack keeps its direction: its first slice stays before its last.
    """
    positions = [own.get("ImagePositionPatient") for own in slices]
    if len(positions) < 2 or not all(positions):
        return [], math.nan
    offsets = np.array(positions, float) - np.array(positions[0], float)
    if not offsets[-1].any():
        return [], math.nan
    distances = offsets @ offsets[-1] / np.linalg.norm(offsets[-1])
    steps = np.diff(np.sort(distances))
    step = float(np.median(steps))
    if np.any(np.abs(steps - step) >= _UNEVEN * step):
        raise AcquisitionError("its slices are unevenly spaced: some are missing or there twice")
    return np.argsort(distances).tolist(), float(steps.mean())


def _with_spacing(stack: Stack, header: Any, step: float) -> Stack:
    shared = _member(header, "SharedFunctionalGroupsSequence")
    first_frame = _member(header, "PerFrameFunctionalGroupsSequence")
    groups = [header, *(_member(group, "PixelMeasuresSequence") for group in (shared, first_frame))]

    def stated(key: str) -> Any:
        return next(filter(None, (group.get(key) for group in groups)), None)

    if math.isnan(step):
        step = stated("SpacingBetweenSlices") or stated("SliceThickness") or math.nan
    within = stated("PixelSpacing") or (math.nan, math.nan)
    return stack.with_spacing([step, *within], _MILLIMETRE)
