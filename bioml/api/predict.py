"""Apply a model to files, each into a folder of its own."""

import csv
import itertools
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bioml.api.model import load
from bioml.data.images import write_png
from bioml.data.samples import Sample
from bioml.jobs.job import Modality, Output, Table
from bioml.modalities import modality
from bioml.runtime.devices import is_first_host, locked_for_hosts, on_first_host, replicas, spread
from bioml.runtime.errors import AcquisitionError, InputError
from bioml.runtime.files import spreadsheet_safe, staged, write_csv
from bioml.runtime.progress import log, log_some

_INDEX, _TABLE = "inputs.csv", "predictions.csv"


def predict(
    workdir: str | Path,
    inputs: Sequence[str | Path],
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
) -> dict[Path, str]:
    """Write each input's results to a folder named after it. Return the failures' reasons."""
    model, out = load(workdir).adjusted(overrides), Path(out)
    kind, states = modality(model.config.modality), replicas(model.fitted.states)
    paths = list(dict.fromkeys(path.resolve() for path in _find(kind, inputs, out.resolve())))

    def one(path: Path) -> tuple[str, dict[str, Any] | None] | str:
        """The scratch folder that holds its files, and its row; or why there are none."""
        scratch, fitted = (
            Path(tempfile.mkdtemp(dir=pending)),
            replace(model.fitted, states=states()),
        )
        try:
            return scratch.name, _write(
                kind.predict(model.config, fitted, Sample(path.name, path)), scratch
            )
        except AcquisitionError as failure:
            return str(failure)

    failures, pending = {}, out / ".partial-predictions"
    with locked_for_hosts(out):
        ledger = on_first_host(lambda: _Ledger(out, paths, pending))
        per_device = 1 if kind.source(model.config).volumes else None  # One volume fills the cores.
        outcomes = spread(one, paths, "Predicting", per_device=per_device)
        try:
            for path, outcome in zip(paths, outcomes, strict=True):
                if isinstance(outcome, str):
                    failures[path] = outcome
                    ledger.fail(path, outcome)
                elif is_first_host():
                    ledger.add(path, *outcome)
        finally:
            outcomes.close()
            if is_first_host():
                ledger.close()
    messages = [f"{path}: {reason}" for path, reason in failures.items()]
    if len(failures) == len(paths):
        raise InputError(messages[0] + f" (all {len(paths)} inputs failed)" * (len(paths) > 1))
    log_some(messages)
    log.info(
        f"Wrote {len(paths) - len(failures)} of {len(paths)} inputs to {out}"
        + f"; the classes are in {_TABLE}" * ledger.has_table
    )
    return failures


class _Ledger:
    """The output folder's index and table, which go on from those of earlier calls."""

    def __init__(self, out: Path, paths: Sequence[Path], pending: Path) -> None:
        self._out, self._pending, self._index = out, pending, _read_index(out / _INDEX)
        self._folders = _folder_names(paths, self._index, out)
        self._table: dict[str, list[Any]] = {}
        self._failed: list[str] = []
        self._changed = False
        pending.mkdir()

    def add(self, path: Path, scratch: str, row: dict[str, Any] | None) -> None:
        if row:
            self._table = self._table or _read_table(self._out, ["path", *row])
            self._table[spreadsheet_safe(str(path))] = [str(path), *row.values()]
        target = self._out / self._folders[path]
        target.mkdir(exist_ok=True)
        for file in (self._pending / scratch).iterdir():
            file.replace(target / file.name)
        self._index[str(path)], self._changed = (target.name, ""), True

    @property
    def has_table(self) -> bool:
        return bool(self._table)

    def fail(self, path: Path, reason: str) -> None:
        self._index[str(path)] = self._index.get(str(path), ("",))[0], reason
        self._failed.append(spreadsheet_safe(str(path)))

    def close(self) -> None:
        shutil.rmtree(self._pending, ignore_errors=True)
        if not self._changed:
            return
        for path in self._failed:
            self._table.pop(path, None)
        with staged(self._out) as scratch:
            rows = ((path, *entry) for path, entry in self._index.items())
            write_csv(scratch / _INDEX, [("path", "folder", "failure"), *rows])
            if self._table:
                write_csv(scratch / _TABLE, self._table.values())


def _write(outputs: Iterator[Output], folder: Path) -> dict[str, Any] | None:
    """Every output but the row of the common table, which is returned."""
    row = None
    for name, value in outputs:
        if isinstance(value, np.ndarray):
            write_png(folder / f"{name}.png", value)
        elif isinstance(value, Table):
            write_csv(folder / f"{name}.csv", [value.columns, *value.rows])
        elif isinstance(value, dict):
            row = value
        else:
            import tifffile

            options: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}}
            with tifffile.TiffWriter(folder / f"{name}.tif") as file:
                for plane in value:
                    file.write(plane, photometric="minisblack", metadata=None, **options)
    return row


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
