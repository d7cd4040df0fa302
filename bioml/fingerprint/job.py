"""Train, evaluate and predict for fingerprints."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bioml.cpu import threads
from bioml.data.acquisition import save_pictures
from bioml.data.images import read_image
from bioml.data.protocols import Split
from bioml.data.samples import Sample, data_digest, find_images
from bioml.errors import AcquisitionError, InputError
from bioml.evaluation.classifying import ClassResults
from bioml.fingerprint.classifier import Opinion, judge
from bioml.fingerprint.config import FingerprintConfig
from bioml.fingerprint.inputs import draw_overlay, prepare
from bioml.fingerprint.sources import load_samples, make_splits
from bioml.job import Experiment, Fitted, Modality, refit_remark, require_run
from bioml.progress import progress, say
from bioml.training.log import read_log

_ARCHES = {"T": "A"}
_MOST_EXPLAINED = 200


@dataclass(frozen=True)
class FingerprintExperiment(Experiment):
    config: FingerprintConfig
    load_model: Callable[[str], Fitted]

    @cached_property
    def splits(self) -> list[Split]:
        merged = _ARCHES if self.config.classes == 4 else {}
        samples = [
            replace(
                s,
                label=merged.get(s.label, s.label),
                second_label=merged.get(s.second_label, s.second_label),
            )
            for s in self.samples
        ]
        splits = make_splits(samples, self.config)
        if (
            any(s.split for s in samples)
            or self.config.protocol.folds
            or self.config.protocol.by == "image"
        ):
            return splits
        # Data without marks is for a model that has seen none of it to be tested on whole.
        return [*splits, Split([], [], samples, [], "every print is tested")]

    def train(self, workdir: Path) -> Fitted:
        return self._fit(self.splits[0], workdir)

    def evaluate(self, model: Fitted, workdir: Path) -> ClassResults:
        splits = self.splits
        if not splits[-1].train and len(splits) > 1:
            splits = splits[:-1] if model.has_seen(splits[-1]) else splits[-1:]
        if not splits[0].probe:
            raise InputError(
                f"{self.source} has only prints to train on: mark some as test, or use folds"
            )
        verdicts: dict[Sample, np.ndarray | str] = {}
        shares: dict[str, list[tuple[Sample, float]]] = defaultdict(list)
        remarks, refits = [], 0
        for number, split in enumerate(splits, 1):
            fitted = model
            if model.has_seen(split):
                say(f"Training for split {number} of {len(splits)}")
                fitted, refits = self._refit(split, workdir), refits + 1
            opinions, temperature = self._judge(split.probe, fitted), _temperature(fitted)
            verdicts |= {
                s: o if isinstance(o, str) else o.probabilities(temperature)
                for s, o in opinions.items()
            }
            shares["attention_share"] += self._attention(split, opinions, workdir)
            for name, sample, value in self._noise_figures(split, fitted):
                shares[name].append((sample, value))
            remarks += [*fitted.remarks, *_leaks(split, fitted)]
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
            coarser={"accuracy_4": _ARCHES} if self.config.classes == 5 else {},
            shares=shares,
            protocol=splits[0].description,
            remarks=list(dict.fromkeys(remarks)) + refit_remark(refits, len(splits)),
            log=read_log(workdir),
            draw=lambda sample: draw_overlay(sample.read()),
        )

    def _fit(self, split: Split, workdir: Path) -> Fitted:
        from bioml.fingerprint.learning import (
            train_classifier,
        )  # Optax and Orbax are slow to import.

        if not split.training:
            raise InputError(f"{self.source} has nothing to train on: mark rows as train")
        start = self.load_model(self.config.init_from) if self.config.init_from else None
        if start and "calibration" not in start.states:
            raise InputError(
                f"init_from: {self.config.init_from} is no fingerprint model: name one"
            )
        if start and start.has_seen(replace(split, train=[], enroll=[], val=[])):
            raise InputError(
                f"init_from: {self.config.init_from} has seen the test prints: use others"
            )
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
        states = train_classifier(
            self.config, training, val, start.states["network"] if start else None, workdir
        )
        seen = tuple(sample.digest for sample in split.training) + (
            start.trained_on if start else ()
        )
        return Fitted(states, seen, tuple(remarks))

    def _refit(self, split: Split, workdir: Path) -> Fitted:
        """Checkpoints stay in the run, so an evaluation goes on where it stopped."""
        require_run(workdir)
        recipe = self.config.model_dump_json(exclude={"data", "protocol", "synthetic"})
        key = recipe + data_digest(split.training) + data_digest(split.val)
        return self._fit(split, workdir / "folds" / hashlib.sha256(key.encode()).hexdigest()[:16])

    def _each(self, samples: Sequence[Sample], then: Callable[[np.ndarray], Any]) -> Iterator[Any]:
        """What `then` makes of each prepared print, or the reason why there is none."""

        def one(sample: Sample) -> Any:
            try:
                return then(prepare(self.config, sample.read()))
            except AcquisitionError as failure:
                return str(failure)

        with threads() as pool:
            for job in progress([pool.submit(one, sample) for sample in samples], "Reading prints"):
                yield job.result()

    def _stored(
        self, samples: Sequence[Sample], remarks: list[str]
    ) -> list[tuple[Sample, np.ndarray]]:
        """The usable prints, mapped from a scratch file: there may be more than memory holds."""
        usable, store = [], None
        with tempfile.TemporaryFile() as file:
            for n, outcome in enumerate(self._each(samples, lambda prepared: [prepared])):
                if isinstance(outcome, str):
                    remarks.append(f"Left out of training: {samples[n].name}: {outcome}")
                    continue
                prepared = outcome.pop()
                if store is None:
                    store = np.memmap(
                        file, prepared.dtype, "w+", shape=(len(samples), *prepared.shape)
                    )
                store[n] = prepared
                usable.append((samples[n], np.asarray(store[n])))
        return usable

    def _judge(self, samples: Sequence[Sample], model: Fitted) -> dict[Sample, Opinion | str]:
        opinion = partial(judge, self.config, jax.device_put(model.states["network"]))
        return dict(zip(samples, self._each(samples, opinion), strict=True))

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
        self, split: Split, opinions: dict[Sample, Opinion | str], workdir: Path
    ) -> list[tuple[Sample, float]]:
        shares = [
            (sample, o.attention_share)
            for sample, o in opinions.items()
            if not isinstance(o, str) and o.attention_share is not None
        ]
        if not (shares and self.config.protocol.against_capsnet):
            return shares
        say("Training CapsNet, to find the prints that only this network gets right")
        plain = self.config.network.model_copy(update={"attention": 0, "squash": "usual"})
        rival = replace(
            self, config=self.config.model_copy(update={"network": plain, "init_from": None})
        )
        theirs = rival._judge(split.probe, rival._refit(split, workdir))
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
    if copies := [sample.name for sample in split.probe if sample.digest in seen]:
        yield (
            f"{len(copies)} test prints, such as {copies[0]}, are copies of training files, "
            "so these figures are too good."
        )
    elif any(sample.owner in fingers for sample in split.probe):
        yield (
            "Some fingers have prints in both training and test, "
            "so these figures are too good for new fingers."
        )


def predict(config: FingerprintConfig, model: Fitted, path: Path, folder: Path) -> dict[str, Any]:
    image = read_image(path)
    opinion = judge(config, model.states["network"], prepare(config, image))
    probabilities = dict(
        zip(config.names, opinion.probabilities(_temperature(model)).tolist(), strict=True)
    )
    winner = max(probabilities, key=probabilities.__getitem__)
    save_pictures(
        folder, {"overlay": draw_overlay(image, f"{winner}  {probabilities[winner]:.0%}")}
    )
    return {"label": "", "predicted": winner} | {
        name: round(p, 6) for name, p in probabilities.items()
    }


FINGERPRINT = Modality(
    config=FingerprintConfig,
    load_samples=load_samples,
    experiment=FingerprintExperiment,
    learned_stages=lambda _: {"network", "calibration"},
    find_inputs=lambda path: find_images(path) if path.is_dir() else [path],
    predict=predict,
    headline=("accuracy", "accuracy_4", "accuracy_either", "attention_share", "fic", "tii"),
)
