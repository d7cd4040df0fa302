"""The evaluation of masks and of located points."""

from collections.abc import Callable, Mapping, Sequence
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
from bioml.evaluation.intervals import Draws, Estimate, Resampler, as_metrics, seeded
from bioml.evaluation.results import Results
from bioml.runtime.devices import spread
from bioml.runtime.errors import AcquisitionError, InputError
from bioml.runtime.files import write_csv

MASK_METRICS = ("dice", "iou", "tp", "fp")
PORE_METRICS = ("dice", "iou", "rt", "rf")
_WORST_SHOWN = 4
_PICTURE_SIZE = 640  # the most pixels on a side
_TINT = 0.35  # the masks' share of a picture's brightness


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


def _fractions(counts: Counts) -> dict[str, tuple[int, int]]:
    """Each metric's numerator and denominator."""
    true, predicted, common = counts.true_voxels, counts.predicted_voxels, counts.common_voxels
    return {
        "dice": (2 * common, true + predicted),
        "iou": (common, true + predicted - common),
        "rt": (counts.matched, counts.true_points),
        "rf": (counts.detections - counts.matched, counts.detections),
        "tp": (common, true),
        "fp": (predicted - common, counts.voxels - true),
    }


@dataclass(frozen=True)
class LocatingResults(Results):
    """The metrics pool the voxels and points of all cases. Without detections, RF is 0."""

    cases: Sequence[Case]
    facts: dict[str, int]
    figures: tuple[str, ...]  # MASK_METRICS or PORE_METRICS

    template = "locating.html"

    @property
    def worst(self) -> list[Case]:
        return _worst_first(self.cases)

    def estimates(self, resampler: Resampler) -> dict[str, Estimate]:
        people = [case.sample.owner for case in self.cases]
        resamples = resampler(people)
        fractions = [_fractions(case.counts) for case in self.cases]
        estimates = {}
        for name in self.figures:
            parts, wholes = np.transpose([own[name] for own in fractions])
            estimates[name] = resamples.share(people, parts, wholes)
        if "iou" in estimates and (dice := estimates["dice"].draws):
            # A bad mask has a larger union than the unseen person would get. IoU follows from Dice.
            draws = Draws(*(own / (2 - own) for own in dice))
            estimates["iou"] = estimates["iou"]._replace(draws=draws)
        if "rf" in estimates:
            estimates["rf"] = estimates["rf"].or_zero()
        return estimates

    def measure(self, seed: int) -> dict[str, Any]:
        totals = Counts._make(np.sum([case.counts for case in self.cases], axis=0).tolist())
        failures = sum(1 for case in self.cases if case.failure)
        return {
            **as_metrics(self.estimates(seeded(seed))),
            "fta": failures / len(self.cases),
            "counts": {
                "samples": len(self.cases),
                "people": len({case.sample.owner for case in self.cases}),
                "failures": failures,
                **self._named(totals),
            },
            **self.facts,
        }

    def failed(self) -> Mapping[Sample, str]:
        return {case.sample: case.failure for case in self.cases if case.failure}

    def write_tables(self, folder: Path) -> None:
        rows = []
        for case in self.cases:
            row: dict[str, object] = {"path": case.sample.name}
            for name in self.figures:
                part, whole = _fractions(case.counts)[name]
                if name == "rf":
                    whole = max(whole, 1)
                row[name] = part / whole if whole else None
            rows.append({**row, **self._named(case.counts), "failure": case.failure})
        write_csv(folder / "samples.csv", [rows[0], *(row.values() for row in rows)])

    def page(self, metrics: dict[str, Any]) -> dict[str, Any]:
        return {"facts": self.facts, "cases": self.worst}

    def _named(self, counts: Counts) -> dict[str, int]:
        """The counts that the metrics rest on."""
        named = counts._asdict()
        if "rt" in self.figures:
            return {name: named[name] for name in named if name != "voxels"}
        return {name.replace("voxels", "pixels"): named[name] for name in named if "voxels" in name}


def _errors(counts: Counts) -> tuple[int, float]:
    """Missed and false points, and then the share by which the masks differ."""
    sizes = max(counts.true_voxels + counts.predicted_voxels, 1)
    return (
        counts.true_points + counts.detections - 2 * counts.matched,
        1 - 2 * counts.common_voxels / sizes,
    )


def _worst_first(cases: Sequence[Case]) -> list[Case]:
    pictured = [case for case in cases if case.pictures]
    return sorted(pictured, key=lambda case: _errors(case.counts), reverse=True)


def keep_worst_pictures(cases: Sequence[Case]) -> None:
    """Free the pictures that no report will show."""
    for case in _worst_first(cases)[_WORST_SHOWN:]:
        case.pictures.clear()


def check_masks(segment: Callable[[Sample], np.ndarray], samples: Sequence[Sample]) -> list[Case]:
    """Compare the masks that `segment` finds with the true ones.

    Where it raises `AcquisitionError`, the mask counts as empty.
    """

    def check(sample: Sample) -> Case:
        try:
            image = sample.read()
            true = sample.read_mask(image.shape)
        except AcquisitionError as unreadable:
            return Case(sample, Counts(), {}, str(unreadable))
        if not true.any():
            raise InputError(f"the mask of {sample.name} is all black: mend it, or empty its cell")
        failure = None
        try:
            found = segment(sample)
        except AcquisitionError as error:
            found = np.zeros_like(true)
            failure = str(error)
        counts = Counts(
            true_voxels=int(np.count_nonzero(true)),
            predicted_voxels=int(np.count_nonzero(found)),
            common_voxels=int(np.count_nonzero(true & found)),
            voxels=true.size,
        )
        step = 1 + max(image.shape) // _PICTURE_SIZE
        tints = np.stack([found, true, true & found], axis=-1)[::step, ::step]
        picture = to_picture((1 - _TINT) * image[::step, ::step, None] + _TINT * tints)
        return Case(sample, counts, {"red: found, but not true; green: missed": picture}, failure)

    cases = []
    for sample, case in zip(samples, spread(check, samples, "Judging masks"), strict=True):
        cases.append(case._replace(sample=sample))
        keep_worst_pictures(cases)
    return cases
