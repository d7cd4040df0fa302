"""Train, evaluate and predict for fingerprints."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bioml.data.protocols import Split
from bioml.data.samples import Sample, data_digest, scratch_array
from bioml.data.sources import Source
from bioml.evaluation.classifying import ClassResults
from bioml.jobs.job import Experiment, Fitted, Modality, Output
from bioml.modalities.fingerprint.classifier import Opinion, judge
from bioml.modalities.fingerprint.config import FingerprintConfig
from bioml.modalities.fingerprint.databases import LAYOUTS
from bioml.modalities.fingerprint.inputs import draw_overlay, prepare
from bioml.modalities.fingerprint.sources import ARCHES, make_splits, synthesize, with_letters
from bioml.runtime.devices import replicas, spread
from bioml.runtime.errors import AcquisitionError, InputError
from bioml.runtime.progress import log
from bioml.training.log import read_log

_MOST_EXPLAINED = 200


@dataclass(frozen=True)
class FingerprintExperiment(Experiment):
    config: FingerprintConfig
    given: Sequence[Sample] = field(kw_only=True)  # before tented arches are merged

    @property
    def data_sha256(self) -> str:
        return data_digest([with_letters(sample, self.config, classes=5) for sample in self.given])

    def divide(self) -> list[Split]:
        return make_splits(self.samples, self.config)

    def evaluate(self, model: Fitted, workdir: Path | None) -> ClassResults:
        splits = self.splits if self.config.protocol.by == "image" else self.unseen_splits(model)
        if not splits[0].probe:
            raise InputError(
                f"{self.source} has only prints to train on: mark some as test, or use folds"
            )
        verdicts: dict[Sample, np.ndarray | str] = {}
        shares: dict[str, list[tuple[Sample, float]]] = defaultdict(list)
        remarks: list[str] = []
        for split, fitted in self.models(model, splits, workdir, remarks):
            opinions, temperature = self._judge(split.probe, fitted), _temperature(fitted)
            verdicts |= {
                s: o if isinstance(o, str) else o.probabilities(temperature)
                for s, o in opinions.items()
            }
            shares["attention_share"] += self._attention(split, opinions, workdir)
            for name, sample, value in self._noise_figures(split, fitted):
                shares[name].append((sample, value))
            remarks += _leaks(split, fitted)
        failures = {s: reason for s, reason in verdicts.items() if isinstance(reason, str)}
        if len(failures) == len(verdicts):
            sample, reason = next(iter(failures.items()))
            raise InputError(f"{self.source}: no print could be used; {sample.name}: {reason}")
        failed = np.full(self.config.classes, np.nan)
        return ClassResults(
            samples=list(verdicts),
            classes=self.config.names,
            probabilities=np.array(
                [failed if isinstance(v, str) else v for v in verdicts.values()]
            ),
            failures=failures,
            coarser={"accuracy_4": ARCHES} if self.config.classes == 5 else {},
            shares=shares,
            protocol=splits[0].description,
            remarks=list(dict.fromkeys(remarks)),
            log=read_log(workdir),
            draw=lambda sample: draw_overlay(sample.read()),
        )

    def fit(self, split: Split, workdir: Path | None) -> Fitted:
        from bioml.modalities.fingerprint.learning import (
            train_classifier,  # Optax is slow to import.
        )

        if not split.training:
            raise InputError(f"{self.source} has nothing to train on: mark rows as train")
        start = self.starting_model(split, "calibration")
        remarks: list[str] = []
        training, val = (
            self._stored(part, remarks) for part in (self._with_noise(split.training), split.val)
        )
        if len({sample.label for sample, _ in training}) < 2:
            raise InputError(
                f"{self.source}: training needs usable prints of two or more classes. "
                + "".join(remarks[:1])
            )
        if absent := set(self.config.names) - {s.label for s, _ in training}:
            remarks.append(f"No training print is of class {' or '.join(sorted(absent))}.")
        states = train_classifier(self.config, training, val, start.states.get("network"), workdir)
        seen = tuple(sample.digest for sample in split.training) + start.trained_on
        return Fitted(states, seen, tuple(remarks))

    def checkpoints_for(self, split: Split, workdir: Path) -> Path:
        """They stay in the run, so an evaluation goes on where it stopped."""
        unused = {"data", "data_root", "view", "plugin", "protocol", "synthetic"}
        key = self.config.model_dump_json(exclude=unused)
        key += data_digest(split.training) + data_digest(split.val)
        return workdir / "folds" / hashlib.sha256(key.encode()).hexdigest()[:16]

    def _each(self, samples: Sequence[Sample], then: Callable[[np.ndarray], Any]) -> Iterator[Any]:
        """What `then` makes of each prepared print, or the reason why there is none."""

        def one(sample: Sample) -> Any:
            try:
                return then(prepare(self.config, sample.read()))
            except AcquisitionError as failure:
                return str(failure)

        return spread(one, samples, "Reading prints")

    def _stored(
        self, samples: Sequence[Sample], remarks: list[str]
    ) -> list[tuple[Sample, np.ndarray]]:
        """The usable prints."""
        usable, store = [], None
        for n, prepared in enumerate(self._each(samples, np.asarray)):
            if isinstance(prepared, str):
                remarks.append(f"Left out of training: {samples[n].name}: {prepared}")
                continue
            if store is None:
                shape = len(samples), *prepared.shape
                store = scratch_array(shape, prepared.dtype, like=samples[n])
            store[n] = prepared
            usable.append((samples[n], np.asarray(store[n])))
        return usable

    def _judge(self, samples: Sequence[Sample], model: Fitted) -> dict[Sample, Opinion | str]:
        network = replicas(model.states["network"])
        opinions = self._each(samples, lambda prepared: judge(self.config, network(), prepared))
        return dict(zip(samples, opinions, strict=True))

    def _with_noise(self, samples: Sequence[Sample]) -> list[Sample]:
        """A share of the prints, `loss.label_noise`, gets another class at random."""
        noisy, rng = list(samples), np.random.default_rng(self.config.seed)
        for n in rng.permutation(len(noisy))[
            : int(np.ceil(self.config.loss.label_noise * len(noisy)))
        ]:
            others = [name for name in self.config.names if name != noisy[n].label]
            noisy[n] = replace(noisy[n], label=str(rng.choice(others)), second_label="")
        return noisy

    def _noise_figures(self, split: Split, model: Fitted) -> Iterator[tuple[str, Sample, float]]:
        """What the model says of the training prints whose labels it was told wrong."""
        seen, pairs = (
            set(model.trained_on),
            zip(split.training, self._with_noise(split.training), strict=True),
        )
        told = {
            true: noisy.label for true, noisy in pairs if noisy is not true and true.digest in seen
        }
        for sample, opinion in self._judge(list(told), model).items() if told else ():
            yield "fic", sample, float(self._class_of(opinion) == told[sample])
            yield "tii", sample, float(self._class_of(opinion) == sample.label)

    def _attention(
        self, split: Split, opinions: dict[Sample, Opinion | str], workdir: Path | None
    ) -> list[tuple[Sample, float]]:
        shares = [
            (sample, o.attention_share)
            for sample, o in opinions.items()
            if not isinstance(o, str) and o.attention_share is not None
        ]
        if not (shares and self.config.protocol.against_capsnet):
            return shares
        log.info("Training CapsNet, to find the prints that only this network gets right")
        plain = self.config.network.model_copy(update={"attention": 0, "squash": "usual"})
        rival = replace(
            self, config=self.config.model_copy(update={"network": plain, "init_from": None})
        )
        theirs = rival._judge(split.probe, rival.refit(split, workdir))
        won = [
            p
            for p in shares
            if self._class_of(opinions[p[0]]) == p[0].label != self._class_of(theirs[p[0]])
        ]
        return won[:_MOST_EXPLAINED]

    def _class_of(self, opinion: Opinion | str) -> str:
        return (
            "" if isinstance(opinion, str) else self.config.names[opinion.probabilities(1).argmax()]
        )


def _temperature(model: Fitted) -> float:
    return float(model.states["calibration"]["temperature"][0])


def _leaks(split: Split, model: Fitted) -> Iterator[str]:
    seen = set(model.trained_on)
    fingers = {sample.owner for sample in split.training if sample.digest in seen}
    if any(sample.owner in fingers for sample in split.probe):
        yield (
            "Some fingers have prints in both training and test, "
            "so these figures are too good for new fingers."
        )


def predict(config: FingerprintConfig, model: Fitted, sample: Sample) -> Iterator[Output]:
    image = sample.read()
    opinion = judge(config, model.states["network"], prepare(config, image))
    probabilities = dict(
        zip(config.names, opinion.probabilities(_temperature(model)).tolist(), strict=True)
    )
    winner = max(probabilities, key=probabilities.__getitem__)
    yield "overlay", draw_overlay(image, f"{winner}  {probabilities[winner]:.0%}")
    rounded = {name: round(p, 6) for name, p in probabilities.items()}
    yield "prediction", {"label": "", "predicted": winner} | rounded


FINGERPRINT = Modality(
    config=FingerprintConfig,
    source=lambda _: Source(LAYOUTS, needs="label"),
    synthesize=lambda config: list(synthesize(config)),
    experiment=lambda config, samples, *fields: FingerprintExperiment(
        config, [with_letters(s, config, config.classes) for s in samples], *fields, given=samples
    ),
    learned_stages=lambda _: {"network", "calibration"},
    predict=predict,
    headline=("accuracy", "accuracy_4", "accuracy_either", "attention_share", "fic", "tii"),
)
