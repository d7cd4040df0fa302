"""Labels as people and spreadsheets spell them: names that look alike, and dates."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from datetime import datetime
from itertools import product
from pathlib import Path

from natsort import natsorted

from bioml.runtime.errors import InputError
from bioml.runtime.progress import log

_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")  # zero-width spaces, direction marks
_DAYS = ("%d %m", "%m %d", "%d %b", "%b %d", "%d %B", "%B %d")
_YEARS = ("%Y", "%y")
_TIMES = ("", " %H %M", " %H %M %S", " %I %M %p", " %I %M %S %p")
_FORMATS = [f"{day} {year}{time}" for day, year, time in product(_DAYS, _YEARS, _TIMES)]


def one_spelling(names: Iterable[str], what: str) -> dict[str, str]:
    """For each name, the first that looks the same: text copied from a page has odd spaces.

    Names that differ visibly, if only in case or a full stop, stay apart, with a warning.
    """
    by_look: dict[str, str] = {}
    spellings = {}
    for name in dict.fromkeys(names):
        look = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", name)).split())
        spellings[name] = by_look.setdefault(look, name)
    by_letters: dict[str, str] = {}
    for look in by_look:
        letters = unicodedata.normalize("NFKC", look).casefold().rstrip(".")
        if (twin := by_letters.setdefault(letters, look)) != look:
            log.warning(f"{what} '{twin}' and '{look}' count as two: if one, spell them alike")
            break
    return spellings


def ordered_sessions(sessions: Collection[str], manifest: Path) -> dict[str, str]:
    """A name for each session that sorts in the order of time.

    A spreadsheet rewrites dates in its user's style, in which the first may sort last.
    """
    names = natsorted(sessions)
    readings = [dates for form in _FORMATS if (dates := _dates(names, form))]
    if all(dates == sorted(dates) for dates in readings):
        return {name: name for name in names}
    renamed = {}
    for name, *dates in zip(names, *readings, strict=True):
        if len(set(dates)) > 1:
            raise InputError(
                f"{manifest}: session {name} may have its day or its month first: "
                "write dates as YYYY-MM-DD"
            )
        renamed[name] = dates[0].isoformat(" ").removesuffix(" 00:00:00")
    return renamed


def _dates(names: list[str], form: str) -> list[datetime]:
    """Empty unless every name is a date in this form, whatever separates its parts."""
    try:
        return [datetime.strptime(re.sub(r"[-/.,:\s]+", " ", name), form) for name in names]
    except ValueError:
        return []
