"""Enrol, verify and identify."""

import io
import math
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bioml.api.gallery_file import Entry, Store, subject_name
from bioml.api.model import Model
from bioml.data.arrays import as_samples
from bioml.data.samples import Sample
from bioml.jobs.extractor import Extractor
from bioml.jobs.match.comparisons import scan
from bioml.jobs.match.thresholds import IDENTIFY_RATE, VERIFY_RATE
from bioml.runtime.errors import AcquisitionError, InputError, UnreadableError
from bioml.runtime.progress import log

_PROBES_AT_ONCE = 1024


class Verification(NamedTuple):
    """An image that cannot be used has no score, and a `failure`."""

    subject: str
    score: float | None
    threshold: float
    accepted: bool
    failure: AcquisitionError | None = None


class Identification(NamedTuple):
    """`subject` is None for a stranger. `score` is the best in the gallery."""

    path: str
    subject: str | None
    score: float | None
    failure: AcquisitionError | None = None


class _Match(NamedTuple):
    subject: str
    seen: bool
    score: float


class Gallery:
    """The enrolled templates of one model.

    Args:
        model: A matcher.
        path: Its file, which the first enrolment makes. Without one it lives in memory.

    Example:
        >>> gallery = bioml.Gallery(model)
        >>> gallery.enroll("007", images[:2])
        2
    """

    def __init__(self, model: Model, path: str | Path | None = None) -> None:
        if not isinstance(model, Model):
            raise InputError(f"a gallery takes a model first, not {model!r}: use bioml.load")
        self._model = model
        self._comparison = model.comparison
        self._store = Store(path, model.digest)
        self._on_disk = path is not None
        self._trained_on = set(model.fitted.trained_on)
        recipe = model.recipe
        calibration = model.fitted.calibration
        if calibration and not model.config.model_dump()["any_sensor"]:
            recipe = replace(recipe, acquisition=replace(recipe.acquisition, look=calibration.look))
        self._extractor = Extractor(recipe, model.fitted)

    def subjects(self) -> dict[str, int]:
        """The number of templates of each subject.

        Example:
            >>> gallery.subjects()
            {'007': 2}
        """
        return self._store.subjects()

    def remove(self, subject: str) -> int:
        """Erase a subject, and return the number of their templates.

        Args:
            subject: The name under which they were enrolled.

        Example:
            >>> gallery.remove("007")
            2
        """
        return self._store.remove(subject_name(subject))

    def enroll(self, subject: str, images: Iterable[Any]) -> int:
        """Add a template for each image, or none if one fails. Return how many were new.

        Args:
            subject: Any one line of text.
            images: Arrays, Pillow images or paths.

        Example:
            >>> gallery.enroll("007", images[1:3])
            1
        """
        samples = [replace(sample, subject=subject) for sample in as_samples(images)]
        return self.enroll_samples(samples, skip_failures=False)[0]

    def enroll_samples(
        self, samples: Sequence[Sample], *, skip_failures: bool = True
    ) -> tuple[int, dict[str, str]]:
        """Enrol many subjects. Return the number of new templates, and the failures by name.

        Args:
            samples: From `make_samples` or `load_samples`, each with its subject.
            skip_failures: If not, one image that fails enrols nothing.

        Example:
            >>> gallery.enroll_samples(bioml.make_samples(images[4:6], subject=["a", "a"]))
            (2, {})
        """
        names = [subject_name(sample.subject) for sample in samples]
        failures = {}
        kept = []
        self._store.check()
        # The gallery is locked only while the finished templates are copied in.
        with tempfile.TemporaryFile() if self._on_disk else io.BytesIO() as spool:
            outcomes = self._extractor.outcomes(samples)
            for sample, name, outcome in zip(samples, names, outcomes, strict=True):
                if outcome.failure:
                    failures[sample.name] = str(outcome.failure)
                    continue
                seen = bool(self._trained_on) and sample.capture in self._trained_on
                kept.append((name, seen, spool.write(outcome.value.tobytes())))
            if not kept or (failures and not skip_failures):
                name, why = next(iter(failures.items()), ("the data", "it has no images"))
                others = f" ({len(failures) - 1} more failed)" if len(failures) > 1 else ""
                raise InputError(f"nothing was enrolled, because of {name}{others}: {why}")
            spool.seek(0)
            added = self._store.add(
                Entry(name, seen, spool.read(size)) for name, seen, size in kept
            )
        calibration = self._model.fitted.calibration
        if calibration and calibration.synthetic and not all(s.synthetic for s in samples):
            log.warning(
                "This model's thresholds come from synthetic data. "
                "For real people, train on real data."
            )
        return added, failures

    def verify(
        self, subject: str, image: Any, *, rate: float | None = None, threshold: float | None = None
    ) -> Verification:
        """Whether an image is a subject's.

        Args:
            subject: The claimed identity.
            image: An array, a Pillow image or a path.
            rate: The fraction of impostors that may pass; by default 0.001.
            threshold: The least score to accept, in place of a rate.

        Example:
            >>> gallery.verify("007", images[2]).accepted
            True
        """
        rate = _rate(rate, threshold, VERIFY_RATE)
        name = subject_name(subject)
        (sample,) = as_samples([image])
        tiles = list(self._store.tiles(self._comparison.tile[1], name))
        if not tiles:
            raise self._store.unknown(name)
        if threshold is None:
            seen = [seen for tile in tiles for _, seen, _ in tile]
            threshold = self._model.threshold(rate, len(seen), seen=all(seen))
        (outcome,) = self._extractor.outcomes([sample])
        if isinstance(outcome.failure, UnreadableError):
            raise InputError(f"{sample.name}: {outcome.failure}")
        if outcome.failure:
            return Verification(name, None, threshold, False, outcome.failure)
        (best,), _ = self._best([outcome.value], tiles)
        return Verification(name, best.score, threshold, best.score >= threshold)

    def identify(
        self, images: Iterable[Any], *, rate: float | None = None, threshold: float | None = None
    ) -> list[Identification]:
        """Find each image's subject.

        Args:
            images: Arrays, Pillow images or paths.
            rate: The fraction of searches by strangers that may be accepted; by default 0.01.
            threshold: The least score to accept, in place of a rate.

        Example:
            >>> [found.subject for found in gallery.identify(images[3:5])]
            ['007', None]
        """
        rate = _rate(rate, threshold, IDENTIFY_RATE)
        samples = as_samples(images)
        if not any(self._store.tiles(1)):
            raise InputError(f"{self._store} is empty: enrol someone in it first")
        if threshold is None:
            self._model.threshold(rate)  # to fail before the work, not after it
        found: list[Identification] = []
        for start in range(0, len(samples), _PROBES_AT_ONCE):
            found += self._search(samples[start : start + _PROBES_AT_ONCE], rate, threshold)
        return found

    def _search(
        self, samples: Sequence[Sample], rate: float, threshold: float | None
    ) -> Iterator[Identification]:
        outcomes = list(self._extractor.outcomes(samples))
        usable = [outcome.value for outcome in outcomes if not outcome.failure]
        tiles = self._store.tiles(self._comparison.tile[1])
        matches, size = self._best(usable, tiles) if usable else ([], 1)
        remaining = iter(matches)
        for sample, outcome in zip(samples, outcomes, strict=True):
            if outcome.failure:
                yield Identification(sample.name, None, None, outcome.failure)
                continue
            best = next(remaining)
            least = (
                self._model.threshold(rate, size, seen=best.seen)
                if threshold is None
                else threshold
            )
            yield Identification(
                sample.name, best.subject if best.score >= least else None, best.score
            )

    def _best(
        self, probes: Sequence[np.ndarray], tiles: Iterable[list[tuple[str, bool, bytes]]]
    ) -> tuple[list[_Match], int]:
        """Each probe's best entry, and the number of entries."""
        like = probes[0]
        pending = deque[list[tuple[str, bool]]]()

        def stacks() -> Iterator[np.ndarray]:
            for tile in tiles:
                templates = [template for _, _, template in tile]
                if any(not isinstance(t, bytes) or len(t) != like.nbytes for t in templates):
                    raise InputError(f"{self._store} is damaged: restore it")
                pending.append([entry[:2] for entry in tile])
                yield np.frombuffer(b"".join(templates), like.dtype).reshape(-1, *like.shape)

        best = np.full(len(probes), -np.inf)
        winners = [("", False)] * len(probes)
        size = 0
        for scores in scan(self._comparison, probes, stacks()):
            entries = pending.popleft()
            highest = np.fmax.reduce(scores, axis=1)
            for n in np.flatnonzero(highest > best).tolist():
                best[n] = highest[n]
                winners[n] = entries[np.nanargmax(scores[n])]
            size += len(entries)
        matches = [
            _Match(*entry, score) for entry, score in zip(winners, best.tolist(), strict=True)
        ]
        return matches, max(size, 1)


def _rate(rate: float | None, threshold: float | None, default: float) -> float:
    if rate is not None and threshold is not None:
        raise InputError("give a rate or a threshold, not both")
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"the threshold cannot be {threshold}: give a score")
    return default if rate is None else rate
