"""The rows of a score file, in whichever form it was saved or packed."""

import csv
import gzip
import lzma
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from bioml.runtime.errors import InputError
from bioml.runtime.text import decode_text

MOST_UNPACKED_BYTES = 4 * 2**30
_MOST_SAVED_BYTES = 100 * 2**20  # A larger file is a program's, and so UTF-8.
_HEAD_BYTES = 2**14
_BLOCK_BYTES = 2**22
_GZIP_MAGIC = b"\x1f\x8b"
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan", re.IGNORECASE)
_NOTHING = ["", "none", "nan", "na", "n/a"]
_AS_TEXT: dict[str, Any] = {"infer_schema": False, "glob": False, "encoding": "utf8-lossy"}

# Our name for each column, and what Bob's versions call it.
_COLUMNS = {
    "probe_subject": ("probe_subject_id",),
    "reference_subject": ("bio_ref_subject_id",),
    "probe": ("probe_template_id", "probe_key", "probe_reference_id"),
    "reference": ("bio_ref_template_id", "bio_ref_reference_id"),
    "attack": ("probe_attack_type",),
    "score": ("score",),
}
_REQUIRED = {"probe_subject_id", "bio_ref_subject_id", "score"}
# The columns of Bob's older files, by the number of words on a line.
_HEADLESS = {
    2: ("label", "score"),
    4: ("reference_subject", "probe_subject", "probe", "score"),
    5: ("reference_subject", "reference", "probe_subject", "probe", "score"),
}


def read_rows(path: Path) -> pl.DataFrame:
    """The `score` column, and those others of `_COLUMNS` or `_HEADLESS` that the file has.

    `attack` says whether a row has an attack type. A list of scores has no other column.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file: give a score file, such as a run's scores.csv")
    with _unpacked(path) as plain:
        try:
            rows = _scan(plain, str(path)).collect(engine="streaming")
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{path}: mend the scores: {str(error).splitlines()[0]}") from None
    if rows["score"].is_infinite().any():
        raise InputError(f"{path} holds an infinite score: write nan for a failed comparison")
    return rows


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """The file itself, or a temporary copy of the one that it packs."""
    with path.open("rb") as file:
        is_gzip = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    if not (is_gzip or ".tar" in path.suffixes):
        yield path
        return
    with TemporaryDirectory() as folder:
        plain = Path(folder, "scores")
        try:
            if tarfile.is_tarfile(path):
                _copy_only_member(path, plain)
            else:
                with gzip.open(path) as packed:
                    _copy(packed.read, plain, path)
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, tarfile.TarError, zlib.error) as error:
            raise InputError(f"{path} is damaged or cut short ({error}): copy it again") from None
        yield plain


def _copy_only_member(path: Path, target: Path) -> None:
    found = None
    with tarfile.open(path) as archive:
        for member in archive:
            is_hidden = PurePosixPath(member.name).name.startswith(".")  # macOS adds such files.
            if is_hidden or not member.isfile():
                continue
            if found:
                raise InputError(
                    f"{path} holds several files, such as {found} and {member.name}: "
                    "unpack it, and give those that you mean"
                )
            found = member.name
            _check_size(member.size, path)
            if packed := archive.extractfile(member):
                _copy(packed.read, target, path)
    if not found:
        raise InputError(f"{path} holds no file: give a score file")


def _copy(read: Callable[[int], bytes], target: Path, path: Path) -> None:
    with target.open("wb") as file:
        while block := read(_BLOCK_BYTES):
            file.write(block)
            _check_size(file.tell(), path)


def _check_size(size: int, path: Path) -> None:
    if size > MOST_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to more than {MOST_UNPACKED_BYTES >> 30} GiB: unpack it yourself"
        )


def _scan(path: Path, name: str) -> pl.LazyFrame:
    source: Path | bytes = path
    if path.stat().st_size <= _MOST_SAVED_BYTES:
        source = "\n".join(decode_text(path.read_bytes(), name).splitlines()).encode()
        head = source[:_HEAD_BYTES]
    else:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    lines = head.decode("utf-8-sig", errors="replace").splitlines()
    frame = _scan_table(source, lines)
    if frame is None:
        frame = _scan_words(source, lines)
    if frame is None:
        raise InputError(
            f"{name} is not a score file: like a scores.csv, it needs the columns "
            "probe_subject_id, bio_ref_subject_id and score"
        )
    return _typed(frame)


def _scan_table(source: Path | bytes, lines: list[str]) -> pl.LazyFrame | None:
    """Bob's CSV. A spreadsheet may have put a title above it, and changed the separator."""
    for skipped, line in enumerate(lines):
        for separator in ",;\t":
            cells = next(csv.reader([line.strip()], delimiter=separator))
            header = [cell.strip().lower() for cell in cells]
            if not _REQUIRED.issubset(header):
                continue
            columns = {}
            for ours, theirs in _COLUMNS.items():
                if places := [header.index(name) for name in theirs if name in header]:
                    columns[ours] = pl.nth(places[0])
            frame = pl.scan_csv(source, separator=separator, skip_lines=skipped, **_AS_TEXT)
            return frame.select(**columns)
    return None


def _scan_words(source: Path | bytes, lines: list[str]) -> pl.LazyFrame | None:
    """Bob's older files; or pyeer's lists, in which a line ends in its score."""
    first = next((line.split() for line in lines if line.strip()[:1] not in ("", "#")), [])
    if not first:
        return None
    words = pl.first().str.extract_all(r"\S+").list
    is_named_score = len(first) == 2 and not _NUMBER.fullmatch(first[0])
    if len(first) in _HEADLESS and "," not in first[0] and not is_named_score:
        names = enumerate(_HEADLESS[len(first)])
        columns = {name: words.get(place, null_on_oob=True) for place, name in names}
    elif _NUMBER.fullmatch(first[-1]):
        columns = {"score": words.get(-1, null_on_oob=True)}
    else:
        return None
    frame = pl.scan_csv(source, separator="\x1f", has_header=False, comment_prefix="#", **_AS_TEXT)
    return frame.select(**columns)


def _typed(frame: pl.LazyFrame) -> pl.LazyFrame:
    cells = frame.select(pl.all().str.strip_chars().replace("", None))
    cells = cells.filter(~pl.all_horizontal(pl.all().is_null()))
    score = pl.col("score").str.replace(",", ".", literal=True).str.to_lowercase()
    typed = [
        pl.exclude("score", "attack").cast(pl.Categorical),
        score.replace(_NOTHING, None).cast(pl.Float64),
    ]
    if "attack" in frame.collect_schema():
        typed.append(~pl.col("attack").fill_null("").str.to_lowercase().is_in(_NOTHING))
    return cells.with_columns(typed)
