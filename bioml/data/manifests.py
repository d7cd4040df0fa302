"""Manifests: CSV files with a row for each sample."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from bioml.data.samples import SPLITS, Sample
from bioml.data.tables import read_rows
from bioml.runtime.errors import InputError
from bioml.runtime.files import write_csv

_FILES = ("path", "mask", "points")
LABELS = ("subject", "person", "session", "split", "template", "label", "second_label")


def read_manifest(manifest: Path, *, volumes: bool = False, needs: str = "subject") -> list[Sample]:
    """Every row `needs` that column, and without a subject is its own. `volumes` may be folders."""
    rows = dict(read_rows(manifest, _FILES + LABELS))
    if not rows:
        raise InputError(f"{manifest} lists no images: add a row for each")
    used = [c for c in ("subject", "session", "split") if any(row.get(c) for row in rows.values())]
    samples = []
    seen: dict[tuple[str, bool], int] = {}
    for line, row in rows.items():
        where = f"{manifest}, line {line}"
        for column in ("path", needs, *used):
            if not row.get(column):
                raise InputError(
                    f"{where}: no {column}: every row needs one in a '{column}' column"
                )
        names = {key: row[key].replace("\\", "/") for key in _FILES if row.get(key)}
        files = {key: manifest.parent / name for key, name in names.items()}
        for key, file in files.items():
            if not (file.is_file() or (volumes and file.is_dir())):
                raise InputError(
                    f"{where}: no file {names[key]}: paths are relative to the manifest"
                )
        name, labels = names["path"], clean_labels(row, where)
        # One file may both train and enrol.
        role = os.path.normpath(name), labels["split"] == "train"
        if (first := seen.setdefault(role, line)) != line:
            raise InputError(f"{where}: {name} is also on line {first}: list each image once")
        labels["subject"] = labels["subject"] or name
        truth = {"mask": files.get("mask"), "points": files.get("points")}
        samples.append(Sample(name, files["path"], **labels, **truth))  # type: ignore[arg-type]
    check_groups(str(manifest), samples)
    return samples


def write_manifest(manifest: Path, samples: Sequence[Sample], folder: Path) -> None:
    """With the columns that are used, and paths that start from `folder`."""
    rows = [
        {
            key: "./" * (name[0] in "=+-@") + name  # so that it is no formula
            for key, file in zip(_FILES, (s.source, s.mask, s.points), strict=True)
            if isinstance(file, Path)
            and (
                name := Path(
                    os.path.relpath(file.parent.resolve() / file.name, folder.resolve())
                ).as_posix()
            )
        }
        | {key: getattr(s, key) for key in LABELS if getattr(s, key) != s.name}
        for s in samples
    ]
    columns = [c for c in ("path", *LABELS, *_FILES[1:]) if any(row.get(c) for row in rows)]
    columns += ["subject"] * (len(columns) == 1)  # for the user to fill in
    write_csv(manifest, [columns, *([row.get(c, "") for c in columns] for row in rows)])


def clean_labels(row: dict[str, str], where: str) -> dict[str, str]:
    # Systems differ in how they store accents, and one name must stay one subject.
    labels = {key: unicodedata.normalize("NFC", row.get(key, "")) for key in LABELS}
    labels["split"] = labels["split"].lower()
    if labels["split"] not in ("", *SPLITS):
        raise InputError(f"{where}: split is '{labels['split']}': use {', '.join(SPLITS)}")
    return labels


def check_groups(source: str, samples: Sequence[Sample]) -> None:
    for group, member in (("subject", "person"), ("template", "subject")):
        members: dict[str, str] = {}
        for sample in samples:
            name, value = getattr(sample, group), getattr(sample, member)
            if name and members.setdefault(name, value) != value:
                raise InputError(
                    f"{source}: {group} {name} has {member} '{members[name]}' and '{value}': "
                    f"give each {group} a name of its own and one {member}"
                )
