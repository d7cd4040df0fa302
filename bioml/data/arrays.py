"""Samples from what a program holds: arrays, Pillow images or paths."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bioml.data.images import upright_pixels
from bioml.data.manifests import ALL_OR_NONE, LABELS, check_groups, clean_labels
from bioml.data.samples import Sample
from bioml.runtime.errors import InputError

_COLUMNS = ("name", *LABELS, "mask", "points")


def make_samples(images: Iterable[Any], **columns: Sequence[Any]) -> list[Sample]:
    """Label images or volumes that a program holds, as a manifest labels files.

    Args:
        images: Arrays, Pillow images or paths.
        **columns: A manifest's columns, each with one value an image; and `name`, for the report.

    Example:
        >>> samples = bioml.make_samples(np.zeros((2, 64, 64)), subject=["ann", "bo"])
        >>> [sample.subject for sample in samples]
        ['ann', 'bo']
    """
    images = _listed(images)
    for column, values in columns.items():
        if column not in _COLUMNS:
            raise InputError(f"there is no column '{column}': use {', '.join(_COLUMNS)}")
        if isinstance(values, str) or len(values) != len(images):
            raise InputError(f"{column} needs one value for each of the {len(images)} images")
    texts = {
        key: [_text(v) for v in np.asarray(columns[key], object).tolist()]
        for key in ("name", *LABELS)
        if key in columns
    }
    samples = []
    for n, image in enumerate(images):
        row = {key: values[n].strip() for key, values in texts.items()}
        source = _source(image)
        name = row.get("name") or (str(image) if isinstance(source, Path) else f"image {n}")
        for key in ALL_OR_NONE:
            if key in row and not row[key]:
                raise InputError(f"{name} has no {key}: give one for every image")
        labels = clean_labels(row, name)
        if "subject" not in row:
            labels["subject"] = name
        truth = {
            key: _source(columns[key][n])
            for key in ("mask", "points")
            if key in columns and columns[key][n] is not None
        }
        samples.append(Sample(name, source, **labels, **truth))  # type: ignore[arg-type]
    if "name" in columns and len({sample.name for sample in samples}) < len(samples):
        raise InputError("two images have one name: give each its own")
    check_groups("the samples", samples)
    return samples


def as_samples(images: Iterable[Any]) -> list[Sample]:
    """Samples as they are, and anything else as `make_samples` takes it."""
    images = _listed(images)
    return images if all(isinstance(i, Sample) for i in images) else make_samples(images)


def _text(value: Any) -> str:
    """A column of numbers with gaps, as pandas gives it, holds floats."""
    if isinstance(value, float) and (value.is_integer() or math.isnan(value)):
        return "" if math.isnan(value) else str(int(value))
    return "" if value is None else str(value)


def _listed(images: Iterable[Any]) -> list[Any]:
    shape = getattr(images, "shape", None)
    one_array = shape is not None and (len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4))
    if one_array or isinstance(images, str | os.PathLike | Image.Image | Sample):
        raise InputError("give a sequence of images: put a single one in a list")
    is_batch = shape is not None and len(shape) > 2
    listed = list(np.asarray(images) if is_batch else images)  # one copy from a device, not many
    if not listed:
        raise InputError("there are no images: give at least one")
    return listed


def _source(image: Any) -> Path | np.ndarray:
    if isinstance(image, str | os.PathLike):
        if not Path(image).exists():
            raise InputError(f"{image} does not exist: give a file")
        return Path(image).absolute()
    if isinstance(image, Image.Image):
        return upright_pixels(image, "RGB")
    array = np.asarray(image)
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in "buif":
        raise InputError(
            f"a {type(image).__name__} is no image: give an array of numbers, or a path"
        )
    return array
