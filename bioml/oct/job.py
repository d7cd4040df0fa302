"""Train, evaluate and predict for OCT."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from flax.traverse_util import flatten_dict, unflatten_dict

from bioml.data.acquisition import save_pictures
from bioml.data.protocols import Split, holdout_splits
from bioml.data.samples import Sample, read_manifest
from bioml.data.tables import read_points
from bioml.data.volumes import find_volumes
from bioml.errors import AcquisitionError, InputError
from bioml.evaluation.locating import (
    PORE_FIGURES,
    Case,
    Counts,
    LocatingResults,
    count_matches,
    keep_worst_pictures,
)
from bioml.files import write_csv
from bioml.job import Experiment, Fitted, Modality, refit_remark, require_run
from bioml.models.unet3d import convolution_cost
from bioml.oct.baseline import fit_frangi
from bioml.oct.components import Component, components
from bioml.oct.config import OctConfig
from bioml.oct.findings import Findings
from bioml.oct.phantom import Phantom
from bioml.oct.scans import Slice, open_scan
from bioml.progress import progress, say
from bioml.training.log import read_log

PORE_RADIUS = 9.8989  # pixels within which a detection finds a marked pore
_SCANS_FOR_SIZE = 24


def load_samples(config: OctConfig) -> list[Sample]:
    if config.data is None:
        return list(_phantoms(config))
    if Path(config.data).is_dir():
        raise InputError(f"{config.data} is a folder: give a manifest with path and mask columns")
    samples = read_manifest(Path(config.data), volumes=True, needs="path")
    if bare := [sample.name for sample in samples if not (sample.mask or sample.points)]:
        raise InputError(f"{config.data}: {bare[0]} has no truth: fill its 'mask' or 'points' cell")
    return samples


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
    load_model: Callable[[str], Fitted]

    @property
    def splits(self) -> list[Split]:
        return holdout_splits(self.samples, self.config.protocol.folds, self.config.seed)

    def train(self, workdir: Path) -> Fitted:
        return self._fit(self.splits[0], workdir)

    def evaluate(self, model: Fitted, workdir: Path) -> LocatingResults:
        splits, cases, refits = self.splits, [], 0
        if not any(sample.digest in model.trained_on for sample in self.samples) and not any(
            s.split for s in self.samples
        ):
            splits = [Split([], [], list(self.samples), [], "every scan is tested")]
        if not splits[0].probe:
            raise InputError(
                f"{self.source} has only scans to train on: mark some as test, or use folds"
            )
        for number, split in enumerate(splits, 1):
            fitted = model
            if model.has_seen(split):
                require_run(workdir)
                say(f"Training for split {number} of {len(splits)}")
                refits += 1
                with tempfile.TemporaryDirectory() as scratch:
                    fitted = self._fit(split, Path(scratch))
            for sample in progress(split.probe, "Testing"):
                cases.append(self._test(sample, fitted))
                keep_worst_pictures(cases)
        if all(case.failure for case in cases):
            raise InputError(
                f"{self.source}: no scan could be read; {cases[0].sample.name}: {cases[0].failure}"
            )
        facts = {}
        if "unet" in model.states:
            cost = convolution_cost(unflatten_dict(model.states["unet"], sep=".")["params"], 80**3)
            facts = dict(zip(("weights", "multiply_adds", "memory_traffic"), cost, strict=True))
        remarks = refit_remark(refits, len(splits))
        return LocatingResults(
            splits[0].description, remarks, read_log(workdir), cases, facts, PORE_FIGURES
        )

    def _fit(self, split: Split, workdir: Path) -> Fitted:
        from bioml.oct.learning import load_bands, train_unet  # Optax and Orbax are slow to import.

        if not split.train:
            raise InputError(f"{self.source} has nothing to train on: mark rows as train")
        start = self.load_model(self.config.init_from) if self.config.init_from else None
        if start and "unet" not in start.states:
            raise InputError(
                f"init_from: {self.config.init_from} holds no U-Net: name an OCT run that does"
            )
        if start and any(sample.digest in start.trained_on for sample in split.probe):
            raise InputError(
                f"init_from: {self.config.init_from} has seen the test scans: use others"
            )
        bands = load_bands(split.train, self.config)
        marked = [scan.mask for scan in bands if len(scan.gland_columns)]
        if not marked:
            raise InputError(
                f"{self.source}: no mask marks a gland near the surface: check 'axes' and the masks"
            )
        trained_on = tuple(sample.digest for sample in split.train) + (
            start.trained_on if start else ()
        )
        sizes = [gland.voxels for mask in marked[:_SCANS_FOR_SIZE] for gland in components(mask)]
        states = {"glands": {"voxels": np.array([np.median(sizes)], np.int32)}}
        if self.config.network.kind == "frangi":
            return Fitted(states | {"frangi": fit_frangi([scan[:2] for scan in bands])}, trained_on)
        variables = unflatten_dict(start.states["unet"], sep=".") if start else None
        variables = train_unet(
            self.config, bands, load_bands(split.val, self.config), variables, workdir
        )
        return Fitted(states | {"unet": flatten_dict(variables, sep=".")}, trained_on)

    def _test(self, sample: Sample, model: Fitted) -> Case:
        findings, voxels = Findings(self.config, model), np.zeros(3, int)
        marked = read_points(sample.points) if sample.points else None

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
                        f"{sample.points} has points outside its scan: x must be the column, "
                        f"up to {extent[0]}, and y the B-scan, up to {extent[1]}"
                    )
                glands = components(true_masks(findings.masks(scan)))
        except AcquisitionError as failure:
            return Case(
                sample, Counts(true_points=0 if marked is None else len(marked)), {}, str(failure)
            )
        true = _places(glands) if marked is None else marked
        found = _places(findings.pores)
        points = len(true), len(found), count_matches(found, true, PORE_RADIUS)
        counts = Counts._make((*voxels.tolist(), *points, 0))
        return Case(sample, counts, findings.pictures(true))


def _places(components: list[Component]) -> np.ndarray:
    return np.array([(c.x, c.y) for c in components], float).reshape(-1, 2)


def predict(config: OctConfig, model: Fitted, path: Path, folder: Path) -> None:
    findings = Findings(config, model)
    with (
        open_scan(Sample(path.name, path), config) as scan,
        tifffile.TiffWriter(folder / "mask.tif") as file,
    ):
        for _, mask in findings.masks(scan):
            file.write(
                mask,
                photometric="minisblack",
                compression="zlib",
                compressionargs={"level": 1},
                metadata=None,
            )
    rows = [(round(p.x, 2), round(p.y, 2), round(p.z, 2), p.voxels) for p in findings.pores]
    write_csv(folder / "pores.csv", [Component._fields, *rows])
    save_pictures(folder, findings.pictures())
    say(
        f"{path.name}: {len(rows)} pores"
        + "; no skin was found: check 'axes'" * (not findings.has_skin)
    )


OCT = Modality(
    config=OctConfig,
    load_samples=load_samples,
    experiment=OctExperiment,
    learned_stages=lambda config: {
        "glands",
        "frangi" if config.network.kind == "frangi" else "unet",
    },
    find_inputs=find_volumes,
    predict=predict,
    headline=PORE_FIGURES,
)
