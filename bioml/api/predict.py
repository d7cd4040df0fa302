"""Apply a model to files, each into a folder of its own."""

import csv
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bioml.api import migrations
from bioml.api.model import Model
from bioml.data.images import write_png
from bioml.data.pictures import Print
from bioml.data.samples import Sample
from bioml.data.volume_outputs import VolumeOutput
from bioml.jobs.job import Job, Product, Table
from bioml.jobs.outcome import attempt
from bioml.jobs.quality import Quality
from bioml.modalities import job_for
from bioml.runtime.devices import is_first_host, locked_for_hosts, on_first_host, replicas, spread
from bioml.runtime.errors import InputError
from bioml.runtime.files import spreadsheet_safe, write_csv
from bioml.runtime.outputs import Output
from bioml.runtime.progress import log, log_some

_INDEX = "inputs.csv"
_TABLE = "predictions.csv"
_INTERRUPTED = "the command was stopped: run it again"
_MODEL_DIGITS = 16


class _Entry(NamedTuple):
    """An input's row of the index."""

    folder: str = ""
    failure: str = ""
    model: str = ""
    quality: str = ""
    quality_reason: str = ""


class _Written(NamedTuple):
    """An input's products: a folder of files, and what goes into the common tables."""

    scratch: Path
    row: dict[str, Any] | None
    quality: Quality | None


def predict(model: Model, inputs: Sequence[str | Path], out: str | Path) -> dict[Path, str]:
    """Write each input's results to a folder named after it. Return the failures' reasons."""
    job = job_for(model.config)
    out = Path(out)
    paths = list(dict.fromkeys(path.resolve() for path in _find(job, inputs, out.resolve())))
    samples = [Sample(path.name, path) for path in paths]
    states = replicas(model.fitted.states)

    def write_products(pending: Path, sample: Sample) -> _Written:
        scratch = Path(tempfile.mkdtemp(dir=pending))
        products = job.predict(model.config, replace(model.fitted, states=states()), sample)
        return _write(products, scratch)

    output = Output(out, "predict", migrations.files_of_predictions)
    classes = getattr(model.config, "names", None)
    output.claim([_INDEX, _TABLE] if classes else [_INDEX])
    failures = {}
    with locked_for_hosts(output), ExitStack() as stack:
        index = _Index(output, paths, model.digest[:_MODEL_DIGITS], classes)
        pending = on_first_host(lambda: stack.enter_context(output.scratch()))
        if is_first_host():
            stack.callback(index.close)
        per_device = 1 if job.source.volumes else None  # One volume fills the cores.
        one = partial(attempt, partial(write_products, pending))
        outcomes = spread(one, samples, "Predicting", per_device=per_device)
        for path, outcome in zip(paths, stack.enter_context(closing(outcomes)), strict=True):
            if outcome.failure:
                failures[path] = str(outcome.failure)
                index.fail(path, failures[path])
            elif is_first_host():
                index.add(path, outcome.value)
    messages = [f"{path}: {reason}" for path, reason in failures.items()]
    if len(failures) == len(paths):
        others = f" (all {len(paths)} inputs failed)" if len(paths) > 1 else ""
        raise InputError(messages[0] + others)
    log_some(messages)
    table = f"; the classes are in {_TABLE}" if classes else ""
    log.info(f"Wrote {len(paths) - len(failures)} of {len(paths)} inputs to {out}{table}")
    return failures


class _Index:
    """The output folder's index and table, which continue those of earlier calls."""

    def __init__(
        self, output: Output, paths: Sequence[Path], model: str, classes: Sequence[str] | None
    ) -> None:
        self._output = output
        self._model = model
        self._entries = _read_index(output.folder / _INDEX)
        self._folders = _folder_names(paths, self._entries, output.folder)
        self._table = _read_table(output, classes)
        self._files = defaultdict(list)  # of earlier calls, by folder
        for name in output.names():
            self._files[name.partition("/")[0]].append(name)
        replaced = (name for folder in self._folders.values() for name in self._files[folder])
        output.claim(replaced, paths)
        self._failures: dict[Path, str] = {}
        self._poor: list[str] = []
        self._begun = False

    def add(self, path: Path, written: _Written) -> None:
        scratch, row, quality = written
        if not self._begun:
            self._begin()
        folder = self._folders[path]
        published = self._output.publish(scratch, folder)
        self._output.delete(set(self._files[folder]).difference(published))
        if quality and quality.reason:
            self._poor.append(f"low quality: {path}: {quality.reason}")
        rating = (str(quality.value), quality.reason or "") if quality else ()
        self._entries[str(path)] = _Entry(folder, "", self._model, *rating)
        if row:
            self._table[spreadsheet_safe(str(path))] = [str(path), *row.values()]

    def fail(self, path: Path, reason: str) -> None:
        self._failures[path] = reason

    def close(self) -> None:
        """If every input failed, earlier results stay as they are."""
        if not self._begun:
            return
        for path, reason in self._failures.items():
            self._output.delete(self._files[self._folders[path]])
            self._entries[str(path)] = _Entry("", reason, self._model)
        self._save()
        log_some(self._poor)

    def _begin(self) -> None:
        """Each input's folder is on record before it exists, so a killed call can be repeated."""
        for path, folder in self._folders.items():
            self._entries[str(path)] = _Entry(folder, _INTERRUPTED, self._model)
            self._table.pop(spreadsheet_safe(str(path)), None)
        self._save()
        self._begun = True

    def _save(self) -> None:
        rows = ((path, *entry) for path, entry in self._entries.items())
        with self._output.writing() as scratch:
            write_csv(scratch / _INDEX, [("path", *_Entry._fields), *rows])
            if self._table:
                write_csv(scratch / _TABLE, self._table.values())


def _write(products: Iterator[Product], folder: Path) -> _Written:
    row = quality = None
    for name, value in products:
        if isinstance(value, Print):
            value.write(folder / f"{name}.png")
        elif isinstance(value, np.ndarray):
            write_png(folder / f"{name}.png", value)
        elif isinstance(value, Quality):
            quality = value
        elif isinstance(value, Table):
            write_csv(folder / f"{name}.csv", [value.columns, *value.rows])
        elif isinstance(value, dict):
            row = value
        else:
            assert isinstance(value, VolumeOutput)
            value.write(folder, name)
    return _Written(folder, row, quality)


def _find(job: Job, inputs: Sequence[str | Path], out: Path) -> Iterator[Path]:
    for given in map(Path, inputs):
        if not given.exists():
            raise InputError(f"{given} does not exist: give files, or folders of them")
        if given.resolve() == out:
            raise InputError(f"{given} is both an input and --out: write to another folder")
        found = list(job.find_inputs(given))
        if given.resolve() in out.parents:  # Results of an earlier call are not inputs.
            found = [path for path in found if out not in path.resolve().parents]
        if not found:
            raise InputError(f"{given} holds nothing to predict on: give files, or folders of them")
        yield from found


def _read_rows(path: Path) -> list[list[str]]:
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def _read_index(path: Path) -> dict[str, _Entry]:
    entries = {}
    for source, folder, *rest in _read_rows(path)[1:]:
        is_escaped = spreadsheet_safe(folder[1:]) == folder
        entries[source] = _Entry(folder[1:] if is_escaped else folder, *rest)
    return entries


def _read_table(output: Output, classes: Sequence[str] | None) -> dict[str, list[Any]]:
    """The header and the rows of earlier calls, by their first cell."""
    rows = _read_rows(output.folder / _TABLE) if output.owns(_TABLE) else []
    if classes:
        header = ["path", "label", "predicted", *classes]
        if rows[:1] not in ([], [header]):
            raise InputError(
                f"predict would overwrite {output.folder / _TABLE}, which has other classes: "
                "give another --out"
            )
        rows = rows or [header]
    return {row[0]: row for row in rows}


def _folder_names(paths: Sequence[Path], index: Mapping[str, _Entry], out: Path) -> dict[Path, str]:
    """Each stem, numbered where it is taken, even on a file system that ignores case."""
    stems = {path: _stem(path) for path in paths}
    own = {stem.casefold() for stem in stems.values()}
    taken = {_INDEX, _TABLE, *(entry.folder.casefold() for entry in index.values())}
    taken |= {p.name.casefold() for p in out.iterdir() if not p.is_dir() or any(p.iterdir())}
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
    names = {}
    for path, stem in stems.items():
        name = Path(index.get(str(path), _Entry()).folder).name.lstrip(".")
        if not name:
            name = stem
            while name.casefold() in taken or (name != stem and name.casefold() in own):
                name = f"{stem}-{next(numbers[stem])}"
        taken.add(name.casefold())
        names[path] = name
    return names


def _stem(path: Path) -> str:
    name = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
    return name.strip(". ") or "input"
