"""One picture in several files, even in several formats."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bioml.data.images import as_grey, to_picture
from bioml.data.protocols import Split
from bioml.data.samples import Sample
from bioml.runtime.devices import spread
from bioml.runtime.errors import AcquisitionError, InputError

Pictured = dict[Sample, str]  # a hash of what each sample shows


@dataclass(frozen=True)
class Signature:
    """What is kept of an image to find its copies. A volume's is `Signature(sample.digest)`."""

    digest: str


def signature(pixels: np.ndarray) -> Signature | None:
    """None for a blank image: those fail anyway, and are not copies of each other."""
    digest = picture_digest(pixels)
    return Signature(digest) if digest else None


def find_copies(signatures: Mapping[Sample, Signature | None]) -> list[list[Sample]]:
    """The groups of samples that show one picture, in the order given."""
    return copies({sample: found.digest for sample, found in signatures.items() if found})


def copies_among(samples: Sequence[Sample], *, volumes: bool = False) -> list[list[Sample]]:
    """Read the samples and group the copies. What cannot be read is left out."""
    return copies(picture_digests(samples, volumes=volumes))


def picture_digest(pixels: np.ndarray) -> str:
    """Empty for a blank image: those fail anyway, and are not copies of each other."""
    grey = pixels if pixels.dtype == np.uint8 and pixels.ndim == 2 else to_picture(as_grey(pixels))
    return hashlib.sha256(grey.tobytes()).hexdigest() if grey.min() < grey.max() else ""


def picture_digests(samples: Sequence[Sample], *, volumes: bool = False) -> Pictured:
    """Volumes are compared byte for byte. What cannot be read is left out."""

    def digest(sample: Sample) -> str:
        try:
            return sample.digest if volumes else picture_digest(sample.pixels())
        except AcquisitionError:
            return ""

    digests = zip(samples, spread(digest, samples, "Looking for copies"), strict=True)
    return {sample: digest for sample, digest in digests if digest}


def copies(pictured: Pictured) -> list[list[Sample]]:
    """The groups of samples that show one picture."""
    groups = defaultdict(list)
    for sample, digest in pictured.items():
        groups[digest].append(sample)
    return [group for group in groups.values() if len(group) > 1]


def leaks(split: Split, groups: Sequence[list[Sample]]) -> Iterator[tuple[Sample, Sample]]:
    """Each held-out sample that is a copy of one that trains or that it is compared with."""
    train = set(split.train)
    for part in filter(None, (split, split.dev)):
        enroll, probe, val = set(part.enroll), set(part.probe), set(part.val)
        for group in groups:
            for copy in (sample for sample in group if sample in probe or sample in val):
                known = [s for s in group if s in train]
                if copy in probe:
                    known += [s for s in group if s in enroll and copy.is_compared_with(s)]
                if known:
                    yield copy, known[0]


def without_leaks(
    split: Split, groups: Sequence[list[Sample]], source: str
) -> tuple[Split, list[str]]:
    """A split that the data itself marks is refused. From any other, the copies are left out."""
    found = dict(leaks(split, groups))
    if found and split.marked:
        copy, original = next(iter(found.items()))
        raise InputError(
            f"{source}: {copy.name} ({copy.split}) is the same image as {original.name} "
            f"({original.split}): remove one. 'bioml inspect' lists all duplicates"
        )
    probe, val = ([s for s in side if s not in found] for side in (split.probe, split.val))
    remarks = [f"Not tested: {a.name} is a duplicate of {b.name}." for a, b in found.items()]
    return replace(split, probe=probe, val=val), remarks
