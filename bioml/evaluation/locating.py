"""The evaluation of masks and of located points."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from bioml.config import RunConfig
from bioml.data.acquisition import Pictures
from bioml.data.samples import Sample
from bioml.evaluation.intervals import resampled_counts
from bioml.files import write_csv


class Counts(NamedTuple):
    """Voxels of the two masks and of their overlap; true, detected and matched points."""

    true_voxels: int = 0
    predicted_voxels: int = 0
    common_voxels: int = 0
    true_points: int = 0
    detections: int = 0
    matched: int = 0


class Case(NamedTuple):
    sample: Sample
    counts: Counts
    pictures: Pictures
    failure: str | None = None


def count_matches(
    found: Float[np.ndarray, "m d"], true: Float[np.ndarray, "n d"], radius: float
) -> int:
    """The most pairs within `radius` that use no point twice."""
    if not (len(found) and len(true)):
        return 0
    near = KDTree(found).sparse_distance_matrix(KDTree(true), radius, output_type="ndarray")
    places = near["i"].astype(np.int32), near["j"].astype(np.int32)
    graph = sparse.csr_array((np.ones(len(near)), places), shape=(len(found), len(true)))
    return int(np.count_nonzero(maximum_bipartite_matching(graph) >= 0))


def _figures(totals: np.ndarray) -> dict[str, Any]:
    """From sums of `Counts` along the first axis; nan where there is nothing to judge by."""
    true, predicted, common, points, detections, matched = totals
    with np.errstate(invalid="ignore"):
        return {
            "dice": 2 * common / (true + predicted),
            "iou": common / (true + predicted - common),
            "rt": matched / points,
            "rf": (detections - matched) / np.maximum(detections, 1),
        }


def _plain(figures: dict[str, Any]) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(value) for name, value in figures.items()}


@dataclass(frozen=True)
class LocatingResults:
    """Figures pool the voxels and points of all cases. `log` is the training's."""

    cases: Sequence[Case]
    protocol: str
    remarks: list[str]
    log: list[dict[str, float]]
    facts: dict[str, int]

    def metrics(self, config: RunConfig) -> dict[str, Any]:
        counts = np.array([case.counts for case in self.cases], float)
        owners, owner = np.unique([case.sample.owner for case in self.cases], return_inverse=True)
        resampled = _figures(counts.T @ resampled_counts(len(owners), config.seed)[owner])
        figures = _plain(_figures(counts.sum(axis=0)))
        failures = [{"path": c.sample.name, "reason": c.failure} for c in self.cases if c.failure]
        return {
            **figures,
            "fta": len(failures) / len(self.cases),
            "intervals": {
                name: np.nanpercentile(values, [2.5, 97.5]).tolist()
                for name, values in resampled.items()
                if figures[name] is not None and len(owners) > 1
            },
            "counts": {
                "samples": len(self.cases),
                "people": len(owners),
                "failures": len(failures),
                **dict(zip(Counts._fields, map(int, counts.sum(axis=0)), strict=True)),
            },
            **self.facts,
            "failures": failures,
            "synthetic": config.data is None,
            "protocol": self.protocol,
            "remarks": self.remarks,
        }

    def curves(self) -> dict[str, list[float]]:
        return {name: [record[name] for record in self.log] for name in (self.log or [{}])[0]}

    def write(self, folder: Path, metrics: dict[str, Any], config: RunConfig) -> None:
        from bioml.evaluation import plots, report  # Matplotlib is slow to import.

        rows = [
            {
                "path": c.sample.name,
                **_plain(_figures(np.array(c.counts, float))),
                **c.counts._asdict(),
                "failure": c.failure,
            }
            for c in self.cases
        ]
        write_csv(folder / "samples.csv", [rows[0], *(row.values() for row in rows)])
        shown = sorted(
            (c for c in self.cases if c.pictures),
            key=lambda case: errors(case.counts),
            reverse=True,
        )
        report.render(
            "locating.html",
            folder / "report.html",
            config=config,
            metrics=metrics,
            facts=self.facts,
            plots=plots.training_curves({"": self.curves()}),
            cases=shown,
        )


def errors(counts: Counts) -> int:
    """Missed and false points."""
    return counts.true_points + counts.detections - 2 * counts.matched
