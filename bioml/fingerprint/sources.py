"""Labelled prints: from a manifest, a folder of classes, NIST SD4's layout, or the generator."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bioml.data.protocols import Split, holdout_splits
from bioml.data.samples import Sample, find_images, read_manifest
from bioml.errors import InputError
from bioml.files import read_text
from bioml.fingerprint.config import FingerprintConfig
from bioml.fingerprint.patterns import CLASSES
from bioml.fingerprint.synthetic import Print

_NAMES = {
    "A": "a|arch|plainarch",
    "T": "t|tented|tentedarch",
    "L": "l|left|leftloop",
    "R": "r|right|rightloop",
    "W": "w|whorl",
}
_SD4_NAME = re.compile(r"[fs](\d{4})_\d\d")


def load_samples(config: FingerprintConfig) -> list[Sample]:
    """Labels come out as the letters of `CLASSES`."""
    if config.data is None:
        return list(_synthetic(config))
    data = Path(config.data)
    if not data.exists():
        raise InputError(f"{data} does not exist: give a manifest or a folder of images")
    samples = list(_read_folder(data)) if data.is_dir() else read_manifest(data, needs="label")
    if not samples:
        raise InputError(
            f"{data} holds no images: put each class in a subfolder, or give a manifest"
        )
    return [
        replace(
            s,
            label=_letter(s.label, s, data),
            second_label=s.second_label and _letter(s.second_label, s, data),
        )
        for s in samples
    ]


def make_splits(samples: Sequence[Sample], config: FingerprintConfig) -> list[Split]:
    folds, seed = config.protocol.folds, config.seed
    val = [sample for sample in samples if sample.split == "val"]
    pool = [sample for sample in samples if sample.split != "val"]
    if config.protocol.by == "image":
        count, places = folds or 10, np.random.default_rng(seed).permutation(len(pool))
        rule = f"{folds} folds of images" if folds else "a tenth of the images is tested"
        rule += ", at random: one finger's prints may lie on both sides"
    elif folds and all(re.fullmatch(r"\d{1,15}", sample.owner) for sample in pool):
        count, places = folds, np.array([int(sample.owner) for sample in pool])
        rule = f"{folds} folds by finger: its number modulo {folds}"
    else:
        return holdout_splits(samples, folds, seed)
    sides = (
        [
            [s for s, place in zip(pool, places, strict=True) if (place % count == fold) == tested]
            for tested in (False, True)
        ]
        for fold in range(folds or 1)
    )
    return [Split(train, [], test, val, rule) for train, test in sides if test]


def _synthetic(config: FingerprintConfig) -> Iterator[Sample]:
    for kind, (split, count) in enumerate(config.synthetic.model_dump().items()):
        for n in range(count):
            name, label = f"synthetic-{split}-{n}", CLASSES[n % len(CLASSES)]
            yield Sample(
                name,
                Print(label=label, finger=(config.seed, kind, n)),
                name,
                split=split,
                label=label,
            )


def _read_folder(folder: Path) -> Iterator[Sample]:
    for path in find_images(folder):
        name, numbered = path.relative_to(folder), _SD4_NAME.fullmatch(path.stem)
        if numbered and (notes := path.with_suffix(".txt")).is_file():
            first, second = _sd4_labels(notes)
        elif len(name.parts) > 1:
            first, second = name.parts[0], ""
        else:
            raise InputError(
                f"{path} has no class: put each class in a subfolder, or give a manifest"
            )
        subject = numbered[1] if numbered else name.as_posix()
        yield Sample(name.as_posix(), path, subject, label=first, second_label=second)


def _sd4_labels(notes: Path) -> tuple[str, str]:
    """From lines such as `Class: T` and `History: f0001_01.pct TL a0591.pct`."""
    text = read_text(notes)
    if not (first := re.search(r"Class:\s*(\w)", text)):
        raise InputError(f"{notes} has no 'Class:' line: restore it, or give a manifest")
    history = re.search(r"History:\s*\S+\s+([ALRTW /,]+)", text)
    others = [c for c in (history[1] if history else "") if c.isalpha() and c != first[1]]
    return first[1], "".join(others[:1])


def _letter(label: str, sample: Sample, data: Path) -> str:
    for letter, names in _NAMES.items():
        if re.fullmatch(names, re.sub(r"[\s_-]", "", label.lower())):
            return letter
    raise InputError(
        f"{data}: {sample.name} has the class '{label}': use A, T, L, R and W, "
        "or arch, tented arch, left loop, right loop and whorl"
    )
