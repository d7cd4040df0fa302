"""Train and test a network that identifies ears."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from bioml.data.protocols import Split
from bioml.data.samples import Drawn, Sample
from bioml.jobs import pipeline
from bioml.jobs.job import Fitted
from bioml.jobs.match.experiment import MatchExperiment
from bioml.jobs.pipeline import ACQUISITION
from bioml.modalities.ear import networks
from bioml.modalities.ear.config import EarConfig
from bioml.modalities.ear.recipes import cropped_ear, search
from bioml.modalities.ear.views import cut_out, shrunk, whole
from bioml.runtime.devices import spread
from bioml.runtime.errors import AcquisitionError, InputError


class Turned(Drawn):
    """A file, turned about its centre."""

    path: Path
    degrees: float

    def render(self) -> np.ndarray:
        return _turned(Sample("", self.path).read_colour(), self.degrees)


@dataclass(frozen=True)
class EarExperiment(MatchExperiment):
    config: EarConfig

    def fit(self, split: Split, workdir: Path | None) -> Fitted:
        states = {}
        if self.config.detector:
            if "detector" not in (finder := self.load_model(self.config.detector)).states:
                raise InputError(
                    f"detector: {self.config.detector} is no detector's run: train ear/detector"
                )
            states[ACQUISITION] = finder.states["detector"]
        if self.config.plugin:
            return pipeline.fit(self.recipe, split.training, given=states)

        def read(sample: Sample) -> Image.Image | str:
            try:
                pixels = sample.read_colour()
                return cropped_ear(
                    self.config.least_score, pixels, search(pixels, states.get(ACQUISITION))
                )
            except AcquisitionError as failure:
                return str(failure)

        ears = spread(read, split.training, "Reading ears")
        outcomes = dict(zip(split.training, ears, strict=True))
        crops = {s: crop for s, crop in outcomes.items() if not isinstance(crop, str)}
        remarks = [
            f"Left out of training: {s.name}: {why}"
            for s, why in outcomes.items()
            if s not in crops
        ]
        subjects, labels = np.unique([sample.subject for sample in crops], return_inverse=True)
        if len(subjects) < 2:
            raise InputError(
                f"{self.source}: training needs usable train or enroll images "
                f"of two or more subjects. {''.join(remarks[:1])}"
            )
        train = (
            networks.train_embedding if self.config.method == "embedding" else networks.train_small
        )
        states["template"] = train(self.config, list(crops.values()), labels, workdir)
        return Fitted(states, tuple(sample.digest for sample in split.training), tuple(remarks))

    def _fit_part(self, split: Split) -> Fitted:
        """As many passes over the images as the whole fit makes."""
        training, share = self.config.training, len(split.training) / len(self.splits[0].training)
        shorter = training.model_copy(update={"steps": max(1, round(share * training.steps))})
        return replace(self, config=self.config.model_copy(update={"training": shorter})).fit(
            split, None
        )

    def _as_tested(self, split: Split) -> Split:
        """Probes are turned by `probe_rotation`, one way and the other in turn."""
        if not self.config.probe_rotation:
            return split
        probes = []
        for n, sample in enumerate(split.probe):
            degrees, source = self.config.probe_rotation * (-1) ** n, sample.source
            turned = (
                Turned(path=source, degrees=degrees)
                if isinstance(source, Path)
                else _turned(sample.read_colour(), degrees)
            )
            probes.append(replace(sample, source=turned))
        return replace(split, probe=probes)


def _turned(pixels: np.ndarray, degrees: float) -> np.ndarray:
    photo = shrunk(pixels, 1024)
    return cut_out(photo, whole(photo), photo.size[::-1], degrees)
