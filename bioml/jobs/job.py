"""What the commands need from a modality, whatever its kind of job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from cachetools import LRUCache

from bioml.data.copies import copies, picture_digests, without_leaks
from bioml.data.folders import image_files
from bioml.data.protocols import Split
from bioml.data.samples import Sample, data_digest
from bioml.data.sources import Source
from bioml.jobs.calibration import Calibration
from bioml.runtime.config import RunConfig
from bioml.runtime.errors import InputError
from bioml.runtime.progress import log

State = dict[str, Any]  # arrays by name
Cache = MutableMapping[tuple[str, str], Any]

_CACHE_BYTES = 2**31


def make_cache() -> Cache:
    """Holds stages' outputs between the splits of a protocol and the cells of a sweep."""
    return LRUCache(_CACHE_BYTES, getsizeof=lambda value: getattr(value, "nbytes", 1))


@dataclass(frozen=True)
class Fitted:
    """What a recipe has learned, by stage, and the content hashes of what it learned from."""

    states: dict[str, State] = field(default_factory=dict)
    trained_on: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    calibration: Calibration | None = None

    def has_seen(self, split: Split) -> bool:
        """Whether it learned from what the split holds out, and a fit on the split would not."""
        seen = set(self.trained_on)
        if not seen or seen == {sample.digest for sample in split.training}:
            return False
        return any(sample.digest in seen for sample in split.held_out)


class Results(Protocol):
    """The outcome of an evaluation."""

    def metrics(self, config: RunConfig) -> dict[str, Any]:
        """For `metrics.json`: figures, `intervals`, `failures`, `remarks` and `synthetic`."""

    def curves(self) -> dict[str, list[float]]:
        """What a sweep may plot in place of a single figure."""

    def write(self, folder: Path, metrics: dict[str, Any], config: RunConfig) -> None:
        """Write `report.html` and the job's own files."""


@dataclass(frozen=True)
class Experiment(ABC):
    """A config and its data. `workdir` is where training keeps checkpoints; with None, nowhere."""

    config: Any
    samples: Sequence[Sample]
    load_model: Callable[[str], Fitted]
    cache: Cache | None = None

    VOLUMES: ClassVar[bool] = False

    @abstractmethod
    def divide(self) -> list[Split]:
        """The protocol's splits."""

    @abstractmethod
    def fit(self, split: Split, workdir: Path | None) -> Fitted:
        """Learn from the split's training samples."""

    @abstractmethod
    def evaluate(self, model: Fitted, workdir: Path | None) -> Results:
        """Test every split: by the model, or by a fresh fit where it has seen what is held out."""

    def calibrate(self, model: Fitted) -> Fitted:
        """Add what a gallery needs, if the model is a matcher that lacks it."""
        return model

    @property
    def source(self) -> str:
        return self.config.data or "synthetic data"

    @property
    def data_sha256(self) -> str:
        return data_digest(self.samples)

    @property
    def splits(self) -> list[Split]:
        return [split for split, _ in self._checked]

    @cached_property
    def _checked(self) -> list[tuple[Split, list[str]]]:
        splits, own = self.divide(), self.samples if self.config.data else []
        groups = copies(picture_digests(own, volumes=self.VOLUMES))
        return [without_leaks(split, groups, self.source) for split in splits]

    def check(self) -> list[str]:
        """Refuse data that cannot be split cleanly. Return what was left out to make it so."""
        return self._checked[0][1]

    def train(self, workdir: Path | None) -> Fitted:
        """Fit on the first split."""
        return self.fit(self.splits[0], workdir)

    def unseen_splits(self, model: Fitted) -> list[Split]:
        """Data without marks, of which a model has seen nothing, is tested whole."""
        whole = Split([], [], list(self.samples), [], "every sample is tested")
        if any(s.split for s in self.samples) or self.config.protocol.folds:
            return self.splits
        return self.splits if model.has_seen(whole) else [whole]

    def models(
        self, model: Fitted, splits: Sequence[Split], workdir: Path | None, remarks: list[str]
    ) -> Iterator[tuple[Split, Fitted]]:
        """Each split, and a model that has not seen it. What users should know joins `remarks`."""
        stale = [model.has_seen(split) for split in splits]
        for number, split in enumerate(splits):
            if stale[number]:
                log.info(f"Training for split {number + 1} of {len(splits)}")
            fitted = self.refit(split, workdir) if stale[number] else model
            dropped = [r for own, said in self._checked if own is split for r in said]
            remarks += [r for r in dict.fromkeys([*fitted.remarks, *dropped]) if r not in remarks]
            yield split, fitted
        if any(stale):
            remarks.append(
                f"The recipe was fitted afresh for {sum(stale)} of {len(splits)} splits, each on "
                "its own training data, because the stored model had seen data that they hold out."
            )

    def refit(self, split: Split, workdir: Path | None) -> Fitted:
        if self.config.TRAINING_KEYS and workdir and (workdir / "model.json").exists():
            # A model on its own does not say how it was trained.
            raise InputError(
                f"{workdir} has seen this test data, and a model alone cannot be trained again: "
                "give its run, or other data"
            )
        return self.fit(split, workdir and self.checkpoints_for(split, workdir))

    def checkpoints_for(self, split: Split, workdir: Path) -> Path | None:
        """Where a fresh fit keeps its checkpoints."""
        return None

    def starting_model(self, split: Split, stage: str) -> Fitted:
        """The model that `init_from` names, which must have this stage; or an empty one."""
        if not (name := self.config.init_from):
            return Fitted()
        start = self.load_model(name)
        if stage not in start.states:
            raise InputError(f"init_from: {name} is no {self.config.modality} network: name one")
        if {sample.digest for sample in split.probe} & set(start.trained_on):
            raise InputError(f"init_from: {name} has seen the test data: use other data")
        return start


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


# By name: a picture, a table, the planes of a volume, or the input's row of `predictions.csv`.
Output = tuple[str, np.ndarray | Table | Iterator[np.ndarray] | dict[str, Any]]


class Modality(NamedTuple):
    """Functions of a config, but for `experiment`, which takes an `Experiment`'s fields.

    `predict(config, model, sample)` may raise `AcquisitionError`. A volume that it gives is read to
    its end before the next output is asked for. A matcher has a `recipe`.
    """

    config: type[RunConfig]
    source: Callable[[Any], Source]
    synthesize: Callable[[Any], list[Sample]]
    experiment: Callable[..., Experiment]
    learned_stages: Callable[[Any], set[str]]
    predict: Callable[[Any, Fitted, Sample], Iterator[Output]]
    headline: tuple[str, ...]  # the figures of a sweep's table
    find_inputs: Callable[[Path], Iterable[Path]] = image_files
    recipe: Callable[[Any], Any] = lambda config: None

    def load_samples(self, config: RunConfig) -> list[Sample]:
        if config.data is None:
            return self.synthesize(config)
        return self.source(config).read(config.data, config.data_root, config.view)[1]
