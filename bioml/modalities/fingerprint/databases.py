"""NIST's fingerprint databases in their own layouts, and the names of the classes."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from bioml.data.layouts import Layout, read_subfolders
from bioml.data.samples import Sample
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
        else:
            first, second = read_subfolders(folder, [name], "label")[0].label, ""
        subject = numbered[1] if numbered else name
        samples.append(Sample(name, path, subject, label=first, second_label=second))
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
    letters = {class_letter(name.partition("/")[0]) for name in names}
    return [] if None in letters or len(letters) < 3 else read_subfolders(folder, names, "label")


def _wsq_references(folder: Path, names: Sequence[str]) -> list[Sample]:
    """They have no classes."""
    if not all(name.startswith("ReferenceWsq/") for name in names):
        return []
    return [Sample(name, folder / name, Path(name).stem) for name in names]


LAYOUTS = (
    Layout("NIST SD4", _sd4),
    Layout("NIST's WSQ reference images", _wsq_references),
    Layout("one subfolder a fingerprint class", _classes),
)
