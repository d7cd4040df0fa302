"""Tying a model to the plug-in that it was fitted with."""

from dataclasses import replace

import numpy as np

from bioml.api.configs import require_plugin
from bioml.jobs import behaviour
from bioml.jobs.fitted import Fitted
from bioml.jobs.match.comparisons import compare
from bioml.jobs.plugin import Plugin
from bioml.modalities import job_for
from bioml.runtime.config import RunConfig
from bioml.runtime.errors import InputError


def signed(config: RunConfig, fitted: Fitted) -> Fitted:
    """With what its plug-in makes of test images, if it has one."""
    return (
        replace(fitted, plugin_signature=_signature(config, fitted)) if config.plugged else fitted
    )


def reattached(config: RunConfig, fitted: Fitted, plugin: Plugin | None, where: str) -> RunConfig:
    """A stored config with its plug-in, which must behave as it did."""
    if not plugin:
        require_plugin(config)
        return config
    job = job_for(config)
    if not (config.plugin and job.plugin_shape):
        raise InputError(f"{where} was fitted without a plugin: give none")
    edited = InputError(
        f"{where} was fitted with another plugin, or before this one was edited: "
        "give the same, or fit it anew"
    )
    if config.plugin.partition(" ")[0] != plugin.name:
        raise edited
    config = config.with_plugin(plugin)
    try:
        signature = _signature(config, fitted)
    except InputError as error:  # Its weights no longer fit, for one.
        raise edited from error
    if fitted.plugin_signature:
        if behaviour.is_edited(plugin, fitted.plugin_signature, signature):
            raise edited
    elif behaviour.label(plugin, job.plugin_shape(config)) != config.plugin:
        raise edited
    return config


def _signature(config: RunConfig, fitted: Fitted) -> tuple[float, ...]:
    job = job_for(config)
    assert job.plugin_shape
    shape = job.plugin_shape(config)
    variables = fitted.states.get(job.plugin_state, {})

    def scores() -> np.ndarray:
        assert job.recipe
        recipe = job.recipe(config)
        assert recipe.comparison
        rois = behaviour.example_rois(recipe.acquisition)
        templates = [np.asarray(recipe.apply(fitted.states, roi)) for roi in rois]
        return compare(recipe.comparison, templates, templates)

    return behaviour.signature(config.plugged, shape, variables, scores)
