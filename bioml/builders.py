"""TensorFlow Datasets builders: `bioml_palm` and so on, registered by importing this module."""

import hashlib
import io
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from bioml.api.configs import load_config, load_samples
from bioml.data.images import to_picture
from bioml.data.manifests import LABELS
from bioml.data.protocols import group_by
from bioml.data.raw import SELF_DESCRIBING, FileLayout
from bioml.data.samples import Sample, data_digest
from bioml.data.tables import read_points
from bioml.data.tfds import PREFIX, library
from bioml.data.volumes import open_volume
from bioml.modalities import MODALITIES, job_for
from bioml.runtime.config import RunConfig
from bioml.runtime.errors import AcquisitionError, InputError
from bioml.runtime.files import make_folder
from bioml.runtime.progress import log

tfds = library()


class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[name-defined, misc, call-arg]
    """The samples of a bioml config, `source`; or of `data`; or else the demo's synthetic ones.

    The builder's own config is named after the samples, so that no two sets share a folder.
    """

    VERSION = tfds.core.Version("1.0.0")
    MODALITY: ClassVar[str]

    def __init__(
        self, *, data: str | None = None, source: RunConfig | None = None, **options: Any
    ) -> None:
        source = source or load_config(f"{self.MODALITY}/demo", {"data": data and str(data)})
        self._source = source
        self._samples = load_samples(source)
        self._volumes = job_for(source).source.volumes
        self._colour = not self._volumes and any(map(_has_colour, self._samples))
        if any(sample.dev or sample.pairs for sample in self._samples):
            raise InputError("a TFDS set cannot hold Bob's groups or pairs: use the folder itself")
        names = "".join(sample.name for sample in self._samples).encode(errors="replace")
        digest = hashlib.sha256(data_digest(self._samples).encode() + names).hexdigest()[:8]
        name = f"{'data' if source.data else 'synthetic'}_{digest}"
        defaults = {"config": tfds.core.BuilderConfig(name=name), "file_format": "array_record"}
        super().__init__(**defaults | options)

    def _info(self) -> Any:
        shape = None, None, 3 if self._colour else 1
        picture = np.bytes_ if self._volumes else tfds.features.Image(shape=shape)
        features = {"volume" if self._volumes else "image": picture, "path": np.str_}
        features |= {key: np.str_ for key in LABELS if key != "split"}
        features |= {"mask": np.bytes_, "points": np.bytes_}
        return tfds.core.DatasetInfo(
            builder=self,
            description=f"{self.MODALITY} data from bioml: {self._source.data or 'synthetic'}",
            features=tfds.features.FeaturesDict(features | {"split": np.str_}),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        splits = group_by(self._samples, lambda sample: sample.split or "train")
        return {name: self._generate_examples(samples) for name, samples in splits.items()}

    def _generate_examples(self, samples: list[Sample]) -> Iterator[tuple[int, dict[str, Any]]]:
        for n, sample in enumerate(samples):
            try:
                arrays = self._volume(sample) if self._volumes else self._image(sample)
            except AcquisitionError as failure:
                log.warning(f"Left out: {sample.name}: {failure}")
                continue
            points = b"" if sample.points is None else _npy(read_points(sample.points))
            labels = {key: getattr(sample, key) for key in LABELS}
            yield n, arrays | labels | {"path": sample.name, "points": points}

    def _image(self, sample: Sample) -> dict[str, Any]:
        """A plain file keeps its bytes, so that a model knows it as one that it has seen."""
        pixels = sample.read_colour() if self._colour else to_picture(sample.read())
        image = _png(pixels)
        if isinstance(sample.source, Path) and _is_plain(sample.source, pixels):
            image = sample.source.read_bytes()
        mask = b"" if sample.mask is None else _png(sample.read_mask())
        return {"image": io.BytesIO(image), "mask": mask}

    def _volume(self, sample: Sample) -> dict[str, Any]:
        """Axes stay in the order that the file has."""
        if hasattr(sample.source, "bscans"):
            bscans, masks = zip(*sample.source.bscans(), strict=True)
            return {"volume": _npy(np.stack(bscans)), "mask": _npy(np.stack(masks))}
        layout = getattr(self._source, "file", SELF_DESCRIBING)
        volume = _npy(_whole(sample.source, layout))
        if sample.mask is None:
            return {"volume": volume, "mask": b""}
        return {"volume": volume, "mask": _npy(_whole(sample.mask, layout.for_mask(sample.mask)))}


BUILDERS = {
    name: types.new_class(
        f"Bioml{name.capitalize()}",
        (Builder,),
        exec_body=lambda own, name=name: own.update(MODALITY=name, __module__=__name__),  # type: ignore[misc]
    )
    for name in MODALITIES
}


def prepare(config: RunConfig) -> str:
    """Write the config's data as a TFDS set, and return its name for `--data`."""
    builder = BUILDERS[config.modality](source=config)
    make_folder(Path(builder.data_dir).parent)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return f"{PREFIX}{builder.name}/{builder.builder_config.name}"


def _whole(source: Any, layout: FileLayout) -> np.ndarray:
    with open_volume(source, layout=layout) as volume:
        return np.stack(list(volume.bscans))


def _is_plain(path: Path, pixels: np.ndarray) -> bool:
    """Whether TFDS would decode the file to these very pixels."""
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as file:
            return file.format != "MPO" and np.array_equal(np.asarray(file), pixels)
    except UnidentifiedImageError:
        return False


def _has_colour(sample: Sample) -> bool:
    try:
        return bool(np.ptp(sample.read_colour(), axis=2).any())
    except AcquisitionError:
        return False


def _png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
