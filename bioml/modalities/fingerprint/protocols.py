"""Labelled prints, real or synthetic, and how they are split."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from bioml.data.protocols import Split, holdout_splits
from bioml.data.samples import Sample
from bioml.modalities.fingerprint.config import FingerprintConfig
from bioml.modalities.fingerprint.databases import class_letter
from bioml.modalities.fingerprint.patterns import CLASSES
from bioml.modalities.fingerprint.synthetic import Print
from bioml.runtime.errors import InputError

ARCHES = {"T": "A"}
_HOLDOUT_PARTS = 10  # Without folds, one of this many parts of the images is tested.


def with_letters(sample: Sample, config: FingerprintConfig, classes: int) -> Sample:
    """Its labels as the letters of that many classes."""

    def letter(label: str) -> str:
        found = class_letter(label)
        if not found:
            raise InputError(
                f"{config.data}: {sample.name} has the class '{label}': use A, T, L, R and W, "
                "or arch, tented arch, left loop, right loop and whorl"
            )
        return ARCHES.get(found, found) if classes == 4 else found

    second = sample.second_label and letter(sample.second_label)
    return replace(sample, label=letter(sample.label), second_label=second)


def make_splits(samples: Sequence[Sample], config: FingerprintConfig) -> list[Split]:
    folds = config.protocol.folds
    val = [sample for sample in samples if sample.split == "val"]
    pool = [sample for sample in samples if sample.split != "val"]
    if config.protocol.by == "image":
        count = folds or _HOLDOUT_PARTS
        places = np.random.default_rng(config.seed).permutation(len(pool))
        rule = f"{folds} folds of images" if folds else "a tenth of the images is tested"
        rule += ", at random: one finger's prints may lie on both sides"
    elif folds and all(re.fullmatch(r"\d{1,15}", sample.owner) for sample in pool):
        count = folds
        places = np.array([int(sample.owner) for sample in pool])
        rule = f"{folds} folds by finger: its number modulo {folds}"
    else:
        return holdout_splits(samples, folds, config.seed)
    splits = []
    for fold in range(folds or 1):
        tested = places % count == fold
        train = list(compress(pool, ~tested))
        test = list(compress(pool, tested))
        if test:
            splits.append(Split(train, [], test, val, rule))
    return splits


def synthesize(config: FingerprintConfig) -> Iterator[Sample]:
    for split_number, (split, count) in enumerate(config.synthetic.model_dump().items()):
        for n in range(count):
            name = f"synthetic-{split}-{n}"
            label = CLASSES[n % len(CLASSES)]
            drawn = Print(label=label, finger=(config.seed, split_number, n))
            yield Sample(name, drawn, name, split=split, label=label)


def with_label_noise(samples: Sequence[Sample], config: FingerprintConfig) -> list[Sample]:
    """A share of the prints, `loss.label_noise`, gets another class at random."""
    noisy = list(samples)
    rng = np.random.default_rng(config.seed)
    count = math.ceil(config.loss.label_noise * len(noisy))
    for n in rng.permutation(len(noisy))[:count]:
        others = [name for name in config.names if name != noisy[n].label]
        noisy[n] = replace(noisy[n], label=str(rng.choice(others)), second_label="")
    return noisy
