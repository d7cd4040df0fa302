"""The evaluation of a classifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from bioml.data.samples import Sample
from bioml.evaluation.intervals import Estimate, Resampler, as_metrics, seeded
from bioml.evaluation.results import Results
from bioml.runtime.files import write_csv

_MISTAKES_SHOWN = 12
_SURE = 0.9  # A mistake of this probability casts doubt on the label.
_RELIABILITY_GROUPS = 10


@dataclass(frozen=True)
class ClassResults(Results):
    """A sample that failed has nan probabilities, and counts as wrong.

    `coarser` names further accuracies, each by the classes that it merges. `shares` holds further
    metrics, each as the samples that it rests on and their values.
    """

    samples: Sequence[Sample]
    classes: tuple[str, ...]
    probabilities: Float[np.ndarray, "samples classes"]
    failures: Mapping[Sample, str]
    coarser: Mapping[str, Mapping[str, str]]
    shares: Mapping[str, Sequence[tuple[Sample, float]]]
    draw: Callable[[Sample], np.ndarray]

    template = "classifying.html"

    @cached_property
    def confidence(self) -> np.ndarray:
        return np.nan_to_num(self.probabilities).max(axis=1)

    @cached_property
    def predicted(self) -> np.ndarray:
        return self._decide({})

    @cached_property
    def correct(self) -> dict[str, np.ndarray]:
        """For each accuracy, whether each sample counts as right."""
        found = {}
        for name, merged in {"accuracy": {}, **self.coarser}.items():
            labels = [
                [merged.get(c, c) for c in (s.label, s.second_label or s.label)]
                for s in self.samples
            ]
            hits = np.array(labels) == self._decide(merged)[:, None]
            found[name] = hits[:, 0]
            if any(sample.second_label for sample in self.samples):
                found[f"{name}_either"] = hits.any(axis=1)
        return found

    def estimates(self, resampler: Resampler) -> dict[str, Estimate]:
        people = [sample.owner for sample in self.samples]
        shares = {name: pairs for name, pairs in self.shares.items() if pairs}
        others = [sample.owner for pairs in shares.values() for sample, _ in pairs]
        resamples = resampler(people + others)
        estimates = {name: resamples.share(people, hits) for name, hits in self.correct.items()}
        for name, pairs in shares.items():
            samples, values = zip(*pairs, strict=True)
            estimates[name] = resamples.share([sample.owner for sample in samples], values)
        return estimates

    def measure(self, seed: int) -> dict[str, Any]:
        labels = np.array([sample.label for sample in self.samples])
        confusion = np.array(
            [
                [np.sum((labels == a) & (self.predicted == b)) for b in self.classes]
                for a in self.classes
            ]
        )
        confidence, accuracy = self._reliability()
        return {
            **as_metrics(self.estimates(seeded(seed))),
            "calibration_error": float(np.abs(np.subtract(confidence, accuracy)).mean()),
            "fta": len(self.failures) / len(self.samples),
            "classes": {
                name: {
                    "count": int(np.sum(labels == name)),
                    "recall": _share(confusion[n, n], np.sum(labels == name)),
                    "precision": _share(confusion[n, n], confusion[:, n].sum()),
                }
                for n, name in enumerate(self.classes)
            },
            "confusion": confusion.tolist(),
            "rejection": self._rejection(),
            "suspect_labels": [
                {
                    "path": self.samples[n].name,
                    "label": self.samples[n].label,
                    "predicted": str(self.predicted[n]),
                    "probability": float(self.confidence[n]),
                }
                for n in self._mistakes()
                if self.confidence[n] >= _SURE
            ],
            "counts": {
                "images": len(self.samples),
                "subjects": len({sample.subject for sample in self.samples}),
                "failures": len(self.failures),
                **{name: len(pairs) for name, pairs in self.shares.items() if pairs},
            },
        }

    def failed(self) -> Mapping[Sample, str]:
        return self.failures

    def write_tables(self, folder: Path) -> None:
        rows: list[Sequence[object]] = [("path", "label", "predicted", *self.classes)]
        for n, sample in enumerate(self.samples):
            probabilities = [round(float(p), 6) for p in self.probabilities[n]]
            rows.append((sample.name, sample.label, str(self.predicted[n]), *probabilities))
        write_csv(folder / "predictions.csv", rows)

    def page(self, metrics: dict[str, Any]) -> dict[str, Any]:
        from bioml.evaluation.report import plots  # Matplotlib is slow to import.

        return {
            "plots": [
                plots.confusion(self.classes, np.array(metrics["confusion"])),
                plots.rejection(metrics["rejection"]),
                plots.reliability(*self._reliability()),
            ],
            "mistakes": [
                (self.samples[n], self.predicted[n], self.confidence[n], self.draw(self.samples[n]))
                for n in self._mistakes()[:_MISTAKES_SHOWN]
            ],
        }

    def _decide(self, merged: Mapping[str, str]) -> np.ndarray:
        """The likeliest class once those merged have pooled their probabilities; '' on failure."""
        names, place = np.unique([merged.get(c, c) for c in self.classes], return_inverse=True)
        pooled = self.probabilities @ np.eye(len(names))[place]
        return np.where(np.isnan(pooled[:, 0]), "", names[pooled.argmax(axis=1)])

    def _mistakes(self) -> list[int]:
        """Samples given neither of their labels, the most confident first."""
        right = self.correct.get("accuracy_either", self.correct["accuracy"])
        return [int(n) for n in np.argsort(-self.confidence) if self.predicted[n] and not right[n]]

    def _rejection(self) -> dict[str, list[float]]:
        order = np.argsort(-self.confidence, kind="stable")
        kept = np.unique(np.ceil(len(order) * np.linspace(0.5, 1, 51)).astype(int))[::-1]
        return {"rejected": (1 - kept / len(order)).tolist()} | {
            name: (np.cumsum(hits[order])[kept - 1] / kept).tolist()
            for name, hits in self.correct.items()
        }

    def _reliability(self) -> tuple[list[float], list[float]]:
        """Mean confidence and accuracy in groups of equal size."""
        order = np.argsort(self.confidence)[len(self.failures) :]
        groups = np.array_split(order, min(_RELIABILITY_GROUPS, len(order)))
        confidence = [float(self.confidence[group].mean()) for group in groups]
        accuracy = [float(self.correct["accuracy"][group].mean()) for group in groups]
        return confidence, accuracy


def _share(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
