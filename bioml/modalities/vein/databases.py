"""Public finger vein databases, by the names of their files."""

from collections.abc import Sequence
from pathlib import Path

from bioml.data.layouts import Layout, by_names
from bioml.data.samples import Sample
from bioml.runtime.errors import AcquisitionError

_POLYU_SHAPE, _POLYU_FINGERS = (256, 513), 40


def _polyu_excerpt(folder: Path, names: Sequence[str]) -> list[Sample]:
    """150 numbered images: three rounds of 40 fingers, then 30 whose fingers are not known."""
    if set(names) != {f"{n}.bmp" for n in range(1, 151)}:
        return []
    samples = [
        Sample(f"{n + 1}.bmp", folder / f"{n + 1}.bmp", f"{finger:02}", session=str(session + 1))
        for n in range(3 * _POLYU_FINGERS)
        for session, finger in [divmod(n, _POLYU_FINGERS)]
    ]
    try:
        return samples if samples[0].pixels().shape == _POLYU_SHAPE else []
    except AcquisitionError:
        return []


LAYOUTS = (
    by_names(
        "SDUMLA-HMT",
        r"(\d+)/(left|right)/(index|middle|ring)_\d+",
        lambda m: {"subject": f"{m[1]}-{m[2]}-{m[3]}".lower(), "person": m[1]},
    ),
    by_names(
        "FV-USM",
        r"(?:([12])\w\w_session/raw_data/)?((\d{3})_[1-4])/0[1-6]",
        lambda m: {"subject": m[2], "person": m[3], "session": m[1] or ""},
    ),
    Layout("the 150-image excerpt of PolyU Finger Image", _polyu_excerpt),
)
