"""Writing files so that a failure leaves earlier ones whole."""

import csv
import json
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from filelock import FileLock, Timeout

from bioml.runtime.errors import InputError


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def spreadsheet_safe(text: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        print_csv(rows, file)


def print_csv(rows: Iterable[Iterable[object]], file: TextIO | None = None) -> None:
    csv.writer(file or sys.stdout, lineterminator="\n").writerows(
        [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose entries move into `folder` once all of them are written."""
    make_folder(folder)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder))
    try:
        yield scratch
        for entry in sorted(scratch.iterdir(), key=Path.is_dir):
            entry.replace(folder / entry.name)
    finally:
        shutil.rmtree(scratch)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other jobs out of a folder, and clear what a killed one left half-written."""
    make_folder(folder)
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another job is writing to {folder}: wait, or use another folder"
        ) from None
    try:
        for leftover in folder.glob(".partial-*"):
            shutil.rmtree(leftover)
        yield
    finally:
        lock.release()


def make_folder(folder: Path) -> None:
    """Make a folder and its missing parents, each for its owner alone: they hold biometrics."""
    for path in reversed([folder, *folder.parents]):
        if not path.is_dir():
            path.mkdir(mode=0o700, exist_ok=True)
