"""Public ear databases in their own layouts."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bioml.data.layouts import Contents, Layout, by_names, with_one_view
from bioml.data.samples import Sample
from bioml.runtime.text import read_text

_AWE_CROPS = by_names("AWE", r"(\d{3})/\d\d", lambda m: {"subject": m[1]}, common_names=True)
_AWE_IMAGES = 10  # of one person


def _ami(name: re.Match[str]) -> dict[str, Any] | None:
    if name[2] == "back":  # That is the other ear.
        return None
    return {"subject": name[1], "columns": {"pose": name[2].lower()}}


def _awe(folder: Path, names: Sequence[str]) -> Contents:
    """`test.txt` lists the probes by their places in the whole database."""
    if not all((folder / name).is_file() for name in ("train.txt", "test.txt")):
        return Contents({})
    probes = set(read_text(folder / "test.txt").split())

    def with_split(sample: Sample) -> Sample:
        place = _AWE_IMAGES * (int(sample.subject) - 1) + int(Path(sample.name).stem)
        return replace(sample, split="probe" if str(place) in probes else "enroll")

    crops = _AWE_CROPS.read(folder, names)
    views = {view: list(map(with_split, samples)) for view, samples in crops.views.items()}
    return Contents(views, crops.strays)


def _awe_photos(folder: Path, names: Sequence[str]) -> list[Sample]:
    samples = []
    for name in names:
        split, _, file = name.partition("/")
        mask = folder / f"{split}annot_rect" / file
        if split in ("train", "test") and mask.is_file():
            samples.append(Sample(name, folder / name, name, split=split, mask=mask))
    return samples


LAYOUTS = (
    by_names(
        "AMI",
        r"(?:subset-\d/)?(\d{3})_(back|down|front|left|right|up|zoom)_ear",
        _ami,
    ),
    Layout("AWE", _awe),
    with_one_view("AWE's whole photos", _awe_photos),
)
