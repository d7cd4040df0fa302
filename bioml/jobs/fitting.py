"""Fitting a recipe, step by step."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from bioml.data.protocols import Split
from bioml.jobs.extractor import Cache, Extractor
from bioml.jobs.fitted import Fitted, State
from bioml.jobs.recipe import Recipe, TrainingSet
from bioml.runtime.errors import InputError


def fit_recipe(
    recipe: Recipe,
    split: Split,
    *,
    seed: int = 0,
    folder: Path | None = None,
    parts: Mapping[str, Fitted] = {},
    cache: Cache | None = None,
) -> Fitted:
    """Fit the steps that learn, in order, each on what those before make of the samples."""
    states: dict[str, State] = {}
    remarks: list[str] = []

    def learn(name: str, fit: Callable[[TrainingSet], State], depth: int) -> None:
        before = Extractor(recipe, Fitted(dict(states)), cache)
        start = parts["init_from"].states.get(name) if "init_from" in parts else None
        outcomes = partial(before.outcomes, depth=depth)
        data = TrainingSet(
            split.training, split.val, seed, folder, states, start, outcomes, remarks
        )
        states[name] = fit(data)

    acquisition = recipe.acquisition
    learned = {stage.name for stage in recipe.stages if stage.fit}
    if "init_from" in parts and not learned <= parts["init_from"].states.keys():
        raise InputError("init_from names a model with another network: name one of this recipe")
    if acquisition.borrows:
        states[acquisition.name] = _borrowed(acquisition.borrows, parts)
    if acquisition.fit:
        learn(acquisition.name, acquisition.fit, 0)
    for depth, stage in enumerate(recipe.stages):
        if stage.fit:
            learn(stage.name, stage.fit, depth)
    trained_on = tuple(sample.capture for sample in split.training) if recipe.learns else ()
    return Fitted(states, trained_on, remarks=tuple(dict.fromkeys(remarks)))


def _borrowed(key: str, parts: Mapping[str, Fitted]) -> State:
    if key not in parts[key].states:
        raise InputError(f"the key {key} names no {key}'s run: train one, and name its folder")
    return parts[key].states[key]
