"""Public fingerprint databases in their own layouts, and the names of the classes."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bioml.data.folder_words import split_of
from bioml.data.layouts import by_names, with_one_view
from bioml.data.samples import Sample
from bioml.data.subfolders import read_classes
from bioml.runtime.errors import InputError
from bioml.runtime.text import read_text

_NAMES = {
    "A": "a|arch|plainarch",
    "T": "t|tented|tentedarch",
    "L": "l|left|leftloop",
    "R": "r|right|rightloop",
    "W": "w|whorl",
}
_SD4_NAME = re.compile(r"[fs](\d{4})_\d\d")


def class_letter(label: str) -> str | None:
    word = re.sub(r"[\s_-]", "", label.lower())
    return next((letter for letter, names in _NAMES.items() if re.fullmatch(names, word)), None)


def _sd4(folder: Path, names: Sequence[str]) -> list[Sample]:
    """A finger's two prints share a number. NIST's checksums give renamed files theirs back."""
    checksums = folder / "sd04_md5.lst"
    lines = read_text(checksums).splitlines() if checksums.is_file() else []
    original = {words[0]: Path(words[-1]).stem for words in map(str.split, lines) if words}
    if not (original or any(_SD4_NAME.fullmatch(Path(name).stem) for name in names)):
        return []
    samples = []
    for name in names:
        path = folder / name
        numbered = _SD4_NAME.fullmatch(path.stem)
        if original and not numbered:
            digest = hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
            numbered = _SD4_NAME.fullmatch(original.get(digest, ""))
        if numbered and (notes := path.with_suffix(".txt")).is_file():
            first, second = _sd4_labels(notes)
            sample = Sample(name, path, label=first, second_label=second)
        else:
            (sample,) = read_classes(folder, [name])
        samples.append(replace(sample, subject=numbered[1] if numbered else name))
    return samples


def _sd4_labels(notes: Path) -> tuple[str, str]:
    """From lines such as `Class: T` and `History: f0001_01.pct TL a0591.pct`."""
    text = read_text(notes)
    if not (first := re.search(r"Class:\s*(\w)", text)):
        raise InputError(f"{notes} has no 'Class:' line: restore it, or give a manifest")
    history = re.search(r"History:\s*\S+\s+([ALRTW /,]+)", text)
    others = [c for c in (history[1] if history else "") if c.isalpha() and c != first[1]]
    return first[1], "".join(others[:1])


def _classes(folder: Path, names: Sequence[str]) -> list[Sample]:
    """Two folders, left and right, could as well be hands."""
    letters = set()
    for name in names:
        top, _, below = name.partition("/")
        letters.add(class_letter(below.partition("/")[0] if split_of(top) else top))
    return [] if None in letters or len(letters) < 3 else read_classes(folder, names)


def _wsq_references(folder: Path, names: Sequence[str]) -> list[Sample]:
    """They have no classes."""
    if not all(name.startswith("ReferenceWsq/") for name in names):
        return []
    return [Sample(name, folder / name, Path(name).stem) for name in names]


def _fvc(match: re.Match[str]) -> dict[str, str]:
    """Sets A and B of a database number their fingers on from each other."""
    view = "-".join(filter(None, (match["year"], match["database"])))
    return {"subject": match["finger"], "view": view}


LAYOUTS = (
    with_one_view("NIST SD4", _sd4),
    with_one_view("NIST's WSQ reference images", _wsq_references),
    by_names(
        "FVC",
        r"(?:fvc[-_ ]?(?P<year>\d{4})(?:/dbs/|[-_ /])?)?(?P<database>db[1-4])(?:[-_ ]?[ab])?/"
        r"(?P<finger>\d{1,3})_\d\d?",
        _fvc,
        preferred=("db1", "db2", "db3", "db4"),
    ),
    by_names(
        "CASIA-FingerprintV5",
        r"(?:\d{3}/[LR]/)?((\d{3})_[LR][0-3])_[0-4]",
        lambda m: {"subject": m[1], "person": m[2]},
    ),
    with_one_view("one subfolder a fingerprint class", _classes),
)
