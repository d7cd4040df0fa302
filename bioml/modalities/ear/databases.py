"""Public ear databases in their own layouts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bioml.data.layouts import Layout, by_names
from bioml.data.samples import Sample
from bioml.runtime.text import read_text

_AWE_CROPS = by_names("AWE", r"(\d{3})/\d\d", lambda m: {"subject": m[1]})


def _awe(folder: Path, names: Sequence[str]) -> list[Sample]:
    """`test.txt` numbers the probes, ten to a person."""
    if not all((folder / name).is_file() for name in ("train.txt", "test.txt")):
        return []
    probes = read_text(folder / "test.txt").split()
    return [
        replace(s, split="probe" if str(number) in probes else "enroll")
        for s in _AWE_CROPS.read(folder, names)
        for number in [10 * (int(s.subject) - 1) + int(Path(s.name).stem)]
    ]


def _awe_photos(folder: Path, names: Sequence[str]) -> list[Sample]:
    return [
        Sample(name, folder / name, name, split=split, mask=mask)
        for name in names
        for split, _, file in [name.partition("/")]
        if split in ("train", "test") and (mask := folder / f"{split}annot_rect" / file).is_file()
    ]


LAYOUTS = (
    by_names(
        "AMI",
        r"(?:subset-\d/)?(\d{3})_(back|down|front|left|right|up|zoom)_ear",
        lambda m: None if m[2] == "back" else {"subject": m[1]},  # That is the other ear.
    ),
    Layout("AWE", _awe),
    Layout("AWE's whole photos", _awe_photos),
)
