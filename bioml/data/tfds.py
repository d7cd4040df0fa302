"""Prepared TensorFlow Datasets sets, read without TensorFlow."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from bioml.data.manifests import LABELS, check_groups, clean_labels
from bioml.data.samples import Encoded, Sample
from bioml.runtime.errors import InputError

PREFIX = "tfds:"
_SPLITS = {"validation": "val", "valid": "val", "all": ""}


class Record(Encoded):
    """One feature of one example."""

    folder: str
    split: str
    index: int
    feature: str

    def content(self) -> bytes:
        return bytes(_examples(self.folder, self.split)[self.index][self.feature])


def library() -> Any:
    try:
        import tensorflow_datasets
    except ImportError:
        raise InputError("TFDS is not installed: pip install 'bioml[tfds]'") from None
    return tensorflow_datasets


def read_tfds(data: str, needs: str) -> list[Sample]:
    """Features are named as a manifest's columns; without a `subject`, `label` stands for it."""
    tfds = library()
    builder = tfds.core.read_only_builder.builder_from_files
    try:
        prepared = builder(data.removeprefix(PREFIX))
    except (tfds.core.DatasetNotFoundError, ValueError):
        raise InputError(
            f"{data} is not prepared: prepare it, or set TFDS_DATA_DIR to the folder that has it"
        ) from None
    if prepared.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise InputError(f"{data} needs TensorFlow: prepare it with file_format='array_record'")
    samples = list(_samples(data, str(prepared.data_dir), prepared.info, needs))
    check_groups(data, samples)
    return samples


def _samples(data: str, folder: str, info: Any, needs: str) -> Iterator[Sample]:
    features = info.features
    kinds = {name: type(feature).__name__ for name, feature in features.items()}
    images = [name for name in kinds if kinds[name] == "Image" and name != "mask"]
    if not (main := next((n for n in ("image", "volume", *images) if n in kinds), None)):
        raise InputError(f"{data} has no image feature: give a set that has one")
    if needs != "path" and not {needs, "label"} & kinds.keys():
        raise InputError(f"{data} has no '{needs}' feature: give a set that has one")
    for split in info.splits:
        for index, example in enumerate(_examples(folder, split)):
            row = {key: _text(features[key], example[key]) for key in LABELS if key in kinds}
            # A set in one piece, which TFDS calls train as a rule, is the protocol's to split.
            row.setdefault("split", _SPLITS.get(split, split) if len(info.splits) > 1 else "")
            name = _text(None, example.get("path", f"{split}/{index:08}"))
            if needs == "subject":
                row.setdefault("subject", row.get("label", ""))
            labels = clean_labels(row, data)
            labels["subject"] = labels["subject"] or name
            files = {
                key: Record(folder=folder, split=split, index=index, feature=key)
                for key in (main, "mask", "points")
                if example.get(key)
            }
            truth = {"mask": files.get("mask"), "points": files.get("points")}
            yield Sample(name, files[main], **labels, **truth)  # type: ignore[arg-type]


def _text(feature: Any, value: Any) -> str:
    if hasattr(feature, "int2str"):
        return str(feature.int2str(int(value))) if value >= 0 else ""
    return value.decode() if isinstance(value, bytes) else str(value)


@cache
def _examples(folder: str, split: str) -> Any:
    """Images stay encoded, so that they are read just as files are."""
    tfds = library()
    builder = tfds.builder_from_directory(folder)
    images = [k for k, f in builder.info.features.items() if isinstance(f, tfds.features.Image)]
    decoders = dict.fromkeys(images, tfds.decode.SkipDecoding())
    return builder.as_data_source(split, decoders=decoders)
