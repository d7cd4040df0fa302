"""The two ways to a `Model`: fit one, or load one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bioml.api import model_folder, plugins, runs
from bioml.api.configs import ignored_among, make_config, plugged, refuse_useless
from bioml.api.experiments import Data, experiment_on
from bioml.api.model import Model
from bioml.jobs.plugin import as_plugin
from bioml.modalities import job_for
from bioml.runtime.config import RunConfig, with_values
from bioml.runtime.errors import InputError
from bioml.runtime.progress import log_some


def fit(
    config: RunConfig,
    data: Data = None,
    *,
    plugin: Any = None,
    training: Mapping[str, Any] | None = None,
) -> Model:
    """Fit a config's recipe. Nothing is written: for checkpoints, use `bioml train`.

    Args:
        config: From `load_config`.
        data: Samples, or whatever `--data` takes. By default, the config's.
        plugin: A function or a Flax module in place of the recipe's features, or a `Plugin`.
        training: Keys of that section, for the plug-in's network.

    Example:
        >>> samples = bioml.make_samples(images, subject=subjects)
        >>> bioml.fit(bioml.load_config("palm/best"), samples).evaluate().metrics["rank1"]
        1.0
    """
    if not isinstance(config, RunConfig):
        raise InputError(f"fit takes a config, not {config!r}: use bioml.load_config")
    config = plugged(config, as_plugin(plugin))
    if training:
        if not config.plugged:
            raise InputError(
                "training= is for a plugin: set the config's own training keys instead"
            )
        keys = {"training": dict(training)}
        tree = with_values(config.model_dump(), keys)
        config = make_config(tree, "training=").with_plugin(config.plugged)
        refuse_useless(ignored_among(config, keys), "training=")
    experiment = experiment_on(config, data)
    log_some(experiment.check())
    fitted = experiment.calibrate(plugins.signed(config, experiment.train(None)))
    log_some(fitted.remarks)
    in_memory = None if data is None or isinstance(data, str | Path) else data
    return Model(experiment.config, fitted, None, in_memory)


def load(workdir: str | Path, *, plugin: Any = None) -> Model:
    """Open a stored model. That runs no code.

    Args:
        workdir: A run, a model folder, or a shipped model such as "builtin:palm".
        plugin: The one that it was fitted with, if any.

    Example:
        >>> bioml.load("builtin:fingerprint").config.names
        ('A', 'T', 'L', 'R', 'W')
    """
    folder = runs.locate(workdir)
    config, fitted = runs.load_run(folder)
    config = plugins.reattached(config, fitted, as_plugin(plugin), str(workdir))
    job = job_for(config)
    weightless = {job.plugin_state} if config.plugged else set()  # A module may have no weights.
    if (fitted.states.keys() ^ job.states_of(config)) - weightless:
        raise model_folder.damaged(folder)
    return Model(config, fitted, folder)
