"""Samples, from a manifest or from a folder with one subfolder a subject."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, UInt8

from bioml.config import Settings
from bioml.data.images import SUFFIXES, as_colour, as_grey, read_pixels
from bioml.data.tables import read_rows
from bioml.errors import AcquisitionError, InputError

SPLITS = ("train", "val", "test", "enroll", "probe")
_COLUMNS = (
    "path",
    "subject",
    "person",
    "session",
    "split",
    "template",
    "mask",
    "points",
    "label",
    "second_label",
)
_MASK_SLACK = 1  # Tools that draw a box past the image's edge leave its mask a pixel larger.


class Drawn(Settings):
    """A synthetic image that is drawn only when it is read."""

    def render(self) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Sample:
    """A file, an array or a generator's settings, and its row of the manifest."""

    name: str
    source: Path | np.ndarray | Settings = field(repr=False)
    subject: str = ""
    person: str = ""
    session: str = ""
    split: str = ""
    template: str = ""
    mask: Path | np.ndarray | None = field(default=None, repr=False)
    points: Path | None = None
    label: str = ""
    second_label: str = ""

    @property
    def owner(self) -> str:
        """The unit that folds and resampling keep whole."""
        return self.person or self.subject

    @cached_property
    def digest(self) -> str:
        """A hash of the content, whatever the name."""
        return _digest(self.source)

    def read(self) -> Float[np.ndarray, "h w"]:
        return as_grey(self._pixels("L"))

    def read_colour(self) -> UInt8[np.ndarray, "h w 3"]:
        return as_colour(self._pixels("RGB"))

    def _pixels(self, mode: str) -> np.ndarray:
        if isinstance(self.source, Path):
            return read_pixels(self.source, mode)
        return self.source.render() if isinstance(self.source, Drawn) else np.asarray(self.source)

    def read_mask(self, shape: tuple[int, ...] | None = None) -> Bool[np.ndarray, "h w"]:
        """The true mask of an image of that shape: the pixels nearer its brightest than 0."""
        try:
            pixels = (
                read_pixels(self.mask) if isinstance(self.mask, Path) else np.asarray(self.mask)
            )
        except AcquisitionError as failure:
            raise InputError(f"{self.mask}: {failure}: mend it, or empty its 'mask' cell") from None
        if shape and np.abs(np.subtract(pixels.shape, shape)).max() > _MASK_SLACK:
            sizes = (" x ".join(map(str, size[::-1])) for size in (pixels.shape, shape))
            raise InputError(
                f"the mask of {self.name} is {next(sizes)}, and the image {next(sizes)}: "
                "give each mask its image's size"
            )
        mask, levels = pixels > pixels.max() / 2, np.unique(pixels)
        if 2 < len(levels) < 8 or (mask[[0, 0, -1, -1], [0, -1, 0, -1]].all() and not mask.all()):
            raise InputError(
                f"the mask of {self.name} has several labels or a bright background: "
                "make what it marks white, and the rest black"
            )
        return np.pad(mask, (0, _MASK_SLACK), "edge")[: shape[0], : shape[1]] if shape else mask


def data_digest(samples: Iterable[Sample]) -> str:
    """A hash of the images, their labels and their truth."""
    rows = [
        (
            s.digest,
            s.subject,
            s.person,
            s.session,
            s.split,
            s.template,
            *(_digest(truth) for truth in (s.mask, s.points) if truth is not None),
            *filter(None, (s.label, s.second_label)),
        )
        for s in samples
    ]
    return hashlib.sha256(repr(rows).encode()).hexdigest()


def _digest(source: Path | np.ndarray | Settings) -> str:
    if isinstance(source, np.ndarray):
        content = source.tobytes()
    elif isinstance(source, Settings):
        content = repr(source).encode()
    elif source.is_dir():
        content = "".join(map(_digest, find_images(source))).encode()
    else:
        with source.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(content).hexdigest()


def load_samples(data: Path) -> list[Sample]:
    """Read a manifest, or a folder with one subfolder a subject."""
    if not data.exists():
        raise InputError(f"{data} does not exist: give a manifest or a folder of images")
    return _read_folder(data) if data.is_dir() else read_manifest(data)


def find_images(folder: Path) -> list[Path]:
    """The images in and under a folder, without hidden files and what archivers leave."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in SUFFIXES)


def _read_folder(folder: Path) -> list[Sample]:
    paths = [path.relative_to(folder) for path in find_images(folder)]
    cure = "put each subject's images in a subfolder, or give a manifest"
    if not paths:
        raise InputError(f"{folder} holds no images: {cure}")
    for path in paths:
        if len(path.parts) == 1:
            raise InputError(f"{folder / path} belongs to no subject: {cure}")
        if re.fullmatch(rf"session.?\d+|{'|'.join(SPLITS)}", path.parts[0].lower()):
            raise InputError(
                f"{folder / path.parts[0]} is a session or split, not a subject: {cure}"
            )
    return [Sample(path.as_posix(), folder / path, subject=path.parts[0]) for path in paths]


def read_manifest(manifest: Path, *, volumes: bool = False, needs: str = "subject") -> list[Sample]:
    """Every row `needs` that column, and without a subject is its own. `volumes` may be folders."""
    rows = dict(read_rows(manifest, _COLUMNS))
    if not rows:
        raise InputError(f"{manifest} lists no images: add a row for each")
    used = [c for c in ("subject", "session", "split") if any(row.get(c) for row in rows.values())]
    required = ["path", needs, *used]
    samples = []
    seen: dict[tuple[str, bool], int] = {}
    for line, row in rows.items():
        where = f"{manifest}, line {line}"
        for column in required:
            if not row.get(column):
                raise InputError(
                    f"{where}: no {column}: every row needs one in a '{column}' column"
                )
        split = row.get("split", "").lower()
        if split not in ("", *SPLITS):
            raise InputError(f"{where}: split is '{split}': use {', '.join(SPLITS)}")
        names = {
            key: row[key].replace("\\", "/") for key in ("path", "mask", "points") if row.get(key)
        }
        files = {key: manifest.parent / name for key, name in names.items()}
        for key, file in files.items():
            if not (file.is_file() or (volumes and file.is_dir())):
                raise InputError(
                    f"{where}: no file {names[key]}: paths are relative to the manifest"
                )
        name = names["path"]
        # One file may both train and enrol.
        first = seen.setdefault((os.path.normpath(name), split == "train" and not volumes), line)
        if first != line:
            raise InputError(f"{where}: {name} is also on line {first}: list each image once")
        # Systems differ in how they store accents, and one name must stay one subject.
        subject, person, session, template = (
            unicodedata.normalize("NFC", row.get(key, ""))
            for key in ("subject", "person", "session", "template")
        )
        labels = subject or name, person, session, split, template
        samples.append(
            Sample(
                name,
                files["path"],
                *labels,
                files.get("mask"),
                files.get("points"),
                row.get("label", ""),
                row.get("second_label", ""),
            )
        )
    _check_groups(manifest, samples)
    return samples


def _check_groups(manifest: Path, samples: list[Sample]) -> None:
    for group, member in (("subject", "person"), ("template", "subject")):
        members: dict[str, str] = {}
        for sample in samples:
            name, value = getattr(sample, group), getattr(sample, member)
            if name and members.setdefault(name, value) != value:
                raise InputError(
                    f"{manifest}: {group} {name} has {member} '{members[name]}' and '{value}': "
                    f"give each {group} a name of its own and one {member}"
                )
