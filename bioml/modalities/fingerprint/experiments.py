"""Testing a fingerprint classifier, with the paper's experiments on wrong labels and attention."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bioml.data.protocols import Split
from bioml.data.samples import Sample, data_digest
from bioml.jobs.classify import ClassExperiment
from bioml.jobs.fitted import Fitted
from bioml.jobs.outcome import Processed
from bioml.modalities.fingerprint.config import FingerprintConfig
from bioml.modalities.fingerprint.protocols import (
    ARCHES,
    make_splits,
    with_label_noise,
    with_letters,
)
from bioml.modalities.fingerprint.roi import acquire, draw_overlay, ready_made
from bioml.runtime.progress import log

_MOST_EXPLAINED = 200  # prints, as in the paper


@dataclass(frozen=True)
class FingerprintExperiment(ClassExperiment):
    config: FingerprintConfig

    @cached_property
    def tested(self) -> list[Sample]:
        return [with_letters(sample, self.config, self.config.classes) for sample in self.samples]

    @property
    def data_sha256(self) -> str:
        return data_digest([with_letters(sample, self.config, 5) for sample in self.samples])

    def divide(self) -> list[Split]:
        return make_splits(self.tested, self.config)

    def tested_splits(self, model: Fitted) -> list[Split]:
        return self.splits if self.config.protocol.by == "image" else self.unseen_splits(model)

    def merged_classes(self) -> Mapping[str, Mapping[str, str]]:
        return {"accuracy_4": ARCHES} if self.config.classes == 5 else {}

    def draw(self, sample: Sample) -> np.ndarray:
        image = sample.read()
        prepare = ready_made if sample.is_roi else acquire
        return draw_overlay(image, prepare(self.config, image))

    def checkpoints_for(self, split: Split, workdir: Path) -> Path:
        """They stay in the run, so an evaluation resumes where it stopped."""
        unused = {"data", "data_root", "view", "protocol", "synthetic"}
        key = self.config.model_dump_json(exclude=unused)
        key += data_digest(split.training) + data_digest(split.val) + self.inputs_sha256
        return workdir / "folds" / hashlib.sha256(key.encode()).hexdigest()[:16]

    def further_metrics(
        self, split: Split, model: Fitted, predictions: Processed, workdir: Path | None
    ) -> Iterator[tuple[str, Sample, float]]:
        for sample in self._explained(split, model, predictions, workdir):
            yield "attention_share", sample, float(predictions.values[sample]["attention_share"])
        yield from self._wrong_labels(split, predictions)

    def _wrong_labels(
        self, split: Split, predictions: Processed
    ) -> Iterator[tuple[str, Sample, float]]:
        """What the model says of test prints that are mislabelled as the training prints were."""
        for true, noisy in zip(
            split.probe, with_label_noise(split.probe, self.config), strict=True
        ):
            if noisy is not true:
                predicted = self._class_of(predictions.values.get(true))
                yield "fic", true, float(predicted == noisy.label)
                yield "tii", true, float(predicted == true.label)

    def _explained(
        self, split: Split, model: Fitted, predictions: Processed, workdir: Path | None
    ) -> list[Sample]:
        """The prints on which attention capsules' share is measured."""
        ours = predictions.values
        samples = [sample for sample, found in ours.items() if "attention_share" in found]
        if not (samples and self.config.protocol.against_capsnet):
            return samples
        log.info("Training CapsNet, to find the prints that only this network gets right")
        plain = self.config.network.model_copy(update={"attention": 0, "squash": "usual"})
        config = self.config.model_copy(update={"network": plain, "init_from": None})
        rival = replace(self, config=config)
        theirs = rival.classify(split.probe, rival.refit(model, split, workdir)).values
        won = [
            s
            for s in samples
            if self._class_of(ours[s]) == s.label != self._class_of(theirs.get(s))
        ]
        return won[:_MOST_EXPLAINED]

    def _class_of(self, prediction: Any) -> str:
        return self.config.names[prediction["probabilities"].argmax()] if prediction else ""
