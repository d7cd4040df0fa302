"""A fitted recipe as one object: the Python API's centre."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bioml.api import runs
from bioml.data.arrays import as_samples
from bioml.data.samples import Sample
from bioml.jobs import pipeline
from bioml.jobs.job import Experiment, Fitted, Results, Table
from bioml.jobs.match.plugins import behaviour
from bioml.modalities import make_config, modality
from bioml.runtime.config import Plugin, RunConfig, first_difference, validate, with_values
from bioml.runtime.errors import AcquisitionError, InputError
from bioml.runtime.files import locked, staged, write_json
from bioml.training.settings import Training

Data = Sequence[Sample] | str | Path | None

_ARRAYS = "samples in memory"


class Prediction(NamedTuple):
    """By name, what `bioml predict` writes. Tables are record arrays."""

    pictures: dict[str, np.ndarray]
    tables: dict[str, np.ndarray]
    volumes: dict[str, np.ndarray]
    label: str | None
    probabilities: dict[str, float]


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    config: RunConfig = field(repr=False)
    results: Results = field(repr=False)

    def write(self, folder: str | Path) -> None:
        """The report, `metrics.json` and the job's own files, in place of earlier ones."""
        with locked(Path(folder)):
            self.write_unlocked(Path(folder))

    def write_unlocked(self, folder: Path) -> None:
        runs.require_no_predictions(folder)
        with staged(folder) as scratch:
            self.results.write(scratch, self.metrics, self.config)
            write_json(scratch / "metrics.json", self.metrics)
            written = {path.name for path in scratch.iterdir()}
        for path in folder.iterdir():
            if re.fullmatch(r"scores-(split\d+|dev)\.csv", path.name) and path.name not in written:
                path.unlink()  # left by an evaluation under another protocol


@dataclass(frozen=True)
class Model:
    """`folder` is where it was loaded from, and `samples` what it was fitted on in memory."""

    config: RunConfig
    fitted: Fitted = field(repr=False)
    folder: Path | None = None
    samples: Sequence[Sample] | None = field(default=None, repr=False)

    @cached_property
    def digest(self) -> str:
        """The same for models whose templates and scores can be compared."""
        return runs.model_digest(self.config, self.fitted)

    @cached_property
    def recipe(self) -> pipeline.Recipe:
        if not (recipe := modality(self.config.modality).recipe(self.config)):
            raise InputError(
                f"this {self.config.modality} model makes no templates: "
                "use one that matches palms, veins or ears"
            )
        return recipe

    def adjusted(self, overrides: Mapping[str, Any] | None) -> "Model":
        """With other values for the keys that are not part of the model."""
        if not overrides:
            return self
        tree = with_values(self.config.model_dump(), overrides)
        config = make_config(tree, "override").with_plugin(self.config)
        free = set(config.EVALUATION_KEYS | config.ADJUSTABLE_KEYS)
        before, after = self.config.model_dump(exclude=free), config.model_dump(exclude=free)
        if changed := first_difference(before, after):
            raise InputError(f"{changed} is part of the model: train a new run to change it")
        return replace(self, config=config)

    def evaluate(self, data: Data = None, overrides: Mapping[str, Any] | None = None) -> Evaluation:
        """Test it on its own data, or on other."""
        alone = self.folder if self.folder and (self.folder / "model.json").exists() else None
        if data is None and alone and "data" not in (overrides or {}):
            raise InputError(f"{alone} is a model without its run, so it has no data: give some")
        own = self.samples if data is None and "data" not in (overrides or {}) else data
        return self.assess(experiment_on(self.adjusted(overrides).config, own), alone)

    def assess(self, experiment: Experiment, workdir: Path | None) -> Evaluation:
        results = experiment.evaluate(self.fitted, workdir)
        metrics = results.metrics(experiment.config) | {"model_sha256": self.digest}
        return Evaluation(metrics, experiment.config, results)

    def predict(self, image: Any) -> Prediction:
        """For one image or volume. It raises `AcquisitionError` if that cannot be used."""
        found, (sample,) = Prediction({}, {}, {}, None, {}), as_samples([image])
        for name, value in modality(self.config.modality).predict(self.config, self.fitted, sample):
            if isinstance(value, np.ndarray):
                found.pictures[name] = value
            elif isinstance(value, Table):
                found.tables[name] = np.array(value.rows, [(c, float) for c in value.columns])
            elif isinstance(value, dict):
                shares = {key: p for key, p in value.items() if isinstance(p, float)}
                found = found._replace(label=value["predicted"], probabilities=shares)
            else:
                found.volumes[name] = np.stack(list(value))
        return found

    def templates(self, images: Iterable[Any]) -> np.ndarray:
        """One for each image, stacked. It raises `AcquisitionError` if one cannot be used."""
        samples, templates = as_samples(images), []
        for sample, outcome in zip(samples, self._extractor.outcomes(samples), strict=True):
            if isinstance(outcome, AcquisitionError):
                raise AcquisitionError(f"{sample.name}: {outcome}")
            templates.append(outcome)
        return np.stack(templates)

    def compare(self, probes: Any, references: Any) -> np.ndarray:
        """The scores of two stacks of templates, as (probes, references). Higher is more alike."""
        probes, references = np.asarray(probes), np.asarray(references)
        wrong = f"cannot compare {probes.shape} with {references.shape}: give stacks of templates"
        if probes.ndim < 2 or probes.shape[1:] != references.shape[1:] or not references.size:
            raise InputError(wrong)
        try:
            return pipeline.compare(self.recipe.comparison, list(probes), list(references))
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(wrong) from error

    def threshold(self, rate: float, templates: int = 1, *, seen: bool = False) -> float:
        """The score that an impostor reaches against any of that many templates at that rate.

        They are `seen` if the model has learned from their images.
        """
        if templates < 1:
            raise InputError(f"there cannot be {templates} templates: give 1 or more")
        if not 0 < rate <= 0.02:
            raise InputError(f"the rate cannot be {rate}: give a share above 0 and up to 0.02")
        if not self.fitted.calibration:
            raise InputError(
                "this model has no impostor scores: run its train command again, "
                "with four or more people, or give a threshold"
            )
        return self.fitted.calibration.threshold(rate, templates, seen=seen)

    def save(self, folder: str | Path) -> None:
        """As a model folder, which `load` and every command's `--workdir` take."""
        folder = Path(folder)
        if taken := [n for n in ("model.json", "model", "config.yaml") if (folder / n).exists()]:
            raise InputError(f"saving would overwrite {folder / taken[0]}: use another folder")
        runs.write_model(folder, self.config, self.fitted)

    @cached_property
    def _extractor(self) -> pipeline.Extractor:
        return pipeline.Extractor(self.recipe, self.fitted)


def fit(
    config: RunConfig,
    data: Data = None,
    *,
    plugin: Any = None,
    training: Mapping[str, Any] | None = None,
) -> Model:
    """Fit a config on samples, on what `--data` takes, or on its own data. Nothing is written.

    `plugin` is a function or a Flax module that takes the place of the recipe's own features or
    network. `training` holds the keys of that section, for a module.
    """
    if not isinstance(config, RunConfig):
        raise InputError(f"fit takes a config, not {config!r}: use bioml.load_config")
    if plugin is not None:
        label = _label(plugin, config)
        tree = with_values(config.model_dump(), {"plugin": label, **config.PLUGIN_KEYS})
        section = tree.get("training", {"steps": 500, "batch": 32}) | dict(training or {})
        own = {"training": section} if "training" in tree else {}
        plugged = Plugin(plugin, validate(Training, section, "training"))
        config = make_config(tree | own, "plugin").with_plugin(plugged)
    elif training:
        raise InputError("training= is for a plugin: set the config's own training keys instead")
    experiment = experiment_on(config, data)
    in_memory = None if data is None or isinstance(data, str | Path) else data
    return Model(experiment.config, experiment.calibrate(experiment.train(None)), None, in_memory)


def load(workdir: str | Path, *, plugin: Any = None) -> Model:
    """A run, a model folder, or a shipped model such as `builtin:oct`."""
    folder = runs.locate(workdir)
    config, fitted = runs.load_run(folder, None if plugin is None else Plugin(plugin, Training()))
    if plugin is not None and _label(plugin, config) != config.plugin:
        raise InputError(
            f"{folder} was fitted with another plugin, or before this one was edited: fit it anew"
        )
    return Model(config, fitted, folder)


def _label(plugin: Any, config: RunConfig) -> str:
    import flax.linen as nn

    if isinstance(plugin, type) or not callable(plugin):
        raise InputError(f"plugin cannot be {plugin!r}: give a function, or a module such as Net()")
    name = getattr(plugin, "__name__", type(plugin).__name__)
    recipe = modality(config.modality).recipe(config.model_copy(update={"plugin": None}))
    if isinstance(plugin, nn.Module) or not recipe:
        return str(name)
    return f"{name} {behaviour(plugin, recipe.acquisition)}"


def experiment_on(config: RunConfig, data: Data = None) -> Experiment:
    kind = modality(config.modality)
    if isinstance(data, str | Path):
        config = make_config(config.model_dump() | {"data": str(data)}, "data").with_plugin(config)
    elif data is not None:
        if not (len(data) and all(isinstance(sample, Sample) for sample in data)):
            raise InputError("give the data as a path, or as samples from bioml.make_samples")
        return kind.experiment(config.model_copy(update={"data": _ARRAYS}), data, runs.load_model)
    return kind.experiment(config, kind.load_samples(config), runs.load_model)
