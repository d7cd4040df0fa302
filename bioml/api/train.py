"""Training a run: with checkpoints, and resuming."""

from pathlib import Path

from bioml.api import plugins, runs
from bioml.api.configs import BUILTIN
from bioml.api.experiments import experiment_on
from bioml.api.migrations import RUN_FILES, RUN_WORKING_FILES
from bioml.runtime.config import RunConfig
from bioml.runtime.devices import locked_for_hosts, on_first_host
from bioml.runtime.errors import InputError
from bioml.runtime.progress import log, log_some


def train(config: RunConfig, workdir: str | Path) -> None:
    """Fit a config's recipe on its data, and store the run. Of several hosts, the first writes."""
    if str(workdir).startswith(BUILTIN):
        raise InputError(
            f"{workdir} is read-only: give a folder, and init_from={workdir} to start from it"
        )
    workdir = Path(workdir)
    output = runs.output_of(workdir)
    if (workdir / "model.json").exists():
        raise InputError(f"{workdir} holds a model without its run: use another --workdir")
    if not output.names():
        on_first_host(lambda: output.claim([*RUN_FILES, *RUN_WORKING_FILES]))
    experiment = experiment_on(config)
    with locked_for_hosts(output):
        if on_first_host(lambda: runs.needs_training(output, experiment)):
            log_some(experiment.check())
            on_first_host(lambda: runs.begin_run(output, experiment))
            fitted = experiment.calibrate(plugins.signed(config, experiment.train(workdir)))
        else:
            stored_config, stored = runs.load_run(workdir)
            config = plugins.reattached(stored_config, stored, config.plugged, str(workdir))
            fitted = experiment.calibrate(stored)
            if fitted is stored:
                log.info(f"{workdir} is already trained with this config and data.")
                return
        on_first_host(lambda: runs.finish_run(output, config, fitted))
    log_some(fitted.remarks)
    learned = "This recipe has no weights to learn."
    if fitted.trained_on:
        learned = f"The model has learned from {len(fitted.trained_on)} samples."
    log.info(f"Saved {workdir}. {learned}")
