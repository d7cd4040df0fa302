"""The fusion figures of docs/fusion.md: a palm's six bands, or a person's six fingers.

    python -m benchmarks.fusion casia CASIA-MS runs/bands
    python -m benchmarks.fusion sdumla SDUMLA runs/fingers

It writes a development and a test manifest for each source, evaluates both, and fuses the scores.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from bioml import cli
from bioml.data.copies import copies_among
from bioml.data.samples import Sample
from bioml.evaluation.fusion import METHODS
from bioml.runtime.files import make_folder, write_csv

LAST_ENROLLED = 3  # Of a subject's six images, the others probe.


class Capture(NamedTuple):
    path: Path
    source: str
    person: str
    subject: str
    number: int


def bands(root: Path) -> Iterator[Capture]:
    for path in sorted(root.glob("*.jpg")):
        person, hand, band, number = path.stem.split("_")
        yield Capture(path, band, person, f"{person}-{hand}", int(number))


def fingers(root: Path) -> Iterator[Capture]:
    for path in sorted(root.glob("*/*/*.bmp")):
        person, hand = path.parts[-3:-1]
        finger, number = path.stem.split("_")
        yield Capture(path, f"{hand}-{finger}", person, person, int(number))


class Database(NamedTuple):
    captures: Callable[[Path], Iterator[Capture]]
    config: str
    dev_people: range
    test_people: range


DATABASES = {
    "casia": Database(bands, "palm/best", range(1, 31), range(31, 61)),
    "sdumla": Database(fingers, "vein/best", range(1, 36), range(36, 71)),
}


def without_copies(captures: list[Capture]) -> list[Capture]:
    """Some copies of these databases hold one picture under several names. The first one stays."""
    samples = {Sample(str(capture.path), capture.path): capture for capture in captures}
    repeated = {copy for _, *copies in copies_among(list(samples)) for copy in copies}
    return [capture for sample, capture in samples.items() if sample not in repeated]


def write_manifest(path: Path, captures: list[Capture]) -> None:
    """A template has the same id in every source, so that `fuse` can join them."""
    rows = [("path", "person", "subject", "template", "split")]
    for capture in captures:
        template = f"{capture.subject}-{capture.number}"
        split = "enroll" if capture.number <= LAST_ENROLLED else "probe"
        rows.append((str(capture.path), capture.person, capture.subject, template, split))
    write_csv(path, rows)


def command(*words: object) -> None:
    if status := cli.main([str(word) for word in words]):
        raise SystemExit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=DATABASES)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--config", help="another matcher than the modality's best")
    args = parser.parse_args()
    database = DATABASES[args.database]

    captures = list(database.captures(args.root.absolute()))
    sources = sorted({capture.source for capture in captures})
    make_folder(args.out)
    for source in sources:
        run = args.out / source
        for group, people in (("dev", database.dev_people), ("test", database.test_people)):
            manifest = args.out / f"{source}-{group}.csv"
            own = [c for c in captures if c.source == source and int(c.person) in people]
            write_manifest(manifest, without_copies(own))
            if group == "dev":
                config = args.config or database.config
                command("train", "--config", config, "--data", manifest, "--workdir", run)
            if not (run / group / "scores.csv").exists():
                command("evaluate", "--workdir", run, "--data", manifest, "--out", run / group)

    test = [args.out / source / "test/scores.csv" for source in sources]
    dev = [args.out / source / "dev/scores.csv" for source in sources]
    for method in METHODS:
        options = "--names", *sources, "--method", method, "--out", args.out / method
        command("fuse", "--scores", *test, "--dev", *dev, *options)


if __name__ == "__main__":
    main()
