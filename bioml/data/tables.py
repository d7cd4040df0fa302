"""CSV files and workbooks, as people and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bioml.data.formats import WORKBOOK_SUFFIXES, advice
from bioml.data.samples import Encoded, as_array
from bioml.data.workbooks import NOT_CALCULATED, read_sheets
from bioml.runtime.errors import InputError
from bioml.runtime.text import read_text

_DELIMITERS = ",;\t|"
_FORMULA_ERRORS = frozenset(
    {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!", NOT_CALCULATED}
)

_Rows = Iterator[tuple[int, list[str]]]  # with their line numbers


class _Table(NamedTuple):
    header: list[str]
    rows: _Rows
    delimiter: str | None = None  # none in a workbook


def read_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Line numbers, and cells by column. Those of `columns` are checked; the first is required."""
    if cure := advice(path, "table"):
        raise InputError(f"{path} {cure}")
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    table = _workbook_table(path, columns[0]) if is_workbook else _csv_table(path, columns[0])
    if table is None:
        raise InputError(f"{path} has no '{columns[0]}' column: give a table whose header has one")
    if twice := [column for column in columns if table.header.count(column) > 1]:
        raise InputError(f"{path} has two '{twice[0]}' columns: remove one")
    for line, cells in table.rows:
        cells = [cell.strip() for cell in cells]
        if table.delimiter and any(cells[len(table.header) :]):
            raise InputError(
                f"{path}, line {line}: more cells than the header has: "
                f"quote text that holds {table.delimiter!r}"
            )
        row = dict(zip(table.header, cells, strict=False))
        if column := next((key for key in columns if row.get(key) in _FORMULA_ERRORS), None):
            raise InputError(
                f"{path}, line {line}: {column} is {row[column]}: "
                "open the file in a spreadsheet, check that the cell shows a value, and save it"
            )
        if any(cells):
            yield line, row


def column_name(text: str) -> str:
    return text.strip().lower().replace(" ", "_").replace("-", "_")


def _header(rows: _Rows, column: str) -> list[str] | None:
    """The first row that names the column, in lower case. `rows` goes on after it."""
    for _, cells in rows:
        names = [column_name(cell) for cell in cells]
        if column in names:
            return names
    return None


def _csv_table(path: Path, column: str) -> _Table | None:
    text = read_text(path)
    for delimiter in _DELIMITERS:
        rows = _csv_rows(path, text, delimiter)
        if header := _header(rows, column):
            return _Table(header, rows, delimiter)
    return None


def _csv_rows(path: Path, text: str, delimiter: str) -> _Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: mend the CSV: {error}") from None


def _workbook_table(path: Path, column: str) -> _Table | None:
    tables = {}
    for name, sheet in read_sheets(path).items():
        rows = enumerate(sheet, 1)
        if header := _header(rows, column):
            tables[name] = _Table(header, rows)
    if len(tables) > 1:
        one, other, *_ = tables
        raise InputError(
            f"{path}: the sheets '{one}' and '{other}' both have a '{column}' column: "
            "join them, or hide all but one"
        )
    return next(iter(tables.values()), None)


def read_points(path: Path | np.ndarray | Encoded) -> Float[np.ndarray, "n 2"]:
    """The `x` and `y` columns. A decimal comma reads as a point."""
    if not isinstance(path, Path):
        return np.asarray(as_array(path), float).reshape(-1, 2)
    points = []
    for line, row in read_rows(path, ("x", "y")):
        try:
            point = np.array([row[axis].replace(",", ".") for axis in "xy"], float)
            points.append(np.asarray_chkfinite(point))
        except (KeyError, ValueError):
            raise InputError(f"{path}, line {line}: give numbers for both x and y") from None
    return np.reshape(np.array(points, float), (-1, 2))
