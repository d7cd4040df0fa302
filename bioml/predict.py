"""Apply a model to files, each into a folder of its own."""

import csv
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bioml import runs
from bioml.commands import open_run
from bioml.errors import AcquisitionError, InputError
from bioml.files import locked, spreadsheet_safe, staged, write_csv
from bioml.job import Modality
from bioml.modalities import modality
from bioml.progress import progress, say, say_some

_INDEX, _TABLE = "inputs.csv", "predictions.csv"


def predict(
    workdir: str | Path,
    inputs: Sequence[str | Path],
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
) -> dict[Path, str]:
    """Write each input's results to a folder named after it. Return the failures' reasons."""
    config, model = open_run(runs.locate(workdir), overrides or {})
    kind, out = modality(config.modality), Path(out)
    paths = list(dict.fromkeys(path.resolve() for path in _find(kind, inputs, out.resolve())))
    failures, table, written = {}, None, 0
    with locked(out):
        index = _read_index(out / _INDEX)
        folders = _folder_names(paths, index, out)
        try:
            for path in progress(paths, "Predicting"):
                try:
                    with staged(out) as scratch:
                        if row := kind.predict(config, model, path, scratch):
                            table = table or _read_table(out, ["path", *row])
                            table[spreadsheet_safe(str(path))] = [str(path), *row.values()]
                        _move_files(scratch, out / folders[path])
                    index[str(path)] = folders[path], ""
                    written += 1
                except AcquisitionError as failure:
                    failures[path] = str(failure)
                    index[str(path)] = index.get(str(path), ("",))[0], str(failure)
        finally:
            if written:
                with staged(out) as scratch:
                    rows = ((path, *entry) for path, entry in index.items())
                    write_csv(scratch / _INDEX, [("path", "folder", "failure"), *rows])
                    if table:
                        for failed in failures:
                            table.pop(spreadsheet_safe(str(failed)), None)
                        write_csv(scratch / _TABLE, table.values())
    messages = [f"{path}: {reason}" for path, reason in failures.items()]
    if len(failures) == len(paths):
        raise InputError(messages[0] + f" (all {len(paths)} inputs failed)" * (len(paths) > 1))
    say_some(messages)
    say(f"Wrote {written} of {len(paths)} inputs to {out}")
    return failures


def _find(kind: Modality, inputs: Sequence[str | Path], out: Path) -> Iterator[Path]:
    for given in map(Path, inputs):
        if not given.exists():
            raise InputError(f"{given} does not exist: give files, or folders of them")
        if given.resolve() == out:
            raise InputError(f"{given} is both an input and --out: write to another folder")
        found = list(kind.find_inputs(given))
        if given.resolve() in out.parents:  # Results of an earlier call are not inputs.
            found = [path for path in found if out not in path.resolve().parents]
        if not found:
            raise InputError(f"{given} holds nothing to predict on: give files, or folders of them")
        yield from found


def _move_files(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for file in source.iterdir():
        file.replace(target / file.name)


def _read_index(path: Path) -> dict[str, tuple[str, str]]:
    """The folder and the failure of each input of earlier calls."""
    if not path.exists():
        return {}
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        rows = list(csv.reader(file))
    if rows[:1] != [["path", "folder", "failure"]] or any(len(row) != 3 for row in rows):
        raise InputError(f"predict would overwrite {path}: give another --out")
    return {
        source: (folder[1:] if spreadsheet_safe(folder[1:]) == folder else folder, failure)
        for source, folder, failure in rows[1:]
    }


def _read_table(out: Path, header: list[str]) -> dict[str, list[Any]]:
    """The header and the rows of earlier calls, by their first cell."""
    rows = [header]
    if (out / _TABLE).exists():
        with (out / _TABLE).open(encoding="utf-8", errors="replace", newline="") as file:
            rows = list(filter(None, csv.reader(file)))
        if rows[:1] != [header] or not (out / _INDEX).exists():
            raise InputError(
                f"predict would overwrite {out / _TABLE}, which has other classes or "
                "is not its own: give another --out"
            )
    return {row[0]: row for row in rows}


def _folder_names(
    paths: Sequence[Path], index: Mapping[str, tuple[str, str]], out: Path
) -> dict[Path, str]:
    """Each stem, numbered where it is taken, even on a file system that ignores case."""
    stems = {
        path: (path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem).strip(". ")
        or "input"
        for path in paths
    }
    own = {stem.casefold() for stem in stems.values()}
    taken = {_INDEX, _TABLE, *(folder.casefold() for folder, _ in index.values())}
    taken |= {p.name.casefold() for p in out.iterdir() if p.is_file() or any(p.glob("*"))}
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
    names = {}
    for path, stem in stems.items():
        name = Path(index.get(str(path), ("",))[0]).name.lstrip(".")
        if not name:
            name = stem
            while name.casefold() in taken or (name != stem and name.casefold() in own):
                name = f"{stem}-{next(numbers[stem])}"
        taken.add(name.casefold())
        names[path] = name
    return names
