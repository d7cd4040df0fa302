"""The evaluation of masks and of located points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from bioml.data.images import to_picture
from bioml.data.samples import Sample
from bioml.evaluation.intervals import resampled_counts
from bioml.evaluation.trained import TrainedResults
from bioml.runtime.config import RunConfig
from bioml.runtime.devices import spread
from bioml.runtime.errors import AcquisitionError, InputError
from bioml.runtime.files import write_csv

MASK_FIGURES = ("dice", "iou", "tp", "fp")
PORE_FIGURES = ("dice", "iou", "rt", "rf")
_WORST_SHOWN = 4


class Counts(NamedTuple):
    """Voxels of the two masks and of their overlap; true, detected and matched points."""

    true_voxels: int = 0
    predicted_voxels: int = 0
    common_voxels: int = 0
    true_points: int = 0
    detections: int = 0
    matched: int = 0
    voxels: int = 0  # all, within a mask or not


class Case(NamedTuple):
    sample: Sample
    counts: Counts
    pictures: dict[str, np.ndarray]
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


def _figures(totals: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """From sums of `Counts` along the first axis; nan where there is nothing to judge by."""
    true, predicted, common, points, detections, matched, voxels = totals
    with np.errstate(invalid="ignore", divide="ignore"):
        figures = {
            "dice": 2 * common / (true + predicted),
            "iou": common / (true + predicted - common),
            "rt": matched / points,
            "rf": (detections - matched) / np.maximum(detections, 1),
            "tp": common / true,
            "fp": (predicted - common) / (voxels - true),
        }
    return {name: figures[name] for name in names}


def _plain(figures: dict[str, Any]) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(value) for name, value in figures.items()}


@dataclass(frozen=True)
class LocatingResults(TrainedResults):
    """Figures pool the voxels and points of all cases."""

    cases: Sequence[Case]
    facts: dict[str, int]
    figures: tuple[str, ...]  # MASK_FIGURES or PORE_FIGURES

    @property
    def worst(self) -> list[Case]:
        shown = [case for case in self.cases if case.pictures]
        return sorted(shown, key=lambda case: errors(case.counts), reverse=True)

    def metrics(self, config: RunConfig) -> dict[str, Any]:
        counts = np.array([case.counts for case in self.cases], float)
        owners, owner = np.unique([case.sample.owner for case in self.cases], return_inverse=True)
        resampled = _figures(
            counts.T @ resampled_counts(len(owners), config.seed)[owner], self.figures
        )
        figures = _plain(_figures(counts.sum(axis=0), self.figures))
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
                **self._named(Counts._make(map(int, counts.sum(axis=0)))),
            },
            **self.facts,
            "failures": failures,
            **self._about(config),
        }

    def write(self, folder: Path, metrics: dict[str, Any], config: RunConfig) -> None:
        from bioml.evaluation.report import pages, plots  # Matplotlib is slow to import.

        self.write_samples(folder)
        pages.render(
            "locating.html",
            folder / "report.html",
            config=config,
            metrics=metrics,
            facts=self.facts,
            plots=plots.training_curves({"": self.curves()}),
            cases=self.worst,
        )

    def write_samples(self, folder: Path) -> None:
        rows = [
            {
                "path": c.sample.name,
                **_plain(_figures(np.array(c.counts, float), self.figures)),
                **self._named(c.counts),
                "failure": c.failure,
            }
            for c in self.cases
        ]
        write_csv(folder / "samples.csv", [rows[0], *(row.values() for row in rows)])

    def _named(self, counts: Counts) -> dict[str, int]:
        """The counts that the figures rest on."""
        named = counts._asdict()
        if "rt" in self.figures:
            return {name: named[name] for name in named if name != "voxels"}
        return {name.replace("voxels", "pixels"): named[name] for name in named if "voxels" in name}


def errors(counts: Counts) -> tuple[int, float]:
    """Missed and false points, and then the share by which the masks differ."""
    sizes = max(counts.true_voxels + counts.predicted_voxels, 1)
    return (
        counts.true_points + counts.detections - 2 * counts.matched,
        1 - 2 * counts.common_voxels / sizes,
    )


def keep_worst_pictures(cases: Sequence[Case]) -> None:
    shown = sorted((c for c in cases if c.pictures), key=lambda c: errors(c.counts), reverse=True)
    for case in shown[_WORST_SHOWN:]:
        case.pictures.clear()


def check_masks(segment: Callable[[Sample], np.ndarray], samples: Sequence[Sample]) -> list[Case]:
    """Compare the masks that `segment` finds with the true ones.

    Where it raises `AcquisitionError`, the mask counts as empty.
    """

    def check(sample: Sample) -> Case:
        try:
            image = sample.read()
            true, failure = sample.read_mask(image.shape), None
        except AcquisitionError as unreadable:
            return Case(sample, Counts(), {}, str(unreadable))
        if not true.any():
            raise InputError(f"the mask of {sample.name} is all black: mend it, or empty its cell")
        try:
            found = segment(sample)
        except AcquisitionError as error:
            found, failure = np.zeros_like(true), str(error)
        sizes = (np.count_nonzero(mask) for mask in (true, found, true & found))
        counts = Counts(*map(int, sizes))._replace(voxels=true.size)
        step = 1 + max(image.shape) // 640
        tints = np.stack([found, true, true & found], axis=-1)[::step, ::step]
        picture = to_picture(0.65 * image[::step, ::step, None] + 0.35 * tints)
        return Case(sample, counts, {"red: found, but not true; green: missed": picture}, failure)

    cases = []
    for sample, case in zip(samples, spread(check, samples, "Judging masks"), strict=True):
        cases.append(case._replace(sample=sample))
        keep_worst_pictures(cases)
    return cases
