"""Manifests: CSV files or workbooks with a row for each sample."""

import os
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from bioml.data.samples import SPLITS, Sample
from bioml.data.spellings import one_spelling, ordered_sessions
from bioml.data.tables import column_name, read_rows
from bioml.runtime.errors import InputError
from bioml.runtime.files import spreadsheet_safe, write_csv

_TRUTH = ("mask", "points")
_FILES = ("path", *_TRUTH)
LABELS = ("subject", "person", "session", "split", "template", "label", "second_label")
_FLAGS = ("is_roi", "synthetic")
_COLUMNS = (*_FILES, *LABELS, *_FLAGS, "source_sha256")
_YES_OR_NO = {
    "true": True,
    "yes": True,
    "1": True,
    "false": False,
    "no": False,
    "0": False,
    "": False,
}
ALL_OR_NONE = ("subject", "session", "split")  # If one sample has it, all must.


def read_manifest(manifest: Path, *, volumes: bool = False, needs: str = "subject") -> list[Sample]:
    """The samples of a manifest. One without a subject is its own subject.

    Args:
        manifest: A CSV file or a workbook. Its paths are relative to it.
        volumes: Whether a path may be a folder of B-scans.
        needs: The column that every row must fill.
    """
    rows = dict(read_rows(manifest, _COLUMNS))
    if not rows:
        raise InputError(f"{manifest} lists no images: add a row for each")
    used = [column for column in ALL_OR_NONE if any(row.get(column) for row in rows.values())]
    for column in ("subject", "person", "session", "template"):
        filled = [row for row in rows.values() if row.get(column)]
        spellings = one_spelling((row[column] for row in filled), f"{manifest}: {column}")
        if column == "session" and "split" not in used:  # Then the first session enrols.
            dates = ordered_sessions(set(spellings.values()), manifest)
            spellings = {name: dates[spelling] for name, spelling in spellings.items()}
        for row in filled:
            row[column] = spellings[row[column]]
    names_in = cache(_names_in)
    samples = []
    first_lines: dict[tuple[str, bool], int] = {}
    for line, row in rows.items():
        where = f"{manifest}, line {line}"
        for column in ("path", needs, *used):
            if not row.get(column):
                raise InputError(
                    f"{where}: no {column}: every row needs one in a '{column}' column"
                )
        names = {key: row[key].replace("\\", "/") for key in _FILES if row.get(key)}
        files = {}
        for key, name in names.items():
            file = manifest.parent / name
            if not file.is_file():
                file = _as_on_disk(file, names_in)
                if not (file.is_file() or (volumes and file.is_dir())):
                    raise InputError(f"{where}: no file {name}: paths are relative to the manifest")
            files[key] = file
        name = names["path"]
        labels = clean_labels({key: _unescaped(cell) for key, cell in row.items()}, where)
        # One file may both train and enrol.
        role = os.path.normpath(files["path"]), labels["split"] == "train"
        if (first := first_lines.setdefault(role, line)) != line:
            raise InputError(f"{where}: {name} is also on line {first}: list each image once")
        labels["subject"] = labels["subject"] or name
        truth = {key: files.get(key) for key in _TRUTH}
        flags = {key: _flag(row.get(key, ""), f"{where}: {key}") for key in _FLAGS}
        labels["source_sha256"] = row.get("source_sha256", "")
        others = {
            key: _composed(_unescaped(cell)) for key, cell in row.items() if key not in _COLUMNS
        }
        samples.append(Sample(name, files["path"], **labels, **truth, **flags, columns=others))  # type: ignore[arg-type]
    check_groups(str(manifest), samples)
    return samples


def cell_of(sample: Sample, column: str) -> str:
    """In a column of labels, or in any other. It is empty if the sample has none."""
    column = column_name(column)
    return getattr(sample, column) if column in LABELS else sample.columns.get(column, "")


def _flag(cell: str, where: str) -> bool:
    if cell.lower() not in _YES_OR_NO:
        raise InputError(f"{where} is '{cell}': write yes or no")
    return _YES_OR_NO[cell.lower()]


def _as_on_disk(path: Path, names_in: Callable[[Path], dict[str, str]]) -> Path:
    """The same path, with accents stored as the disk has them."""
    if path.exists() or path == path.parent:
        return path
    parent = _as_on_disk(path.parent, names_in)
    if (parent / path.name).exists() or not parent.is_dir():
        return parent / path.name
    return parent / names_in(parent).get(_composed(path.name), path.name)


def _names_in(folder: Path) -> dict[str, str]:
    """By their composed form, read as UTF-8 whatever the locale."""
    names = (entry.name for entry in folder.iterdir())
    return {_composed(os.fsencode(name).decode(errors="replace")): name for name in names}


def _composed(name: str) -> str:
    """Systems differ in how they store accents, and one name must stay one name."""
    return unicodedata.normalize("NFC", name)


def write_manifest(
    manifest: Path,
    samples: Sequence[Sample],
    folder: Path,
    extra: Sequence[Mapping[str, object]] = (),
) -> None:
    """Write the columns that the samples use, so that they load again with the same labels.

    Args:
        manifest: The CSV file to write.
        samples: Samples whose images are files.
        folder: Where the manifest will lie: paths start from there.
        extra: Further cells for each sample, by column. They come after the manifest's own.
    """
    has_subjects = any(sample.subject not in ("", sample.name) for sample in samples)
    rows: list[dict[str, object]] = []
    for sample in samples:
        labels = {key: _escaped(getattr(sample, key)) for key in LABELS}
        if not has_subjects:
            del labels["subject"]
        files = zip(_FILES, (sample.source, sample.mask, sample.points), strict=True)
        paths = {key: _relative(file, folder) for key, file in files if isinstance(file, Path)}
        flags = {key: "yes" for key in _FLAGS if getattr(sample, key)}
        rows.append({**paths, **labels, **flags, "source_sha256": sample.source_sha256})
    optional = (*_FLAGS, "source_sha256")
    columns = [c for c in ("path", *LABELS, *_TRUTH, *optional) if any(row.get(c) for row in rows)]
    if set(columns) <= {"path", *optional}:
        columns.append("subject")  # for the user to fill in
    if extra:
        rows = [{**row, **cells} for row, cells in zip(rows, extra, strict=True)]
        columns = list(dict.fromkeys([*columns, *(key for cells in extra for key in cells)]))
    write_csv(manifest, [columns, *([row.get(c, "") for c in columns] for row in rows)])


def _relative(file: Path, folder: Path) -> str:
    name = Path(os.path.relpath(file.parent.resolve() / file.name, folder.resolve())).as_posix()
    is_plain = spreadsheet_safe(name) == name and not name[0].isspace()
    return name if is_plain else f"./{name}"


def _is_escaped(text: str) -> bool:
    """Whether apostrophes stand before what a spreadsheet would run as a formula."""
    rest = text.lstrip("'")
    return rest != text and spreadsheet_safe(rest) != rest


def _escaped(label: str) -> str:
    """`write_csv` escapes formulas. A label that only looks escaped needs an apostrophe too."""
    return f"'{label}" if _is_escaped(label) else label


def _unescaped(cell: str) -> str:
    return cell[1:] if _is_escaped(cell) else cell


def clean_labels(row: dict[str, str], where: str) -> dict[str, str]:
    """Every label of a row, in one spelling."""
    labels = {key: _composed(row.get(key, "")) for key in LABELS}
    labels["split"] = labels["split"].lower()
    if labels["split"] not in ("", *SPLITS):
        raise InputError(f"{where}: split is '{labels['split']}': use {', '.join(SPLITS)}")
    return labels


def check_groups(source: str, samples: Sequence[Sample]) -> None:
    """Refuse a subject of two people, and a template of two subjects."""
    for group, member in (("subject", "person"), ("template", "subject")):
        members: dict[str, str] = {}
        for sample in samples:
            name, value = getattr(sample, group), getattr(sample, member)
            if name and members.setdefault(name, value) != value:
                raise InputError(
                    f"{source}: {group} {name} has {member} '{members[name]}' and '{value}': "
                    f"give each {group} a name of its own and one {member}"
                )
