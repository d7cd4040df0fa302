"""A config and its data as an experiment, wherever the data comes from."""

from collections.abc import Sequence
from pathlib import Path

from bioml.api import runs
from bioml.api.configs import load_samples, make_config, require_plugin
from bioml.data.samples import Sample
from bioml.jobs.experiment import Experiment
from bioml.jobs.extractor import Cache
from bioml.modalities import job_for
from bioml.runtime.config import RunConfig
from bioml.runtime.errors import InputError

Data = Sequence[Sample] | str | Path | None

_IN_MEMORY = "samples in memory"


def experiment_on(config: RunConfig, data: Data = None) -> Experiment:
    """On samples, on what `--data` takes, or on the config's own data."""
    if isinstance(data, str | Path):
        tree = config.model_dump() | {"data": str(data)}
        config = make_config(tree, "data").with_plugin(config.plugged)
    elif data is not None:
        if not (len(data) and all(isinstance(sample, Sample) for sample in data)):
            raise InputError("give the data as a path, or as samples from bioml.make_samples")
        name = None if all(sample.synthetic for sample in data) else _IN_MEMORY
        return experiment_with(config.model_copy(update={"data": name}), data)
    require_plugin(config)
    return experiment_with(config, load_samples(config))


def experiment_with(
    config: RunConfig, samples: Sequence[Sample], cache: Cache | None = None
) -> Experiment:
    require_plugin(config)
    return job_for(config).experiment(config, samples, load_model=runs.load_model, cache=cache)
