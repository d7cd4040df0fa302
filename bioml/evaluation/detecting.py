"""The evaluation of detected boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bioml.data.boxes import draw_boxes, overlaps
from bioml.data.samples import Sample
from bioml.evaluation.intervals import Estimate, Resampler, Resamples, as_metrics, seeded
from bioml.evaluation.results import Results
from bioml.runtime.files import write_csv

IOU = 0.5  # PASCAL VOC's rule for a right detection
_WORST_SHOWN = 12
_PICTURE_SIZE = 400  # pixels


class Photo(NamedTuple):
    """`found` is in order of falling score. `windows` says which test windows were judged right."""

    sample: Sample
    true: Float[np.ndarray, "n 4"]
    found: Float[np.ndarray, "m 5"]
    windows: Sequence[bool] = ()
    failure: str | None = None

    def hits(self) -> np.ndarray:
        """Each detection in turn takes the true box that it overlaps most, if that is free."""
        hits = np.zeros(len(self.found), bool)
        if not len(self.true):
            return hits
        taken = set()
        for n, row in enumerate(overlaps(self.found, self.true)):
            if row.max() >= IOU and row.argmax() not in taken:
                taken.add(row.argmax())
                hits[n] = True
        return hits


@dataclass(frozen=True)
class DetectionResults(Results):
    """Precision and recall are those of the detections that score at least `threshold`."""

    photos: Sequence[Photo]
    threshold: float

    template = "detecting.html"

    def estimates(self, resampler: Resampler) -> dict[str, Estimate]:
        people = [photo.sample.owner for photo in self.photos]
        resamples = resampler(people)
        true = [len(photo.true) for photo in self.photos]
        detected = [len(photo.found) for photo in self._kept]
        right = [photo.hits().sum() for photo in self._kept]
        estimates = {
            "ap": self._average_precision(resamples),
            "precision": resamples.share(people, right, detected).or_zero(),
            "recall": resamples.share(people, right, true).or_zero(),
        }
        windows = [len(photo.windows) for photo in self.photos]
        if any(windows):
            judged_right = [sum(photo.windows) for photo in self.photos]
            estimates["window_accuracy"] = resamples.share(people, judged_right, windows)
        return estimates

    def measure(self, seed: int) -> dict[str, Any]:
        return {
            **as_metrics(self.estimates(seeded(seed))),
            "fta": len(self.failed()) / len(self.photos),
            "counts": {
                "images": len(self.photos),
                "true_boxes": sum(len(photo.true) for photo in self.photos),
                "detections": sum(len(photo.found) for photo in self._kept),
                "failures": len(self.failed()),
            },
        }

    def failed(self) -> Mapping[Sample, str]:
        return {photo.sample: photo.failure for photo in self.photos if photo.failure}

    def write_tables(self, folder: Path) -> None:
        header = ("path", "x", "y", "width", "height", "score", "right")
        rows = [
            (photo.sample.name, *np.round(box, 4).tolist(), int(hit))
            for photo in self.photos
            for box, hit in zip(photo.found, photo.hits(), strict=True)
        ]
        write_csv(folder / "boxes.csv", [header, *rows])

    def page(self, metrics: dict[str, Any]) -> dict[str, Any]:
        from bioml.evaluation.report import plots  # Matplotlib is slow to import.

        right = np.cumsum(self._ranked[0])
        recall = right / max(metrics["counts"]["true_boxes"], 1)
        precision = right / np.arange(1, len(right) + 1)
        wrong = [photo for photo in self._kept if not photo.failure and any(_errors(photo))]
        worst = []
        for photo in sorted(wrong, key=_errors, reverse=True)[:_WORST_SHOWN]:
            image = photo.sample.read_colour()
            picture = draw_boxes(image, photo.found, photo.true, _PICTURE_SIZE)
            worst.append((photo.sample.name, *_errors(photo), picture))
        return {
            "threshold": self.threshold,
            "plots": [plots.precision_recall(recall, precision)],
            "worst": worst,
        }

    @cached_property
    def _kept(self) -> list[Photo]:
        """The photos, with only the detections that reach the threshold."""
        return [p._replace(found=p.found[p.found[:, 4] >= self.threshold]) for p in self.photos]

    @cached_property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """For every detection, the best first: whether it is right, and its photo's number."""
        scores = np.concatenate([photo.found[:, 4] for photo in self.photos])
        hits = np.concatenate([photo.hits() for photo in self.photos])
        photos = np.repeat(range(len(self.photos)), [len(photo.found) for photo in self.photos])
        order = np.lexsort((hits, -scores))  # A tie counts against the detector.
        return hits[order], photos[order]

    def _average_precision(self, resamples: Resamples) -> Estimate:
        """The mean over true boxes of the best precision at their recall or beyond."""
        true = np.array([len(photo.true) for photo in self.photos], float)
        if not true.any():
            return Estimate(None).or_zero()
        hits, photos = self._ranked
        people = resamples.numbers(photo.sample.owner for photo in self.photos)
        units = resamples.units(people)[photos]
        sums = np.array([_precision_sum(hits, weights[units]) for weights in resamples.weights.T])
        size = resamples.unseen_trials(np.bincount(people, true))
        draws = resamples.with_unseen(sums, resamples.total(people, true), size)
        return Estimate(_precision_sum(hits, np.ones(len(hits))) / float(true.sum()), draws)


def _precision_sum(hits: np.ndarray, weights: np.ndarray) -> float:
    right = weights.astype(float) * hits
    precision = np.cumsum(right) / np.cumsum(weights, dtype=float)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope @ right)


def _errors(photo: Photo) -> tuple[int, int]:
    """The numbers of missed boxes and of false detections."""
    right = int(photo.hits().sum())
    return len(photo.true) - right, len(photo.found) - right
