"""Public OCT databases in their own layouts."""

from collections.abc import Sequence
from pathlib import Path

from bioml.data.layouts import with_one_view
from bioml.data.samples import Sample


def _zjut(folder: Path, _: Sequence[str]) -> list[Sample]:
    """The part of it whose glands are marked."""
    marked = folder / "manual_label" if (folder / "manual_label").is_dir() else folder
    scans = sorted(path for path in marked.glob("source_data/*") if path.is_dir())
    if not (masks := marked / "sweat_gland").is_dir():
        return []
    samples = []
    for scan in scans:
        mask = masks if len(scans) == 1 else masks / scan.name
        if mask.is_dir():
            samples.append(Sample(scan.relative_to(folder).as_posix(), scan, scan.name, mask=mask))
    return samples


LAYOUTS = (with_one_view("ZJUT-EIFD", _zjut),)
