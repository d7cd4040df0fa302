"""A config and its data as an experiment, wherever the data comes from."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bioml.api import runs
from bioml.api.configs import load_samples, make_config, require_plugin
from bioml.data.copies import traced_to_sources
from bioml.data.samples import Sample
from bioml.jobs.experiment import Experiment
from bioml.jobs.extractor import Cache
from bioml.jobs.fitted import Fitted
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


def traced(
    samples: Sequence[Sample], config: RunConfig, model: Fitted, given: Sequence[Sample] | None
) -> Sequence[Sample]:
    """So that a training image is known as one after it was compressed anew or rescaled.

    `given` are the samples of a fit in memory.
    """
    known = _training_images(config, model, given)
    captures = {sample.capture for sample in known}
    new = [sample for sample in samples if sample.capture not in captures]
    if not (known and new):
        return samples
    found = zip(new, traced_to_sources(new, known), strict=True)
    copies = {sample: copy for sample, copy in found if copy.capture in captures}
    return [copies.get(sample, sample) for sample in samples]


def _training_images(
    config: RunConfig, model: Fitted, given: Sequence[Sample] | None
) -> list[Sample]:
    """The real images that a model has learned from, as far as they are still to be found."""
    if not model.trained_on or job_for(config).source.volumes:
        return []
    if given is None and model.data and Path(model.data).exists():
        with suppress(InputError, OSError):
            given = load_samples(config.model_copy(update={"data": model.data}))
    trained_on = set(model.trained_on)
    return [s for s in given or () if not s.synthetic and s.capture in trained_on]
