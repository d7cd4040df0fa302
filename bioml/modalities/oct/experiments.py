"""Training and testing on OCT scans."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bioml.data.pictures import Pictures
from bioml.data.protocols import Split
from bioml.data.samples import Sample
from bioml.data.tables import read_points
from bioml.evaluation.locating import Counts, count_matches
from bioml.jobs.fitted import Fitted
from bioml.jobs.locate import LocatingExperiment
from bioml.modalities.oct.baseline import fit_frangi
from bioml.modalities.oct.components import components, pore_places
from bioml.modalities.oct.config import OctConfig
from bioml.modalities.oct.findings import Findings
from bioml.modalities.oct.scans import Slice, open_scan
from bioml.models.unet3d import convolution_cost, space
from bioml.runtime.errors import InputError

PORE_RADIUS = 9.8989  # pixels within which a detection finds a marked pore, as in the paper
_SCANS_FOR_SIZE = 24
_PAPERS_BLOCK = 80**3  # voxels


@dataclass(frozen=True)
class OctExperiment(LocatingExperiment):
    config: OctConfig

    def learn(self, split: Split, workdir: Path | None) -> Fitted:
        from bioml.modalities.oct import learning  # Optax and Orbax are slow to import.

        if not split.train:
            raise InputError(f"{self.source} has nothing to train on: mark rows as train")
        start = self.parts.get("init_from")
        if start and "unet" not in start.states:
            raise InputError(f"init_from: {self.config.init_from} is no OCT network: name one")
        remarks: list[str] = []
        bands = learning.load_bands(split.train, self.config, remarks)
        if not bands:
            raise InputError(f"{self.source} has no usable scan to train on. {remarks[0]}")
        marked = [scan.mask for scan in bands if len(scan.gland_columns)]
        if not marked:
            raise InputError(
                f"{self.source}: no mask marks a gland near the surface: check the masks"
            )
        sizes = [gland.voxels for mask in marked[:_SCANS_FOR_SIZE] for gland in components(mask)]
        states = {"glands": {"voxels": np.array([np.median(sizes)], np.int32)}}
        if self.config.network.kind == "frangi":
            states["frangi"] = fit_frangi([(scan.values, scan.mask) for scan in bands])
        else:
            validation = learning.load_bands(split.val, self.config, remarks)
            variables = start.states["unet"] if start else None
            states["unet"] = learning.train_unet(self.config, bands, validation, variables, workdir)
        trained_on = tuple(sample.capture for sample in split.train)
        return Fitted(states, trained_on, remarks=tuple(remarks))

    def costs(self, model: Fitted) -> dict[str, int]:
        if "unet" not in model.states or self.config.plugin:
            return {}
        params = model.states["unet"]["params"]
        cost = *convolution_cost(params, _PAPERS_BLOCK), space(params, _PAPERS_BLOCK)
        return dict(zip(("weights", "multiply_adds", "memory_traffic", "space"), cost, strict=True))

    def test(self, model: Fitted, sample: Sample) -> tuple[Counts, Pictures]:
        findings = Findings(self.config, model)
        voxels = np.zeros(3, int)
        marked = None if sample.points is None else read_points(sample.points)

        def true_masks(pairs: Iterator[tuple[Slice, np.ndarray]]) -> Iterator[np.ndarray]:
            for piece, mask in pairs:
                if piece.truth is not None:
                    masks = piece.truth, mask, piece.truth & mask
                    voxels[:] += [np.count_nonzero(mask) for mask in masks]
                    yield piece.truth

        with open_scan(sample, self.config) as scan:
            if marked is not None:
                _require_inside(sample, marked, scan.form.shape)
            glands = components(true_masks(findings.masks(scan)))
        true = pore_places(glands) if marked is None else scan.form.on_grid(marked)
        found = findings.pores
        points = len(true), len(found), count_matches(found, true, PORE_RADIUS)
        return Counts._make((*voxels.tolist(), *points, 0)), findings.pictures(true)


def _require_inside(sample: Sample, points: np.ndarray, shape: tuple[int, ...]) -> None:
    bscans, _, columns = shape
    if np.any((points < -1) | (points > [columns, bscans])):
        raise InputError(
            f"{sample.points if isinstance(sample.points, Path) else sample.name} has points "
            f"outside its scan: x must be the column, up to {columns}, "
            f"and y the B-scan, up to {bscans}"
        )
