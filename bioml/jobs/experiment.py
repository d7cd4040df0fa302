"""A config and its data: the splits, the fit, and keeping test data unseen, for every job."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np

from bioml.data.copies import copies_among, without_leaks
from bioml.data.protocols import Split
from bioml.data.samples import Sample, data_digest
from bioml.evaluation.intervals import Estimate, Resampler
from bioml.jobs.extractor import Cache
from bioml.jobs.fitted import Fitted
from bioml.jobs.fitting import fit_recipe
from bioml.jobs.job import Job
from bioml.jobs.recipe import Recipe
from bioml.runtime.config import RunConfig
from bioml.runtime.errors import InputError
from bioml.runtime.files import file_sha256
from bioml.runtime.progress import log
from bioml.training.log import read_log

SYNTHETIC = "synthetic data"


class Results(Protocol):
    """What an evaluation found."""

    def metrics(self, config: RunConfig) -> dict[str, Any]:
        """For `metrics.json`: the metrics, `intervals`, `failures` and `remarks`."""

    def estimates(self, resampler: Resampler) -> dict[str, Estimate]:
        """The metrics that have intervals, with their draws."""

    def write_tables(self, folder: Path) -> None:
        """Write its scores, predictions or boxes."""

    def curves(self) -> dict[str, list[float]]:
        """What a sweep may plot in place of a single metric."""

    def write(
        self, folder: Path, metrics: dict[str, Any], config: RunConfig, *, for_print: bool = False
    ) -> None:
        """Write `report.html` and the job's own files."""


@dataclass(frozen=True)
class Experiment(ABC):
    """A `workdir` is where training keeps checkpoints; with None, nowhere."""

    config: Any
    samples: Sequence[Sample]
    job: Job
    load_model: Callable[[str], Fitted]
    cache: Cache | None = None

    @abstractmethod
    def divide(self) -> list[Split]:
        """The protocol's splits."""

    @abstractmethod
    def evaluate(self, model: Fitted, workdir: Path | None) -> Results:
        """Test every split: by the model, or by a fresh fit where it has seen what is held out."""

    @abstractmethod
    def file_names(self) -> list[str]:
        """Of the tables that its results will write."""

    def learn(self, split: Split, workdir: Path | None) -> Fitted:
        """The states, from the split's training samples."""
        if self.recipe.learns and not split.training:
            raise InputError(
                f"{self.source} has nothing to train on: mark rows as train, or set protocol.folds"
            )
        return fit_recipe(
            self.recipe,
            split,
            seed=self.config.seed,
            folder=workdir,
            parts=self.parts,
            cache=self.fitting_cache,
        )

    def calibrate(self, model: Fitted) -> Fitted:
        """Add what a gallery needs, if the model is a matcher that lacks it."""
        return model

    def checkpoints_for(self, split: Split, workdir: Path) -> Path | None:
        """Where a fresh fit during an evaluation keeps its checkpoints."""
        return None

    @property
    def fitting_cache(self) -> Cache | None:
        return None

    @cached_property
    def recipe(self) -> Recipe:
        assert self.job.recipe
        return self.job.recipe(self.config)

    @cached_property
    def parts(self) -> dict[str, Fitted]:
        return {key: self.load_model(name) for key, name in self.config.parts().items()}

    @cached_property
    def inputs_sha256(self) -> str:
        """Of what a fit reads beside its data: other models, a backbone, a plug-in's code."""
        digest = hashlib.sha256()
        for array in jax.tree.leaves({key: part.states for key, part in self.parts.items()}):
            digest.update(np.ascontiguousarray(array).tobytes())
        if backbone := self.config.backbone():
            from bioml.models.pretrained import weights_file  # Flax is slow to import.

            digest.update(file_sha256(weights_file(backbone)).encode())
        if self.config.plugged:
            digest.update(self.config.plugged.source_sha256.encode())
        return digest.hexdigest()

    @property
    def tested(self) -> Sequence[Sample]:
        """The samples, with their labels as the job reads them."""
        return self.samples

    @property
    def synthetic(self) -> bool:
        return any(sample.synthetic for sample in self.samples)

    @property
    def source(self) -> str:
        return self.config.data or SYNTHETIC

    @property
    def data_sha256(self) -> str:
        return data_digest(self.samples)

    @property
    def splits(self) -> list[Split]:
        return [split for split, _ in self._without_copies]

    def check(self) -> list[str]:
        """Refuse data that cannot be split cleanly. Return what was left out to make it so."""
        split, remarks = self._without_copies[0]
        if split.marked:
            self._unseen_by_parts(split, {key: part.seen for key, part in self.parts.items()}, [])
        return remarks

    def train(self, workdir: Path | None) -> Fitted:
        """Fit on the first split."""
        return self.fit(self.splits[0], workdir)

    def fit(self, split: Split, workdir: Path | None) -> Fitted:
        return replace(
            self.learn(split, workdir),
            parts={key: part.seen for key, part in self.parts.items()},
            data=self.source,
            log=read_log(workdir),
        )

    def unseen_splits(self, model: Fitted) -> list[Split]:
        """Data that marks no splits, and of which a model has seen nothing, is tested whole."""
        whole = Split([], [], list(self.tested), [], "every sample is tested")
        if any(sample.split for sample in self.samples) or self.config.protocol.folds:
            return self.splits
        return self.splits if model.has_seen(whole) else [whole]

    def models(
        self, model: Fitted, splits: Sequence[Split], workdir: Path | None, remarks: list[str]
    ) -> Iterator[tuple[Split, Fitted]]:
        """Each split, and a model that has not seen it. What users should know joins `remarks`."""
        refits = 0
        for number, split in enumerate(splits, 1):
            fitted = model
            if model.has_seen(split):
                log.info(f"Training for split {number} of {len(splits)}")
                fitted = self.refit(model, split, workdir)
                refits += 1
            said = list(fitted.remarks)
            for checked, dropped in self._without_copies:
                if checked is split:
                    said += dropped
            split = self._unseen_by_parts(split, fitted.parts, said)
            remarks += [remark for remark in dict.fromkeys(said) if remark not in remarks]
            yield split, fitted
        if refits:
            remarks.append(
                f"The recipe was fitted afresh for {refits} of {len(splits)} splits, each on "
                "its own training data, because the stored model had seen data that they hold out."
            )

    def refit(self, model: Fitted, split: Split, workdir: Path | None) -> Fitted:
        if model.data is None and "training" not in self.config.ignored_keys():
            raise InputError(
                "this model has seen the test data, and does not say how it was trained, "
                "so it cannot be trained again: give its run, or other data"
            )
        return self.fit(split, workdir and self.checkpoints_for(split, workdir))

    @cached_property
    def _without_copies(self) -> list[tuple[Split, list[str]]]:
        splits = self.divide()
        own = self.tested if self.config.data else []
        groups = copies_among(own, volumes=self.job.source.volumes)
        return [without_leaks(split, groups, self.source) for split in splits]

    def _unseen_by_parts(
        self, split: Split, parts: Mapping[str, Sequence[str]], remarks: list[str]
    ) -> Split:
        """No fresh fit makes a part forget. So what it has seen is left out, as copies are."""
        for key, digests in parts.items():
            seen = set(digests)
            leaked = {sample for sample in split.held_out if sample.capture in seen}
            leaked.difference_update(split.val)
            if not leaked:
                continue
            example = min(sample.name for sample in leaked)
            problem = (
                f"the model in the key {key} has seen {len(leaked)} test images, such as {example}"
            )
            probe = [sample for sample in split.probe if sample not in leaked]
            if split.marked or not probe:
                raise InputError(
                    f"{self.source}: {problem}: test other data, or train it without them"
                )
            remarks.append(f"Not tested, because {problem}.")
            enroll = [sample for sample in split.enroll if sample not in leaked]
            split = replace(split, enroll=enroll, probe=probe)
        return split
