"""Score files: one comparison a row, in the columns that Bob uses."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bioml.evaluation.intervals import PAIRS_AT_ONCE, Comparisons
from bioml.evaluation.rates import ErrorRates
from bioml.evaluation.trials import Trials
from bioml.runtime.errors import InputError
from bioml.runtime.files import spreadsheet_safe
from bioml.runtime.text import read_text

_ROWS_AT_ONCE = 500_000
_HEAD_BYTES, _MOST_SAVED_BYTES = 2**14, 100 * 2**20
_ANONYMOUS_GROUPS = 2000
_SUBJECTS = "probe_subject_id", "bio_ref_subject_id"
# Our name for each column, and what Bob's versions call it.
_COLUMNS = {
    "probe_subject": _SUBJECTS[:1],
    "subject": _SUBJECTS[1:],
    "probe": ("probe_template_id", "probe_key", "probe_reference_id"),
    "reference": ("bio_ref_template_id", "bio_ref_reference_id"),
    "score": ("score",),
}
_HEADLESS = {
    2: ("label", "score"),
    4: ("subject", "probe_subject", "probe", "score"),
    5: ("subject", "reference", "probe_subject", "probe", "score"),
}


def write_scores(path: Path, trials: Trials) -> None:
    probes, references = (
        pl.DataFrame(
            {
                f"{prefix}_template_id": [spreadsheet_safe(t.name) for t in templates],
                f"{prefix}_subject_id": [spreadsheet_safe(t.subject) for t in templates],
            }
        )
        for prefix, templates in (("probe", trials.probes), ("bio_ref", trials.references))
    )
    step = max(1, _ROWS_AT_ONCE // len(references))
    with path.open("wb") as file:
        for start in range(0, len(probes), step):
            row, column = np.nonzero(trials.listed[start : start + step])
            score = pl.Series("score", trials.scores[start + row, column], nan_to_null=True)
            rows = probes[start + row].hstack(references[column]).with_columns(score)
            rows.write_csv(file, include_header=start == 0, null_value="nan")


@dataclass(frozen=True)
class ScoreList:
    """Comparisons by the numbers of their `subjects`. Rows that name none are dealt into groups."""

    subjects: Sequence[str]
    first: np.ndarray
    second: np.ndarray
    genuine: np.ndarray
    scores: np.ndarray
    rank1: tuple[list[str], np.ndarray] | None  # the probes' subjects, and whether each was found
    pairs_hash: int | None  # the same for files of the same comparisons

    @cached_property
    def rates(self) -> ErrorRates:
        return ErrorRates(self.scores[self.genuine], self.scores[~self.genuine])

    def comparisons(self, numbers: Mapping[str, int], genuine: bool) -> Iterator[Comparisons]:
        people = np.array([numbers[subject] for subject in self.subjects])
        for start in range(0, len(self.scores), PAIRS_AT_ONCE):
            rows = start + np.flatnonzero(self.genuine[start : start + PAIRS_AT_ONCE] == genuine)
            yield Comparisons(
                people[self.first[rows]], people[self.second[rows]], self.scores[rows]
            )


def read_scores(path: Path, dtype: type = np.float64) -> ScoreList:
    """Bob's CSV, also as a spreadsheet saves it; or its older files of 2, 4 or 5 columns."""
    if not path.is_file():
        raise InputError(f"{path} is not a file: give a score file, such as a run's scores.csv")
    try:
        rows = _scan(path).collect(engine="streaming")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path}: mend the scores: {str(error).splitlines()[0]}") from None
    if rows.is_empty():
        raise InputError(f"{path} must hold both genuine and impostor scores, but has no rows")
    scores = _from_labels(path, rows) if "label" in rows else _from_names(path, rows)
    scores = replace(scores, scores=scores.scores.astype(dtype, copy=False))
    if not (len(scores.rates.genuine) and len(scores.rates.impostor)):
        raise InputError(f"{path} must hold both genuine and impostor scores: give a whole file")
    if np.isinf(scores.scores).any():
        raise InputError(f"{path} holds an infinite score: write nan for a failed comparison")
    return scores


def _scan(path: Path) -> pl.LazyFrame:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    source: Path | bytes = path
    if path.stat().st_size <= _MOST_SAVED_BYTES:  # A larger one is a program's, and so UTF-8.
        source = head = "\n".join(read_text(path).splitlines()).encode()
    lines = head[:_HEAD_BYTES].decode(errors="replace").lstrip("\ufeff").splitlines()
    options: dict[str, Any] = {"infer_schema": False, "glob": False, "encoding": "utf8-lossy"}
    for skipped, line in enumerate(lines):
        for separator in ",;\t":
            header = [
                c.strip().lower() for c in next(csv.reader([line.strip()], delimiter=separator))
            ]
            if "score" in header and {*_SUBJECTS} <= {*header}:
                frame = pl.scan_csv(source, separator=separator, skip_lines=skipped, **options)
                names = [next((n for n in own if n in header), None) for own in _COLUMNS.values()]
                cells = zip(_COLUMNS, names, strict=True)
                return _typed(frame, {key: pl.nth(header.index(n)) for key, n in cells if n})
    words = next((line.split() for line in lines if line.strip()[:1] not in ("", "#")), [])
    if len(words) not in _HEADLESS or "," in words[0]:
        raise InputError(
            f"{path} is not a score file: like a scores.csv, it needs the columns "
            f"{', '.join(_SUBJECTS)} and score"
        )
    frame = pl.scan_csv(source, separator="\x1f", has_header=False, comment_prefix="#", **options)
    split = pl.first().str.extract_all(r"\S+").list
    places = enumerate(_HEADLESS[len(words)])
    return _typed(frame, {key: split.get(n, null_on_oob=True) for n, key in places})


def _typed(frame: pl.LazyFrame, columns: dict[str, pl.Expr]) -> pl.LazyFrame:
    cells = frame.select(**{k: c.str.strip_chars().replace("", None) for k, c in columns.items()})
    score = pl.col("score").str.replace(",", ".", literal=True).str.to_lowercase()
    return cells.filter(~pl.all_horizontal(pl.all().is_null())).with_columns(
        pl.exclude("score").cast(pl.Categorical),
        score.replace(["none", "na", "n/a"], None).cast(pl.Float64).fill_nan(None),
    )


def _from_labels(path: Path, rows: pl.DataFrame) -> ScoreList:
    labels = rows["label"].cast(pl.String).cast(pl.Float64, strict=False)
    if not labels.is_in([1.0, 0.0, -1.0]).fill_null(False).all():
        raise InputError(f"{path}: start each line with 1 for genuine, or -1 for an impostor")
    groups, genuine = np.arange(len(rows)) % _ANONYMOUS_GROUPS, (labels == 1).to_numpy()
    names = [f"\0{n}" for n in range(groups.max(initial=0) + 1)]
    return ScoreList(names, groups, groups, genuine, rows["score"].to_numpy(), None, None)


def _from_names(path: Path, rows: pl.DataFrame) -> ScoreList:
    sides = rows["probe_subject"], rows["subject"]
    if any(side.has_nulls() for side in sides):
        raise InputError(f"{path}: a row lacks a subject: fill it in, or remove the row")
    subjects = pl.concat([side.unique().alias("") for side in sides]).unique()
    codes = subjects.to_physical().to_numpy()
    numbers = np.zeros(codes.max(initial=0) + 1, np.int32)
    numbers[codes] = np.arange(len(codes))
    first, second = (numbers[side.to_physical().to_numpy()] for side in sides)
    pairs = rows.select(pl.exclude("score", "reference").hash()).hash_rows()
    return ScoreList(
        subjects.to_list(),
        first,
        second,
        first == second,
        rows["score"].to_numpy(),
        _rank1(rows) if "probe" in rows else None,
        int(pairs.to_numpy().sum()),
    )


def _rank1(rows: pl.DataFrame) -> tuple[list[str], np.ndarray] | None:
    """Only where each probe met every reference, so that it was a search."""
    own, score = pl.col("probe_subject") == pl.col("subject"), pl.col("score")
    probes = rows.group_by("probe_subject", "probe").agg(
        pl.len(),
        enrolled=own.any(),
        found=(score.filter(own).max() > score.filter(~own).max().fill_null(-np.inf)),
    )
    if probes["len"].n_unique() > 1 or probes["len"][0] < rows["subject"].n_unique():
        return None
    probes = probes.filter("enrolled")
    return probes["probe_subject"].to_list(), probes["found"].fill_null(False).to_numpy()
