"""Writing files so that a failure leaves earlier ones whole."""

import csv
import hashlib
import json
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

OWNER_ONLY_FOLDER = 0o700
OWNER_ONLY_FILE = 0o600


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


def make_folder(folder: Path) -> None:
    """Make a folder and its missing parents, each for its owner alone: they hold biometrics."""
    for path in reversed([folder, *folder.parents]):
        if not path.is_dir():
            path.mkdir(mode=OWNER_ONLY_FOLDER, exist_ok=True)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def scratch_folder(folder: Path, prefix: str = ".bioml-partial-") -> Iterator[Path]:
    """A hidden subfolder, from which finished files can move into place at once."""
    make_folder(folder)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder) as scratch:
        yield Path(scratch)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` once all of them are written.

    It replaces whatever has their names. For a folder that a user names, see `outputs.Output`.
    """
    with scratch_folder(folder) as scratch:
        yield scratch
        for file in scratch.iterdir():
            file.chmod(OWNER_ONLY_FILE)
            file.replace(folder / file.name)
