"""Train and evaluate, from files to files."""

import json
import re
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import jax

from bioml import runs
from bioml.config import RunConfig, first_difference, with_values
from bioml.data.samples import data_digest
from bioml.errors import InputError
from bioml.files import locked, staged, write_json
from bioml.job import Experiment, Fitted
from bioml.modalities import BUILTIN, make_config, modality
from bioml.progress import say, say_some
from bioml.training.devices import wait_for_hosts


def train(config: RunConfig, workdir: str | Path) -> None:
    """Fit a config's recipe on its data, and store the run. Of several hosts, the first writes."""
    if str(workdir).startswith(BUILTIN):
        raise InputError(
            f"{workdir} is read-only: give a folder, and init_from={workdir} to go on from it"
        )
    workdir, experiment = Path(workdir), _experiment(config)
    digest, writes = data_digest(experiment.samples), jax.process_index() == 0
    with locked(workdir) if writes else nullcontext():
        if not runs.needs_training(workdir, config, digest):
            say(f"{workdir} is already trained with this config and data.")
            return
        wait_for_hosts("checked")
        if writes:
            runs.begin_run(workdir, config, digest)
        fitted = experiment.train(workdir)
        if writes:
            runs.finish_run(workdir, config, fitted)
    say_some(fitted.remarks)
    seen = set(fitted.trained_on) & {sample.digest for sample in experiment.samples}
    learned = f"The model has learned from {len(seen)} samples."
    say(f"Saved {workdir}. {learned if fitted.states else 'This recipe has nothing to learn.'}")


def evaluate(
    workdir: str | Path, overrides: Mapping[str, Any] | None = None, out: str | Path | None = None
) -> dict[str, Any]:
    """Test a run on its data, or on `overrides["data"]`. Write and return the metrics."""
    overrides, builtin, run = (
        overrides or {},
        str(workdir).startswith(BUILTIN),
        runs.locate(workdir),
    )
    config, fitted = open_run(run, overrides)
    if builtin and not out:
        raise InputError(f"{workdir} is read-only: give --out")
    own_data = "data" not in overrides and not builtin
    if own_data and not (run / "config.yaml").is_file():
        raise InputError(f"{workdir} is a model without its run, so it has no data: give --data")
    out, model = Path(out) if out else run / "eval", runs.model_digest(config, fitted)
    if scores := config.model_dump().get("threshold", {}).get("scores"):
        _check_threshold_scores(Path(scores), model, out)
    if (out / "inputs.csv").exists() and (out / "predictions.csv").exists():
        raise InputError(
            f"evaluate would overwrite predict's {out / 'predictions.csv'}: give another --out"
        )
    experiment = _experiment(config)
    changed = (
        own_data and config.data and runs.stored_data_digest(run) != data_digest(experiment.samples)
    )
    with locked(out):
        results = experiment.evaluate(fitted, run)
        metrics = results.metrics(config)
        metrics["model_sha256"] = model
        if changed:
            metrics["remarks"].insert(0, f"{config.data} has changed since the run was trained.")
        with staged(out) as scratch:
            results.write(scratch, metrics, config)
            write_json(scratch / "metrics.json", metrics)
            written = {path.name for path in scratch.iterdir()}
        for path in out.iterdir():
            if re.fullmatch(r"scores-split\d+\.csv", path.name) and path.name not in written:
                path.unlink()  # left by an evaluation with more splits
    say_some(metrics["remarks"])
    say_some([f"{failure['path']}: {failure['reason']}" for failure in metrics["failures"]])
    say(f"Wrote {out / 'report.html'}")
    return metrics


def open_run(run: Path, overrides: Mapping[str, Any]) -> tuple[RunConfig, Fitted]:
    """A run's model, and its config with the overrides that a trained model allows."""
    trained, fitted = runs.load_run(run)
    config = make_config(with_values(trained.model_dump(), overrides), "override")
    free = set(config.EVALUATION_KEYS | config.ADJUSTABLE_KEYS)
    before, after = trained.model_dump(exclude=free), config.model_dump(exclude=free)
    if changed := first_difference(before, after):
        raise InputError(f"{changed} is part of the model: train a new run to change it")
    return config, fitted


def _experiment(config: RunConfig) -> Experiment:
    kind = modality(config.modality)
    return kind.experiment(config, kind.load_samples(config), None, runs.load_model)


def _check_threshold_scores(scores: Path, model: str, out: Path) -> None:
    if scores.parent.resolve() == out.resolve():
        raise InputError(
            f"this evaluation would overwrite threshold.scores, {scores}: give another --out"
        )
    beside = scores.with_name("metrics.json")
    if (
        beside.is_file()
        and b'"model_sha256"' in (text := beside.read_bytes())
        and json.dumps(model).encode() not in text
    ):
        raise InputError(
            f"threshold.scores, {scores}, is another model's: evaluate this one on that data"
        )
