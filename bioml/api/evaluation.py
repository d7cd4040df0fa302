"""The one evaluation, on which the API, `evaluate` and sweeps rest; and that of score files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bioml.api import migrations
from bioml.api.configs import ignored_among
from bioml.api.model_folder import model_digest
from bioml.evaluation.systems import model_beside
from bioml.jobs.experiment import Experiment, Results
from bioml.jobs.fitted import Fitted
from bioml.runtime.config import RunConfig, dotted
from bioml.runtime.errors import InputError
from bioml.runtime.files import write_json
from bioml.runtime.outputs import Output

_SUMMARY = "metrics.json", "report.html"


@dataclass(frozen=True)
class Evaluation:
    """What `Model.evaluate` found.

    Attributes:
        metrics: The contents of `metrics.json`. Rates are fractions.

    Example:
        >>> model.evaluate().metrics["rank1"]
        1.0
    """

    metrics: dict[str, Any]
    config: RunConfig = field(repr=False)
    results: Results = field(repr=False)
    file_names: Sequence[str] = field(repr=False)

    def write(self, folder: str | Path, *, for_print: bool = False) -> None:
        """Write the report, `metrics.json` and the scores, in place of an earlier evaluation.

        Args:
            folder: It may hold other files, but none of these names.
            for_print: Also write the plots and tables for a paper, in `print/`.

        Example:
            >>> model.evaluate().write(folder / "eval")
            >>> (folder / "eval/report.html").exists()
            True
        """
        output = claimed_output(Path(folder), self.config, self.file_names)
        with output.locked():
            self.publish(output, for_print=for_print)

    def publish(self, output: Output, *, for_print: bool = False) -> None:
        with output.replacing(_inputs(self.config)) as scratch:
            self.results.write(scratch, self.metrics, self.config, for_print=for_print)
            write_json(scratch / "metrics.json", self.metrics)


def claimed_output(folder: Path, config: RunConfig, file_names: Sequence[str]) -> Output:
    output = Output(folder, "evaluate", migrations.files_of_evaluation)
    output.claim([*_SUMMARY, *file_names], _inputs(config))
    return output


def evaluate(experiment: Experiment, model: Fitted, workdir: Path | None = None) -> Evaluation:
    """`workdir` keeps the checkpoints of any fresh fits."""
    config = experiment.config
    digest = model_digest(config, model)
    _require_own_scores(config, digest)
    results = experiment.evaluate(model, workdir)
    metrics = results.metrics(config) | {
        "synthetic": experiment.synthetic,
        "training": _training(config, model),
        "model_sha256": digest,
    }
    return Evaluation(metrics, config, results, experiment.file_names())


def threshold_scores(config: RunConfig) -> Path | None:
    name = dotted(config.model_dump()).get("threshold.scores")
    return Path(name) if name else None


def _inputs(config: RunConfig) -> list[str | Path | None]:
    return [config.data, threshold_scores(config)]


def _require_own_scores(config: RunConfig, digest: str) -> None:
    scores = threshold_scores(config)
    if scores and model_beside(scores) not in (None, digest):
        raise InputError(
            f"threshold.scores, {scores}, is another model's: evaluate this one on that data"
        )


def _training(config: RunConfig, model: Fitted) -> dict[str, Any] | None:
    """What the model, or just its thresholds, learned from; and the keys of its training."""
    if model.data is None:
        return None
    keys = config.model_dump(mode="json", include={"embedding", *config.TRAINING_KEYS})
    ignored = ignored_among(config, keys)
    settings: dict[str, list[str]] = {}
    for key, value in dotted(keys).items():
        if key not in ignored and value is not None:
            section, _, name = key.partition(".")
            settings.setdefault(section, []).append(f"{name} {value}".strip())
    samples = model.trained_on or (model.calibration.images if model.calibration else ())
    return {
        "data": model.data,
        "samples": len(samples),
        "settings": {section: ", ".join(values) for section, values in settings.items()},
    }
