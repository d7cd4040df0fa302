"""Enrol, verify and identify."""

import io
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import chunked

from bioml.api.gallery_file import Entry, Store, subject_name
from bioml.api.model import Model
from bioml.data.arrays import as_samples
from bioml.data.samples import Sample
from bioml.jobs import pipeline
from bioml.jobs.calibration import IDENTIFY_RATE, VERIFY_RATE
from bioml.runtime.errors import AcquisitionError, InputError, UnreadableError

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


class Gallery:
    """The templates of one model, in a file or, without a path, in memory."""

    def __init__(self, model: Model, path: str | Path | None = None) -> None:
        if not isinstance(model, Model):
            raise InputError(f"a gallery takes a model first, not {model!r}: use bioml.load")
        self._model, self._comparison = model, model.recipe.comparison
        self._store, self._on_disk = Store(path, model.digest), path is not None
        recipe, calibration = model.recipe, model.fitted.calibration
        if calibration and not model.config.model_dump()["any_sensor"]:
            recipe = replace(recipe, acquisition=replace(recipe.acquisition, look=calibration.look))
        self._extractor = pipeline.Extractor(recipe, model.fitted)
        self._known = set(model.fitted.trained_on)

    def subjects(self) -> dict[str, int]:
        """How many templates each has."""
        return self._store.subjects()

    def remove(self, subject: str) -> int:
        return self._store.remove(subject_name(subject))

    def enroll(self, subject: str, images: Iterable[Any]) -> int:
        """Add a template for each image, or none if one fails. Return how many were new."""
        samples = [replace(sample, subject=subject) for sample in as_samples(images)]
        return self.enroll_samples(samples, skip_failures=False)[0]

    def enroll_samples(
        self, samples: Sequence[Sample], *, skip_failures: bool = True
    ) -> tuple[int, dict[str, str]]:
        """Enrol each under its subject. Return the number of new templates, and the failures."""
        names, failures, kept = [subject_name(s.subject) for s in samples], {}, []
        self._store.check()
        # The gallery is locked only while the finished templates are copied in.
        with tempfile.TemporaryFile() if self._on_disk else io.BytesIO() as spool:
            outcomes = self._extractor.outcomes(samples)
            for sample, name, template in zip(samples, names, outcomes, strict=True):
                if isinstance(template, np.ndarray):
                    seen = bool(self._known) and sample.digest in self._known
                    kept.append((name, seen, spool.write(template.tobytes())))
                else:
                    failures[sample.name] = str(template)
            if not kept or (failures and not skip_failures):
                name, why = next(iter(failures.items()), ("the data", "it has no images"))
                others = f" ({len(failures) - 1} more failed)" * (len(failures) > 1)
                raise InputError(f"nothing was enrolled, because of {name}{others}: {why}")
            spool.seek(0)
            entries = (Entry(name, seen, spool.read(size)) for name, seen, size in kept)
            return self._store.add(entries), failures

    def verify(
        self, subject: str, image: Any, *, rate: float = VERIFY_RATE, threshold: float | None = None
    ) -> Verification:
        """Whether the image is that subject's. Impostors pass at no more than `rate`."""
        name, (sample,) = subject_name(subject), as_samples([image])
        tiles = list(self._store.tiles(self._comparison.tile[1], name))
        if not tiles:
            raise self._store.unknown(name)
        if threshold is None:
            seen = [seen for tile in tiles for _, seen, _ in tile]
            threshold = self._model.threshold(rate, len(seen), seen=all(seen))
        (template,) = self._extractor.outcomes([sample])
        if isinstance(template, UnreadableError):
            raise InputError(f"{sample.name}: {template}")
        if isinstance(template, AcquisitionError):
            return Verification(name, None, threshold, False, template)
        ((_, _, score),), _ = self._best([template], tiles)
        return Verification(name, score, threshold, score >= threshold)

    def identify(
        self, images: Iterable[Any], *, rate: float = IDENTIFY_RATE, threshold: float | None = None
    ) -> list[Identification]:
        """Each image's subject. Strangers are accepted at no more than `rate`."""
        samples, found, width = as_samples(images), [], self._comparison.tile[1]
        if not any(self._store.tiles(1)):
            raise InputError(f"{self._store} is empty: enrol someone in it first")
        if threshold is None:
            self._model.threshold(rate)  # to fail before the work, not after it
        outcomes = zip(samples, self._extractor.outcomes(samples), strict=True)
        for chunk in chunked(outcomes, _PROBES_AT_ONCE):
            usable = [template for _, template in chunk if isinstance(template, np.ndarray)]
            best, size = self._best(usable, self._store.tiles(width)) if usable else ([], 1)
            winners = iter(best)
            for sample, template in chunk:
                if isinstance(template, AcquisitionError):
                    found.append(Identification(sample.name, None, None, template))
                    continue
                subject, seen, score = next(winners)
                least = (
                    self._model.threshold(rate, size, seen=seen) if threshold is None else threshold
                )
                found.append(
                    Identification(sample.name, subject if score >= least else None, score)
                )
        return found

    def _best(
        self, probes: Sequence[np.ndarray], tiles: Iterable[list[tuple[str, bool, bytes]]]
    ) -> tuple[list[tuple[str, bool, float]], int]:
        """Each probe's best entry's subject, `seen` and score; and the number of entries."""
        like, pending = probes[0], deque[list[tuple[str, bool]]]()

        def stacks() -> Iterator[np.ndarray]:
            for tile in tiles:
                templates = [template for _, _, template in tile]
                if any(not isinstance(t, bytes) or len(t) != like.nbytes for t in templates):
                    raise InputError(f"{self._store} is damaged: restore it")
                pending.append([entry[:2] for entry in tile])
                yield np.frombuffer(b"".join(templates), like.dtype).reshape(-1, *like.shape)

        best, winners, size = np.full(len(probes), -np.inf), [("", False)] * len(probes), 0
        for scores in pipeline.scan(self._comparison, probes, stacks()):
            entries, highest = pending.popleft(), np.fmax.reduce(scores, axis=1)
            for n in np.flatnonzero(highest > best).tolist():
                best[n], winners[n] = highest[n], entries[np.nanargmax(scores[n])]
            size += len(entries)
        found = zip(winners, best.tolist(), strict=True)
        return [(subject, seen, score) for (subject, seen), score in found], max(size, 1)
