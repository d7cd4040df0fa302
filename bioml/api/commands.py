"""Train and evaluate, from files to files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bioml.api import runs
from bioml.api.model import experiment_on, load
from bioml.modalities import BUILTIN
from bioml.runtime.config import RunConfig
from bioml.runtime.devices import locked_for_hosts, on_first_host
from bioml.runtime.errors import InputError
from bioml.runtime.progress import log, log_some


def train(config: RunConfig, workdir: str | Path) -> None:
    """Fit a config's recipe on its data, and store the run. Of several hosts, the first writes."""
    if str(workdir).startswith(BUILTIN):
        raise InputError(
            f"{workdir} is read-only: give a folder, and init_from={workdir} to go on from it"
        )
    workdir, experiment = Path(workdir), experiment_on(config)
    digest = experiment.data_sha256
    with locked_for_hosts(workdir):
        if on_first_host(lambda: runs.needs_training(workdir, config, digest)):
            log_some(experiment.check())
            on_first_host(lambda: runs.begin_run(workdir, config, digest))
            fitted = experiment.calibrate(experiment.train(workdir))
        else:
            stored = runs.load_run(workdir)[1]
            if (fitted := experiment.calibrate(stored)) is stored:
                log.info(f"{workdir} is already trained with this config and data.")
                return
        on_first_host(lambda: runs.finish_run(workdir, config, fitted))
    log_some(fitted.remarks)
    seen = set(fitted.trained_on) & {sample.digest for sample in experiment.samples}
    learned = f"The model has learned from {len(seen)} samples."
    log.info(
        f"Saved {workdir}. {learned if fitted.states else 'This recipe has no weights to learn.'}"
    )


def evaluate(
    workdir: str | Path, overrides: Mapping[str, Any] | None = None, out: str | Path | None = None
) -> dict[str, Any]:
    """Test a run on its data, or on `overrides["data"]`. Write and return the metrics."""
    model, run = load(workdir).adjusted(overrides), runs.locate(workdir)
    builtin = str(workdir).startswith(BUILTIN)
    if builtin and not out:
        raise InputError(f"{workdir} is read-only: give --out")
    own_data = "data" not in (overrides or {}) and not builtin
    if own_data and not (run / "config.yaml").is_file():
        raise InputError(f"{workdir} is a model without its run, so it has no data: give --data")
    config, folder = model.config, Path(out) if out else run / "eval"
    if scores := config.model_dump().get("threshold", {}).get("scores"):
        _check_threshold_scores(Path(scores), model.digest, folder)
    runs.require_no_predictions(folder)
    experiment = experiment_on(config)
    changed = own_data and config.data and runs.stored_data_digest(run) != experiment.data_sha256
    with locked_for_hosts(folder):
        evaluation = model.assess(experiment, run)
        metrics = evaluation.metrics
        if changed:
            metrics["remarks"].insert(0, f"{config.data} has changed since the run was trained.")
        on_first_host(lambda: evaluation.write_unlocked(folder))
    log_some(metrics["remarks"])
    log_some([f"{failure['path']}: {failure['reason']}" for failure in metrics["failures"]])
    log.info(f"Wrote {folder / 'report.html'}")
    return metrics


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
