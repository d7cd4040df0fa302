"""Train, evaluate and predict for ears."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from bioml.config import Settings
from bioml.cpu import threads
from bioml.data.acquisition import Acquisition, Pictures, save_pictures
from bioml.data.boxes import draw_boxes
from bioml.data.protocols import Split
from bioml.data.samples import Drawn, Sample, find_images, load_samples, read_manifest
from bioml.ear import networks
from bioml.ear.config import EarConfig
from bioml.ear.finding import DetectionExperiment, find_ears, write_boxes
from bioml.ear.synthetic import synthesize
from bioml.ear.views import cut_out, shrunk, whole
from bioml.errors import AcquisitionError, InputError
from bioml.evaluation.locating import LocatingResults
from bioml.evaluation.matching import MatchResults
from bioml.job import Cache, Experiment, Fitted, Modality, State, require_run
from bioml.matching import MatchExperiment
from bioml.models.ear_cnn import WINDOW
from bioml.pipeline import ACQUISITION, Comparison, Recipe, Stage
from bioml.progress import say
from bioml.stages import draw_vector

_SMALLEST = 8
_KEPT_SIDE = 256  # of a training crop in memory


class Framing(Settings):
    size: tuple[int, int]
    grey: bool
    least_score: float


class Turned(Drawn):
    """A file, turned about its centre."""

    path: Path
    degrees: float

    def render(self) -> np.ndarray:
        return _turned(Sample("", self.path).read_colour(), self.degrees)


def _framing(config: EarConfig) -> Framing:
    large = config.method == "embedding"
    size = config.embedding.size if large else (WINDOW, WINDOW)
    return Framing(size=size, grey=not large, least_score=config.least_score)


def make_recipe(config: EarConfig) -> Recipe:
    template = networks.embed if config.method == "embedding" else networks.class_shares
    return Recipe(
        Acquisition(_framing(config), _extract, _draw, show=np.asarray, uses_jax=True, colour=True),
        (
            Stage(
                "template",
                Settings(),
                template,
                draw_vector,
            ),
        ),
        Comparison(Settings(), _products, (128, 512)),
    )


@dataclass(frozen=True)
class EarExperiment(MatchExperiment):
    config: EarConfig
    load_model: Callable[[str], Fitted]

    def train(self, workdir: Path) -> Fitted:
        return self._learn(self.splits[0], workdir)

    def evaluate(self, model: Fitted, workdir: Path) -> MatchResults | LocatingResults:
        if any(map(model.has_seen, self.splits)):
            require_run(workdir)
        return super().evaluate(model, workdir)

    def _fit(self, split: Split, cache: Cache | None) -> Fitted:
        with tempfile.TemporaryDirectory() as scratch:
            return self._learn(split, Path(scratch))

    def _as_tested(self, split: Split) -> Split:
        """Probes are turned by `probe_rotation`, one way and the other in turn."""
        if not self.config.probe_rotation:
            return split
        probes = []
        for n, sample in enumerate(split.probe):
            degrees, source = self.config.probe_rotation * (-1) ** n, sample.source
            turned = (
                Turned(path=source, degrees=degrees)
                if isinstance(source, Path)
                else _turned(sample.read_colour(), degrees)
            )
            probes.append(replace(sample, source=turned))
        return replace(split, probe=probes)

    def _learn(self, split: Split, workdir: Path) -> Fitted:
        states = {}
        if self.config.detector:
            if "detector" not in (finder := self.load_model(self.config.detector)).states:
                raise InputError(
                    f"detector: {self.config.detector} is no detector's run: train ear/detector"
                )
            states[ACQUISITION] = finder.states["detector"]

        def read(sample: Sample) -> Image.Image | str:
            try:
                pixels = sample.read_colour()
                return _ear(
                    self.config.least_score, pixels, _search(pixels, states.get(ACQUISITION))
                )
            except AcquisitionError as failure:
                return str(failure)

        with threads() as pool:
            outcomes = dict(zip(split.training, pool.map(read, split.training), strict=True))
        crops = {s: crop for s, crop in outcomes.items() if not isinstance(crop, str)}
        remarks = [
            f"Left out of training: {s.name}: {why}"
            for s, why in outcomes.items()
            if s not in crops
        ]
        subjects, labels = np.unique([sample.subject for sample in crops], return_inverse=True)
        if len(subjects) < 2:
            raise InputError(
                f"{self.source}: training needs usable train or enroll images "
                f"of two or more subjects. {''.join(remarks[:1])}"
            )
        train = (
            networks.train_embedding if self.config.method == "embedding" else networks.train_small
        )
        states["template"] = train(self.config, list(crops.values()), labels, workdir)
        return Fitted(states, tuple(sample.digest for sample in split.training), tuple(remarks))


def _search(pixels: np.ndarray, detector: State | None) -> np.ndarray:
    """Scored boxes, the best first. Without a detector, the whole image is surely an ear."""
    if detector is None:
        return np.array([[0, 0, pixels.shape[1], len(pixels), 1.0]])
    return find_ears(detector, pixels)


def _ear(least_score: float, pixels: np.ndarray, found: np.ndarray) -> Image.Image:
    if not len(found) or found[0, 4] < least_score:
        raise AcquisitionError("no ear was found: lower least_score if there is one")
    x, y, width, height = np.round(found[0, :4]).astype(int)
    pixels = pixels[y : y + height, x : x + width]
    if min(pixels.shape[:2]) < _SMALLEST:
        raise AcquisitionError(f"the ear is under {_SMALLEST} pixels a side: too small to identify")
    crop = shrunk(pixels, _KEPT_SIDE)
    if np.ptp(np.asarray(crop), axis=(0, 1)).max() < 4:
        raise AcquisitionError("the image is blank")
    return crop


def _input(settings: Framing, pixels: np.ndarray, found: np.ndarray) -> np.ndarray:
    crop = _ear(settings.least_score, pixels, found)
    if settings.grey:
        return np.asarray(crop.convert("L").resize(settings.size[::-1], Image.Resampling.BILINEAR))
    return np.asarray(crop.resize(settings.size[::-1], Image.Resampling.BICUBIC))


def _extract(settings: Framing, pixels: np.ndarray, detector: State | None = None) -> np.ndarray:
    return _input(settings, pixels, _search(pixels, detector))


def _draw(settings: Framing, pixels: np.ndarray, detector: State | None = None) -> Pictures:
    found = _search(pixels, detector)[:1]
    return {"overlay": draw_boxes(pixels, found, side=640), "crop": _input(settings, pixels, found)}


def _turned(pixels: np.ndarray, degrees: float) -> np.ndarray:
    photo = shrunk(pixels, 1024)
    return cut_out(photo, whole(photo), photo.size[::-1], degrees)


def _products(_: Settings, probes: Array, references: Array) -> Array:
    return jnp.matmul(probes, references.T, precision="highest")


def _samples(config: EarConfig) -> list[Sample]:
    if config.data is None:
        return synthesize(
            config.synthetic, config.seed, photos=config.detects or bool(config.detector)
        )
    data = Path(config.data)
    return (
        read_manifest(data, needs="path")
        if config.detects and data.is_file()
        else load_samples(data)
    )


def _experiment(
    config: EarConfig,
    samples: Sequence[Sample],
    cache: Cache | None,
    load_model: Callable[[str], Fitted],
) -> Experiment:
    if config.detects:
        return DetectionExperiment(config, samples, cache)
    return EarExperiment(config, samples, cache, make_recipe(config), load_model)


def _predict(config: EarConfig, model: Fitted, path: Path, folder: Path) -> None:
    pixels, pictures = Sample(path.name, path).read_colour(), {}
    detector = model.states.get("detector", model.states.get(ACQUISITION))
    found = _search(pixels, detector)
    if not config.detects:
        pictures["crop"] = _input(_framing(config), pixels, found)
    found = found[found[:, 4] >= config.least_score]
    if not len(found):
        say(f"{path.name}: no ear was found")
    if detector is not None:
        write_boxes(folder / "boxes.csv", found)
    save_pictures(folder, pictures | {"overlay": draw_boxes(pixels, found)})


def _learned(config: EarConfig) -> set[str]:
    return {"detector"} if config.detects else {"template", *[ACQUISITION] * bool(config.detector)}


EAR = Modality(
    config=EarConfig,
    load_samples=_samples,
    experiment=_experiment,
    learned_stages=_learned,
    find_inputs=lambda path: find_images(path) if path.is_dir() else [path],
    predict=_predict,
    headline=("rank1", "eer", "ap", "precision", "recall", "window_accuracy", "fta"),
)
