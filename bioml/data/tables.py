"""CSV files as people and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from bioml.data.samples import Encoded, as_array
from bioml.runtime.errors import InputError
from bioml.runtime.text import read_text


def read_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Line numbers, and the cells of these columns. The header is the row that names the first."""
    text = read_text(path)
    for delimiter in ",;\t":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = ([cell.strip() for cell in row] for row in reader)
        try:
            lowered = ([cell.lower() for cell in row] for row in rows)
            header = next((row for row in lowered if columns[0] in row), None)
            if header is None:
                continue
            if twice := [column for column in columns if header.count(column) > 1]:
                raise InputError(f"{path} has two '{twice[0]}' columns: remove one")
            for row in filter(any, rows):
                if any(row[len(header) :]):
                    raise InputError(
                        f"{path}, line {reader.line_num}: more cells than the header has: "
                        f"quote text that holds {delimiter!r}"
                    )
                cells = zip(header, row, strict=False)
                yield reader.line_num, {key: cell for key, cell in cells if key in columns}
            return
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: mend the CSV: {error}") from None
    raise InputError(f"{path} has no '{columns[0]}' column: give a CSV file whose header has one")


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
