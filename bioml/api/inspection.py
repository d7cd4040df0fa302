"""What the commands make of some data, before anything is trained on it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bioml.data.copies import copies, leaks, picture_digest
from bioml.data.folders import find_images
from bioml.data.images import as_grey
from bioml.data.layouts import Layout
from bioml.data.manifests import write_manifest
from bioml.data.protocols import marked_split
from bioml.data.samples import Encoded, Sample
from bioml.data.sources import Source
from bioml.data.volumes import is_volume, open_volume
from bioml.modalities import MODALITIES, layouts_of
from bioml.runtime.devices import spread
from bioml.runtime.errors import AcquisitionError, InputError, UnlabelledError
from bioml.runtime.files import staged
from bioml.runtime.progress import log

_SHOWN = 8


def inspect(
    data: str, root: str | None = None, out: str | Path | None = None, view: str | None = None
) -> dict[str, Any]:
    """The facts; and with `out`, a manifest of the samples that can be read."""
    if out and Path(out).exists():
        raise InputError(f"inspect would overwrite {out}: give another --out")
    layouts: list[Layout] = [layout for name in MODALITIES for layout in layouts_of(name)]
    try:
        kind, samples = Source(layouts, "path", volumes=Path(data).is_file()).read(data, root, view)
    except UnlabelledError as error:
        folder = Path(data).absolute()
        kind = f"images without labels ({error})"
        samples = [Sample(p.relative_to(folder).as_posix(), p) for p in find_images(folder)]
    looks = dict(zip(samples, spread(_look, samples, "Reading"), strict=True))
    readable = {s: look for s, look in looks.items() if not isinstance(look, str)}
    groups = copies({s: digest for s, (_, digest) in readable.items() if digest})
    sizes = Counter(sample.subject for sample in samples if sample.subject not in ("", sample.name))
    if out:
        _write(Path(out), list(readable))
    return {
        "read_as": kind,
        "samples": len(samples),
        "subjects": len(sizes),
        "people": len({sample.person for sample in samples if sample.person}),
        "samples_a_subject": [min(sizes.values()), max(sizes.values())] if sizes else [],
        "sessions": _tally(sample.session for sample in samples),
        "splits": _tally("dev " * sample.dev + sample.split for sample in samples),
        "labels": _tally(sample.label for sample in samples),
        "with_truth": sum(s.mask is not None or s.points is not None for s in samples),
        "sizes": _tally(size for size, _ in readable.values()),
        "blank": [s.name for s, (_, digest) in readable.items() if not digest],
        "unreadable": [f"{s.name}: {look}" for s, look in looks.items() if isinstance(look, str)],
        "duplicates": [[s.name for s in g] for g in groups if len({s.name for s in g}) > 1],
        "on_both_sides": [[a.name, b.name] for a, b in leaks(marked_split(samples), groups)],
    }


def describe(facts: dict[str, Any]) -> str:
    """For people. Problems are listed in full."""
    lines = []
    for key, value in facts.items():
        title = f"{key.replace('_', ' ').capitalize() + ':':19}"
        if key in ("blank", "unreadable", "duplicates", "on_both_sides"):
            lines.append(f"{title}{len(value) or 'none'}")
            lines += ["  " + (v if isinstance(v, str) else " = ".join(v)) for v in value]
        elif isinstance(value, dict) and value:
            listed = ", ".join(f"{name} ({count})" for name, count in list(value.items())[:_SHOWN])
            lines.append(
                title + listed + f" and {len(value) - _SHOWN} more" * (len(value) > _SHOWN)
            )
        elif isinstance(value, list) and value:
            lines.append(title + " to ".join(map(str, dict.fromkeys(value))))
        elif value:
            lines.append(f"{title}{value}")
    return "\n".join(lines)


def _look(sample: Sample) -> tuple[str, str] | str:
    """Its size and a hash of what it shows; or why it cannot be read."""
    try:
        if isinstance(source := sample.source, Path | Encoded) and is_volume(source):
            with open_volume(source) as volume:
                blank = not sum(bool(plane.any()) for plane in volume.bscans)
                return " x ".join(map(str, volume.shape)), "" if blank else sample.digest
        height, width = as_grey(pixels := sample.pixels()).shape
        return f"{width} x {height}", picture_digest(pixels)
    except AcquisitionError as failure:
        return str(failure)


def _tally(values: Iterable[str]) -> dict[str, int]:
    return dict(Counter(filter(None, values)).most_common())


def _write(manifest: Path, samples: Sequence[Sample]) -> None:
    if any(s.dev or s.pairs or not isinstance(s.source, Path) for s in samples):
        raise InputError("a manifest cannot hold a TFDS set, or Bob's groups or pairs: drop --out")
    with staged(manifest.parent) as scratch:
        write_manifest(scratch / manifest.name, samples, manifest.parent)
    log.info(f"Wrote {len(samples)} rows to {manifest}")
