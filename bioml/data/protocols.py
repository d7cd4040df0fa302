"""Which samples train, enrol and probe."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from bioml.config import Settings
from bioml.data.samples import Sample
from bioml.errors import InputError


class Protocol(Settings):
    """By default the data's `split` column decides; failing that its sessions, then chance."""

    repeats: int | None = Field(default=None, ge=1, le=1000)
    folds: int | None = Field(default=None, ge=2)
    enroll: int | None = Field(default=None, ge=1)
    pairs: Literal["probes", "all"] = "probes"


@dataclass(frozen=True)
class Split:
    """One division of the data. Where `train` is empty, a model learns from `enroll`."""

    train: list[Sample]
    enroll: list[Sample]
    probe: list[Sample]
    val: list[Sample]
    description: str

    @property
    def training(self) -> list[Sample]:
        return self.train or self.enroll

    @property
    def held_out(self) -> list[Sample]:
        """What a model must not have learned from, if its figures are to mean what they say."""
        return self.probe + self.val + (self.enroll if self.train else [])


def make_splits(samples: Sequence[Sample], protocol: Protocol, seed: int) -> list[Split]:
    """One split, or one for each repeat and fold."""
    if protocol.repeats:
        splits = [_at_random(samples, protocol.enroll, seed, n) for n in range(protocol.repeats)]
    elif any(sample.split for sample in samples):
        splits = [_as_marked(samples)]
    elif not protocol.enroll and len({sample.session for sample in samples}) > 1:
        splits = [_by_session(samples)]
    else:
        splits = [_at_random(samples, protocol.enroll, seed, 0)]
    if protocol.folds:
        return [fold for split in splits for fold in _folds(split, protocol.folds, seed)]
    return splits


def group_by(samples: Iterable[Sample], key: Callable[[Sample], str]) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[key(sample)].append(sample)
    return dict(groups)


def template_id(sample: Sample) -> str:
    return sample.template or sample.name


def _as_marked(samples: Sequence[Sample]) -> Split:
    rows = defaultdict(list, group_by(samples, lambda sample: sample.split))
    probe = rows["probe"] + rows["test"]
    return Split(rows["train"], rows["enroll"], probe, rows["val"], "the data's split column")


def _by_session(samples: Sequence[Sample]) -> Split:
    def in_time(session: str) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), session)

    enrolled: set[Sample] = set()
    for own in group_by(samples, lambda sample: sample.subject).values():
        first = min((sample.session for sample in own), key=in_time)
        enrolled.update(sample for sample in own if sample.session == first)
    return _enrolling(samples, enrolled, "each subject's first session enrols")


def _at_random(samples: Sequence[Sample], count: int | None, seed: int, repeat: int) -> Split:
    enrolled: set[Sample] = set()
    for subject, own in group_by(samples, lambda sample: sample.subject).items():
        # A subject's draw depends neither on the order of rows nor on the other subjects.
        rng = np.random.default_rng([seed, repeat, *subject.encode()])
        templates = [group for _, group in sorted(group_by(own, template_id).items())]
        chosen = max(1, min(count or (len(templates) + 1) // 2, len(templates) - 1))
        for n in rng.permutation(len(templates))[:chosen]:
            enrolled.update(templates[n])
    return _enrolling(
        samples, enrolled, f"{count or 'half'} of each subject's images enrol, at random"
    )


def _enrolling(samples: Sequence[Sample], enrolled: set[Sample], description: str) -> Split:
    enroll, probe = ([s for s in samples if (s in enrolled) == side] for side in (True, False))
    return Split([], enroll, probe, [], description)


def _folds(split: Split, count: int, seed: int) -> Iterable[Split]:
    tested = split.enroll + split.probe
    owners = sorted({sample.owner for sample in tested})
    if len(owners) < 2 * count:
        raise InputError(
            f"protocol.folds={count} needs {2 * count} people, not {len(owners)}: lower it"
        )
    shuffled = [owners[n] for n in np.random.default_rng(seed).permutation(len(owners))]
    for fold in range(count):
        held_out = set(shuffled[fold::count])
        yield Split(
            [sample for sample in split.train + tested if sample.owner not in held_out],
            [sample for sample in split.enroll if sample.owner in held_out],
            [sample for sample in split.probe if sample.owner in held_out],
            split.val,
            f"{count} folds by subject; {split.description}",
        )
