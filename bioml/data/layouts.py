"""Folders of images: public databases in their own layouts, or one subfolder a subject or class."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bioml.data.samples import SPLITS, Sample
from bioml.runtime.errors import InputError, UnlabelledError
from bioml.runtime.progress import log

_RECOGNISED = 0.9  # the share of a folder's images that must have a database's names


class Layout(NamedTuple):
    """`read(folder, names of its images)` gives no samples if the folder is something else."""

    name: str
    read: Callable[[Path, Sequence[str]], list[Sample]]


def by_names(
    title: str, pattern: str, row: Callable[[re.Match[str]], dict[str, Any] | None]
) -> Layout:
    """A database whose paths hold its labels. `row` gives them, or None to leave an image out."""

    def read(folder: Path, names: Sequence[str]) -> list[Sample]:
        matches = {name: re.fullmatch(rf"{pattern}\.\w+", name, re.I) for name in names}
        strays = [name for name, match in matches.items() if not match]
        if len(strays) > (1 - _RECOGNISED) * len(names):
            return []
        if strays:
            log.info(f"Skipping {len(strays)} images that are not {title}'s, such as {strays[0]}")
        rows = {name: row(match) for name, match in matches.items() if match}
        return [Sample(name, folder / name, **labels) for name, labels in rows.items() if labels]

    return Layout(title, read)


def read_subfolders(folder: Path, names: Sequence[str], needs: str) -> list[Sample]:
    """A subfolder is a class if the job `needs` a label, and otherwise a subject."""
    unit = "class" if needs == "label" else "subject"
    cure = f"put each {unit}'s images in a subfolder, or give a manifest"
    if not names:
        raise InputError(f"{folder} holds no images: {cure}")
    samples, spellings = [], dict[str, str]()
    for name in names:
        top, _, rest = name.partition("/")
        if not rest:
            raise UnlabelledError(f"{folder / name} has no {unit}: {cure}")
        if re.fullmatch(rf"session.?\d+|{'|'.join(SPLITS)}", top.lower()):
            raise UnlabelledError(f"{folder / top} is a session or split, not a {unit}: {cure}")
        if (twin := spellings.setdefault(unicodedata.normalize("NFC", top).strip(), top)) != top:
            raise InputError(f"{folder} holds both '{twin}' and '{top}': join or rename them")
        subject, label = (name, top) if needs == "label" else (top, "")
        samples.append(Sample(name, folder / name, subject, label=label))
    return samples
