"""Checking new templates against a gallery and each other, before they are enrolled."""

import io
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

from bioml.api.gallery_file import Entry, Store
from bioml.api.search import as_templates, best_matches
from bioml.evaluation.rates import VERIFY_RATE
from bioml.jobs.match import cohort
from bioml.jobs.match.thresholds import PLAIN_RATE, Calibration
from bioml.jobs.outcome import Outcome
from bioml.jobs.patterns import encoded
from bioml.jobs.recipe import Comparison

_MOST_COMPARISONS = 2_000_000  # seconds for palms, and under a minute for veins
_ALWAYS_CHECKED = 32  # images, however large the gallery


class Batch:
    """Templates that wait to be enrolled, so that the gallery is locked only while they go in."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.names: list[str] = []  # of the images
        self.like = np.zeros(0)
        self._labels: list[tuple[str, bool]] = []
        self._details: list[bytes] = []
        self._spool = spool

    def __len__(self) -> int:
        return len(self.names)

    def add(self, name: str, subject: str, seen: bool, outcome: Outcome) -> None:
        assert outcome.detail is not None
        self.names.append(name)
        self._details.append(encoded(outcome.detail))
        self.like = outcome.value
        self._labels.append((subject, seen))
        self._spool.write(outcome.value.tobytes())

    def entry(self, number: int) -> Entry:
        self._spool.seek(number * self.like.nbytes)
        template = self._spool.read(self.like.nbytes)
        return Entry(*self._labels[number], template, self._details[number])

    def tiles(self, size: int) -> Iterator[list[Entry]]:
        for start in range(0, len(self), size):
            yield [self.entry(n) for n in range(start, min(start + size, len(self)))]


@contextmanager
def new_batch(*, on_disk: bool) -> Iterator[Batch]:
    with tempfile.TemporaryFile() if on_disk else io.BytesIO() as spool:
        yield Batch(spool)


class Review(NamedTuple):
    refused: dict[int, str]  # the reasons, by number in the batch
    remarks: list[str]


def review(batch: Batch, store: Store, calibration: Calibration, comparison: Comparison) -> Review:
    """The gallery is trusted over the batch. Within the batch, either label may be wrong."""
    enrolled = store.size()
    size = enrolled + len(batch)
    numbers = cohort.evenly(len(batch), max(_ALWAYS_CHECKED, _MOST_COMPARISONS // size))
    checked = [batch.entry(n) for n in numbers]
    claimed = np.array([entry.subject for entry in checked])[:, None]
    itself = enrolled + np.array(numbers)[:, None]
    width = comparison.tile[1]
    tiles = itertools.chain(store.tiles(width) if enrolled else (), batch.tiles(width))
    (own, known_own, known_other, new_other), _ = best_matches(
        comparison,
        list(as_templates(checked, batch.like)),
        tiles,
        [
            lambda subjects, n: (subjects == claimed) & (n != itself),
            lambda subjects, n: (subjects == claimed) & (n < enrolled),
            lambda subjects, n: (subjects != claimed) & (n < enrolled),
            lambda subjects, n: (subjects != claimed) & (n >= enrolled),
        ],
    )
    least_own = calibration.threshold(VERIFY_RATE)
    plain = calibration.threshold(PLAIN_RATE, size)
    if any(match.score >= plain for match in (*known_other, *new_other)):
        plain = _checked(batch, store, calibration, comparison).threshold(PLAIN_RATE, size)

    found = Review({}, [])
    for n, number in enumerate(numbers):
        name, subject = batch.names[number], checked[n].subject
        if known_other[n].score >= max(plain, known_own[n].score):
            found.refused[number] = (
                f"it plainly matches the enrolled subject '{known_other[n].subject}': "
                "mend the name, or force it"
            )
        elif new_other[n].score >= plain:
            found.remarks.append(
                f"{name}, of '{subject}', plainly matches '{new_other[n].subject}' too: "
                "one of the labels may be wrong"
            )
        elif -np.inf < own[n].score < least_own:
            found.remarks.append(
                f"{name} does not match the other images of '{subject}': "
                "it may be poor, or someone else's"
            )
    if len(numbers) < len(batch):
        found.remarks.append(
            f"Only {len(numbers)} of {len(batch)} images were checked for wrong labels: "
            "'bioml evaluate' lists them in a whole set"
        )
    return found


def cohort_of(entries: Sequence[Entry], like: np.ndarray) -> list[cohort.Enrolled]:
    templates = as_templates(entries, like)
    return [
        cohort.Enrolled(entry.subject, entry.seen, template)
        for entry, template in zip(entries, templates, strict=True)
    ]


def _checked(
    batch: Batch, store: Store, calibration: Calibration, comparison: Comparison
) -> Calibration:
    """By the gallery as it would be with the batch."""
    enrolled = store.size()
    numbers = cohort.evenly(enrolled + len(batch))
    entries = store.entries([n for n in numbers if n < enrolled]) if enrolled else []
    entries += [batch.entry(n - enrolled) for n in numbers if n >= enrolled]
    return cohort.checked_by(cohort_of(entries, batch.like), calibration, comparison)
