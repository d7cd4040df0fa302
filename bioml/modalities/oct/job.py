"""Train, evaluate and predict for OCT."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bioml.data.acquisition import Pictures
from bioml.data.protocols import Split, holdout_splits
from bioml.data.samples import Sample
from bioml.data.sources import Source
from bioml.data.tables import read_points
from bioml.data.volumes import find_volumes
from bioml.evaluation.locating import (
    PORE_FIGURES,
    Case,
    Counts,
    LocatingResults,
    count_matches,
    keep_worst_pictures,
)
from bioml.jobs.job import Experiment, Fitted, Modality, Output, Table
from bioml.modalities.oct.baseline import fit_frangi
from bioml.modalities.oct.components import Component, components
from bioml.modalities.oct.config import OctConfig
from bioml.modalities.oct.databases import LAYOUTS
from bioml.modalities.oct.findings import Findings
from bioml.modalities.oct.phantom import Phantom
from bioml.modalities.oct.scans import Slice, open_scan
from bioml.models.unet3d import convolution_cost
from bioml.runtime.devices import spread
from bioml.runtime.errors import AcquisitionError, InputError
from bioml.runtime.progress import log
from bioml.training.log import read_log

PORE_RADIUS = 9.8989  # pixels within which a detection finds a marked pore
_SCANS_FOR_SIZE = 24


def _phantoms(config: OctConfig) -> Iterator[Sample]:
    settings = config.synthetic
    for kind, (split, count) in enumerate(
        (("train", settings.train), ("val", settings.val), ("test", settings.test))
    ):
        for n in range(count):
            faint, glands = split == "test" or n % 3 < 2, split != "train" or n % 20 < 19
            phantom = Phantom(
                seed=(config.seed, kind, n), shape=settings.shape, faint=faint, glands=glands
            )
            yield Sample(f"phantom-{split}-{n}", phantom, f"phantom-{split}-{n}", split=split)


@dataclass(frozen=True)
class OctExperiment(Experiment):
    config: OctConfig

    VOLUMES: ClassVar = True

    def __post_init__(self) -> None:
        for s in self.samples:
            if s.mask is None and s.points is None and not isinstance(s.source, Phantom):
                raise InputError(
                    f"{self.source}: {s.name} has no truth: fill its 'mask' or 'points' cell"
                )

    def divide(self) -> list[Split]:
        return holdout_splits(self.samples, self.config.protocol.folds, self.config.seed)

    def evaluate(self, model: Fitted, workdir: Path | None) -> LocatingResults:
        splits, cases, remarks = self.unseen_splits(model), [], list[str]()
        if not splits[0].probe:
            raise InputError(
                f"{self.source} has only scans to train on: mark some as test, or use folds"
            )
        for split, fitted in self.models(model, splits, workdir, remarks):
            tested = spread(partial(self._test, fitted), split.probe, "Testing", per_device=1)
            for sample, case in zip(split.probe, tested, strict=True):
                cases.append(Case(sample, *case))
                keep_worst_pictures(cases)
        if all(case.failure for case in cases):
            raise InputError(
                f"{self.source}: no scan could be read; {cases[0].sample.name}: {cases[0].failure}"
            )
        facts = {}
        if "unet" in model.states and not self.config.plugin:
            cost = convolution_cost(unflatten_dict(model.states["unet"], sep=".")["params"], 80**3)
            facts = dict(zip(("weights", "multiply_adds", "memory_traffic"), cost, strict=True))
        return LocatingResults(
            splits[0].description, remarks, read_log(workdir), cases, facts, PORE_FIGURES
        )

    def fit(self, split: Split, workdir: Path | None) -> Fitted:
        from bioml.modalities.oct.learning import (  # Optax and Orbax are slow to import.
            load_bands,
            train_unet,
        )

        if not split.train:
            raise InputError(f"{self.source} has nothing to train on: mark rows as train")
        start = self.starting_model(split, "unet")
        remarks: list[str] = []
        bands = load_bands(split.train, self.config, remarks)
        if not bands:
            raise InputError(f"{self.source} has no usable scan to train on. {remarks[0]}")
        marked = [scan.mask for scan in bands if len(scan.gland_columns)]
        if not marked:
            raise InputError(
                f"{self.source}: no mask marks a gland near the surface: check 'axes' and the masks"
            )
        trained_on = tuple(sample.digest for sample in split.train) + start.trained_on
        sizes = [gland.voxels for mask in marked[:_SCANS_FOR_SIZE] for gland in components(mask)]
        states = {"glands": {"voxels": np.array([np.median(sizes)], np.int32)}}
        if self.config.network.kind == "frangi":
            return Fitted(
                states | {"frangi": fit_frangi([scan[:2] for scan in bands])},
                trained_on,
                tuple(remarks),
            )
        variables = unflatten_dict(start.states["unet"], sep=".") if start.states else None
        variables = train_unet(
            self.config, bands, load_bands(split.val, self.config, remarks), variables, workdir
        )
        return Fitted(
            states | {"unet": flatten_dict(variables, sep=".")}, trained_on, tuple(remarks)
        )

    def _test(self, model: Fitted, sample: Sample) -> tuple[Counts, Pictures, str | None]:
        findings, voxels = Findings(self.config, model), np.zeros(3, int)
        marked = read_points(sample.points) if sample.points is not None else None

        def true_masks(pairs: Iterator[tuple[Slice, np.ndarray]]) -> Iterator[np.ndarray]:
            for piece, mask in pairs:
                if piece.truth is not None:
                    voxels[:] += [
                        np.count_nonzero(m) for m in (piece.truth, mask, piece.truth & mask)
                    ]
                    yield piece.truth

        try:
            with open_scan(sample, self.config) as scan:
                extent = np.array(scan.shape[::-2])
                if marked is not None and np.any((marked < -1) | (marked > extent)):
                    raise InputError(
                        f"{sample.points if isinstance(sample.points, Path) else sample.name} "
                        "has points outside its scan: x must be the column, "
                        f"up to {extent[0]}, and y the B-scan, up to {extent[1]}"
                    )
                glands = components(true_masks(findings.masks(scan)))
        except AcquisitionError as failure:
            return Counts(true_points=0 if marked is None else len(marked)), {}, str(failure)
        true = _places(glands) if marked is None else marked
        found = _places(findings.pores)
        points = len(true), len(found), count_matches(found, true, PORE_RADIUS)
        counts = Counts._make((*voxels.tolist(), *points, 0))
        return counts, findings.pictures(true), None


def _places(components: list[Component]) -> np.ndarray:
    return np.array([(c.x, c.y) for c in components], float).reshape(-1, 2)


def predict(config: OctConfig, model: Fitted, sample: Sample) -> Iterator[Output]:
    findings = Findings(config, model)
    with open_scan(sample, config) as scan:
        yield "mask", (mask for _, mask in findings.masks(scan))
    rows = [(round(p.x, 2), round(p.y, 2), round(p.z, 2), p.voxels) for p in findings.pores]
    yield "pores", Table(Component._fields, rows)
    yield from findings.pictures().items()
    log.info(
        f"{sample.name}: {len(rows)} pores"
        + "; no skin was found: check 'axes'" * (not findings.has_skin)
    )


OCT = Modality(
    config=OctConfig,
    source=lambda _: Source(LAYOUTS, needs="path", volumes=True),
    synthesize=lambda config: list(_phantoms(config)),
    experiment=OctExperiment,
    learned_stages=lambda config: {
        "glands",
        "frangi" if config.network.kind == "frangi" else "unet",
    },
    predict=predict,
    headline=PORE_FIGURES,
    find_inputs=find_volumes,
)
