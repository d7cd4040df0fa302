"""Samples, from a manifest or from a folder with one subfolder a subject."""

import csv
import hashlib
import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Float

from bioml.data.images import SUFFIXES, as_grey, read_image
from bioml.errors import InputError
from bioml.files import read_text

SPLITS = ("train", "val", "test", "enroll", "probe")
_COLUMNS = ("path", "subject", "person", "session", "split", "template")


@dataclass(frozen=True, eq=False)
class Sample:
    """An image, as a file or an array, and its row of the manifest. Empty text means not given."""

    name: str
    source: Path | np.ndarray = field(repr=False)
    subject: str = ""
    person: str = ""
    session: str = ""
    split: str = ""
    template: str = ""

    @property
    def owner(self) -> str:
        """The unit that folds and resampling keep whole."""
        return self.person or self.subject

    @cached_property
    def digest(self) -> str:
        """A hash of the content, whatever the name."""
        if isinstance(self.source, np.ndarray):
            return hashlib.sha256(self.source.tobytes()).hexdigest()
        with self.source.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def read(self) -> Float[np.ndarray, "h w"]:
        return read_image(self.source) if isinstance(self.source, Path) else as_grey(self.source)


def data_digest(samples: Iterable[Sample]) -> str:
    """A hash of the images and their labels."""
    rows = [(s.digest, s.subject, s.person, s.session, s.split, s.template) for s in samples]
    return hashlib.sha256(repr(rows).encode()).hexdigest()


def load_samples(data: Path) -> list[Sample]:
    """Read a manifest, or a folder with one subfolder a subject."""
    if not data.exists():
        raise InputError(f"{data} does not exist: give a manifest or a folder of images")
    return _read_folder(data) if data.is_dir() else _read_manifest(data)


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


def _read_manifest(manifest: Path) -> list[Sample]:
    rows = dict(_rows(manifest))
    if not rows:
        raise InputError(f"{manifest} lists no images: add a row for each")
    required = ["path", "subject", *(["split"] * any(row.get("split") for row in rows.values()))]
    samples = []
    seen: dict[tuple[str, str], int] = {}
    for line, row in rows.items():
        where = f"{manifest}, line {line}"
        for column in required:
            if not row.get(column):
                raise InputError(
                    f"{where}: no {column}: every row needs one in a '{column}' column"
                )
        name = row.pop("path").replace("\\", "/")
        row["split"] = row.get("split", "").lower()
        if row["split"] not in ("", *SPLITS):
            raise InputError(f"{where}: split is '{row['split']}': use {', '.join(SPLITS)}")
        if not (manifest.parent / name).is_file():
            raise InputError(f"{where}: no file {name}: paths are relative to the manifest")
        # One file may both train and enrol.
        first = seen.setdefault((os.path.normpath(name), "train" * (row["split"] == "train")), line)
        if first != line:
            raise InputError(f"{where}: {name} is also on line {first}: list each image once")
        samples.append(Sample(name, manifest.parent / name, **row))
    _check_groups(manifest, samples)
    return samples


def _rows(manifest: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Line numbers and cells. The header is the first row with a `path` cell."""
    text = read_text(manifest)
    for delimiter in ",;\t":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = ([cell.strip() for cell in row] for row in reader)
        try:
            header = next((h for row in rows if "path" in (h := [c.lower() for c in row])), None)
            if header is None:
                continue
            if twice := [column for column in _COLUMNS if header.count(column) > 1]:
                raise InputError(f"{manifest} has two '{twice[0]}' columns: remove one")
            for row in filter(any, rows):
                if any(row[len(header) :]):
                    raise InputError(
                        f"{manifest}, line {reader.line_num}: more cells than the header has: "
                        f"quote text that holds {delimiter!r}"
                    )
                cells = zip(header, row, strict=False)
                yield reader.line_num, {key: cell for key, cell in cells if key in _COLUMNS}
            return
        except csv.Error as error:
            raise InputError(f"{manifest}, line {reader.line_num}: mend the CSV: {error}") from None
    raise InputError(f"{manifest} has no 'path' column: a manifest is a CSV with path and subject")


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
