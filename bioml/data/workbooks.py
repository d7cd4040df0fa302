"""Excel workbooks as rows of text, as a user sees them."""

import datetime
import re
import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

from bioml.runtime.errors import InputError
from bioml.runtime.text import MOST_TEXT_BYTES

NOT_CALCULATED = "a formula that was never calculated"
_DIGITS = 15  # Excel's precision


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet, by its name. A formula gives its stored result."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MOST_TEXT_BYTES:
            raise InputError(f"{path} unpacks to over {MOST_TEXT_BYTES >> 20} MiB: save it as CSV")
        sheets = _cells(path, results=False)
        has_formulas = any(c.data_type == "f" for s in sheets.values() for row in s for c in row)
        results = _cells(path, results=True) if has_formulas else sheets
        return {name: _texts(sheets[name], results[name]) for name in sheets}
    except (InputError, PermissionError):
        raise
    except Exception as error:  # openpyxl has a dozen exceptions for a broken file.
        raise InputError(
            f"{path} is damaged, has a password or is no workbook ({error}): "
            "save it again as .xlsx, or as CSV in UTF-8"
        ) from None


def _cells(path: Path, *, results: bool) -> dict[str, list[Any]]:
    import openpyxl  # type: ignore[import-untyped, unused-ignore]

    sheets = {}
    with (
        warnings.catch_warnings(action="ignore"),  # of styles and extensions that it leaves out
        closing(openpyxl.load_workbook(path, read_only=True, data_only=results)) as workbook,
    ):
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # Some programs state them wrongly.
                sheets[sheet.title] = list(sheet.iter_rows())
    return sheets


def _texts(cells: list[Any], results: list[Any]) -> list[list[str]]:
    rows = [[_text(cell) for cell in row] for row in results]
    formulas = [
        (y, x) for y, row in enumerate(cells) for x, cell in enumerate(row) if cell.data_type == "f"
    ]
    # A program that writes formulas without working them out stores nothing, or 0, for all.
    if all(results[y][x].data_type == "n" and not results[y][x].value for y, x in formulas):
        for y, x in formulas:
            rows[y][x] = NOT_CALCULATED
    return rows


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        if value != int(value):
            return f"{value:.{_DIGITS}g}"
        # The format 000 shows 7 as 007.
        padded = re.fullmatch("0+", cell.number_format)
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    return str(value)
