"""What the ear paper's experiments add: turned probes, and judging single windows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bioml.data.protocols import Split
from bioml.data.samples import Drawn, Sample
from bioml.jobs.detect import DetectionExperiment
from bioml.jobs.fitted import State
from bioml.jobs.match.experiment import MatchExperiment
from bioml.modalities.ear import windows
from bioml.modalities.ear.config import EarConfig
from bioml.modalities.ear.views import cut_box, marked_photo, shrunk, whole

_TURNED_SIDE = 1024


class Turned(Drawn):
    """A file, turned about its centre."""

    path: Path
    degrees: float

    def render(self) -> np.ndarray:
        return _turned(Sample("", self.path).read_colour(), self.degrees)


@dataclass(frozen=True)
class EarExperiment(MatchExperiment):
    config: EarConfig

    def _as_tested(self, split: Split) -> Split:
        """Probes are turned by `probe_rotation`, one way and the other in turn."""
        if not self.config.probe_rotation:
            return split
        probes = []
        for n, sample in enumerate(split.probe):
            degrees = self.config.probe_rotation * (-1) ** n
            if isinstance(sample.source, Path):
                probes.append(replace(sample, source=Turned(path=sample.source, degrees=degrees)))
            else:
                probes.append(replace(sample, source=_turned(sample.read_colour(), degrees)))
        return replace(split, probe=probes)


class EarDetection(DetectionExperiment):
    def judge_windows(
        self, state: State, sample: Sample, pixels: np.ndarray, true: np.ndarray
    ) -> Sequence[bool]:
        if self.config.method != "windows":
            return ()
        seed = [self.config.seed, *sample.digest.encode()]
        photo = marked_photo(pixels, true)
        return windows.judge_windows(state, photo, self.config.window_rotation, seed)


def _turned(pixels: np.ndarray, degrees: float) -> np.ndarray:
    photo = shrunk(pixels, _TURNED_SIDE)
    return cut_box(photo, whole(photo), photo.size[::-1], degrees)
