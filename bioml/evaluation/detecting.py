"""The evaluation of detected boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bioml.data.boxes import draw_boxes, overlaps
from bioml.data.samples import Sample
from bioml.evaluation.intervals import resampled_counts
from bioml.evaluation.trained import TrainedResults
from bioml.runtime.config import RunConfig
from bioml.runtime.files import write_csv

IOU = 0.5
_WORST_SHOWN = 12


class Photo(NamedTuple):
    """`found` is in order of falling score. `windows` says which test windows were judged right."""

    sample: Sample
    true: Float[np.ndarray, "n 4"]
    found: Float[np.ndarray, "m 5"]
    windows: Sequence[bool] = ()
    failure: str | None = None

    def hits(self) -> np.ndarray:
        """Each detection in turn takes the true box that it overlaps most, if that is free."""
        taken, hits = set(), np.zeros(len(self.found), bool)
        for n, row in enumerate(overlaps(self.found, self.true) if len(self.true) else ()):
            if row.max() >= IOU and row.argmax() not in taken:
                taken.add(row.argmax())
                hits[n] = True
        return hits


@dataclass(frozen=True)
class DetectionResults(TrainedResults):
    photos: Sequence[Photo]
    threshold: float

    @cached_property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every detection's score, whether it is right, and its photo; the best first."""
        scores = np.concatenate([photo.found[:, 4] for photo in self.photos])
        hits = np.concatenate([photo.hits() for photo in self.photos])
        photos = np.repeat(range(len(self.photos)), [len(photo.found) for photo in self.photos])
        order = np.lexsort((hits, -scores))  # A tie counts against the detector.
        return scores[order], hits[order], photos[order]

    def _figures(self, weights: np.ndarray) -> dict[str, float]:
        """With each photo counted as often as its weight says."""
        scores, hits, photos = self._ranked
        true, counts = max(weights @ [len(photo.true) for photo in self.photos], 1), weights[photos]
        precision = np.cumsum(counts * hits) / np.maximum(np.cumsum(counts), 1)
        envelope, kept = (
            np.maximum.accumulate(precision[::-1])[::-1],
            counts * (scores >= self.threshold),
        )
        figures = {
            "ap": envelope @ (counts * hits) / true,
            "precision": kept @ hits / max(kept.sum(), 1),
            "recall": kept @ hits / true,
        }
        if windows := weights @ [len(photo.windows) for photo in self.photos]:
            figures["window_accuracy"] = (
                weights @ [sum(photo.windows) for photo in self.photos] / windows
            )
        return {name: float(value) for name, value in figures.items()}

    def metrics(self, config: RunConfig) -> dict[str, Any]:
        owners, owner = np.unique(
            [photo.sample.owner for photo in self.photos], return_inverse=True
        )
        figures = self._figures(np.ones(len(self.photos)))
        draws = [
            self._figures(counts[owner]) for counts in resampled_counts(len(owners), config.seed).T
        ]
        failures = [{"path": p.sample.name, "reason": p.failure} for p in self.photos if p.failure]
        return {
            **figures,
            "fta": len(failures) / len(self.photos),
            "intervals": {
                name: np.percentile([draw.get(name, 0) for draw in draws], [2.5, 97.5]).tolist()
                for name in figures
                if len(owners) > 1
            },
            "counts": {
                "images": len(self.photos),
                "true_boxes": sum(len(photo.true) for photo in self.photos),
                "detections": int(np.sum(self._ranked[0] >= self.threshold)),
                "failures": len(failures),
            },
            "failures": failures,
            **self._about(config),
        }

    def write(self, folder: Path, metrics: dict[str, Any], config: RunConfig) -> None:
        from bioml.evaluation.report import pages, plots  # Matplotlib is slow to import.

        rows = [
            (photo.sample.name, *np.round(box, 4).tolist(), int(hit))
            for photo in self.photos
            for box, hit in zip(photo.found, photo.hits(), strict=True)
        ]
        write_csv(
            folder / "boxes.csv", [("path", "x", "y", "width", "height", "score", "right"), *rows]
        )
        kept = [
            p._replace(found=p.found[p.found[:, 4] >= self.threshold])
            for p in self.photos
            if not p.failure
        ]
        errors = [(len(p.true) - p.hits().sum(), np.sum(~p.hits())) for p in kept]
        worst = sorted(zip(errors, kept, strict=True), key=lambda pair: pair[0], reverse=True)
        right = np.cumsum(self._ranked[1])
        recall = right / max(metrics["counts"]["true_boxes"], 1)
        pages.render(
            "detecting.html",
            folder / "report.html",
            config=config,
            metrics=metrics,
            threshold=self.threshold,
            plots=[
                plots.precision_recall(recall, right / np.arange(1, len(right) + 1)),
                *plots.training_curves({"": self.curves()}),
            ],
            worst=[
                (p.sample.name, *counts, draw_boxes(p.sample.read_colour(), p.found, p.true, 400))
                for counts, p in worst[:_WORST_SHOWN]
                if any(counts)
            ],
        )
