"""A sweep's file: its keys, its cells and their configs, all checked before anything runs."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from bioml.api.configs import make_config, refuse_useless, resolve
from bioml.jobs.plugin import Plugin
from bioml.modalities import job_for
from bioml.runtime.config import (
    RunConfig,
    Settings,
    Tree,
    find_config,
    read_config,
    read_yaml,
    validate,
    with_values,
)
from bioml.runtime.errors import InputError

MOST_CELLS = 10_000
TEST_DATA = "test_data"
_PLUGIN = "plugin"  # the column that names it
_OWN_KEYS = {"seeds", TEST_DATA, "against", "names", "keep_scores"}  # may be overrides too


class Sweep(Settings):
    """`set` overrides the `base` config; `grid` lists values by key, which may be `base`."""

    title: str = "Sweep"
    base: str | None = None
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    plot: str | None = None
    seeds: list[Annotated[int, Field(ge=0)]] = Field(default_factory=list)
    test_data: list[Annotated[str, Field(min_length=1)]] = Field(default_factory=list)
    against: dict[str, Any] = Field(default_factory=dict)
    names: dict[str, str] = Field(default_factory=dict)
    keep_scores: bool = True

    @field_validator(TEST_DATA, mode="before")
    @classmethod
    def _one_or_more(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("names", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return {str(k): str(v) for k, v in value.items()} if isinstance(value, dict) else value


def read_plan(
    path: Path, overrides: Mapping[str, Any], plugin: Plugin | None = None
) -> tuple[Sweep, list[Tree], list[RunConfig]]:
    """The plan, its cells, and the config that trains each."""
    tree = read_yaml(path)
    if "modality" in tree:
        raise InputError(f"{path} is one config, not a sweep: run it with 'bioml train'")
    own = {key: value for key, value in overrides.items() if key.split(".")[0] in _OWN_KEYS}
    overrides = {key: value for key, value in overrides.items() if key not in own}
    plan = validate(Sweep, _with_own_keys(tree, own), str(path))
    _check_keys(path, plan, overrides)
    cells = _cells(path, plan)
    if plugin:
        cells = _with_plugin(cells, plugin)
    resolved = [_resolve(path, plan, overrides, cell, plugin) for cell in cells]
    configs = [config for config, _ in resolved]
    # A key may be for some of the cells only.
    useless = resolved[0][1]
    refuse_useless(
        {k: why for k, why in useless.items() if all(k in u for _, u in resolved)}, str(path)
    )
    if len({config.modality for config in configs}) > 1:
        raise InputError(f"{path}: the cells are of several modalities: make a sweep for each")
    choices = headline(configs)
    if "eer" in choices:
        choices.append("thresholds")
    if plan.plot not in (None, *choices):
        raise InputError(f"{path}: plot cannot be {plan.plot}: use {', '.join(choices)}")
    _check_choices(path, plan, cells)
    return plan, cells, configs


def headline(configs: list[RunConfig]) -> list[str]:
    return list(dict.fromkeys(name for config in configs for name in job_for(config).headline))


def tested_config(config: RunConfig, cell: Tree) -> RunConfig:
    """As `evaluate --data` would have it. The view was one of the training data's."""
    if TEST_DATA not in cell:
        return config
    tree = config.model_dump() | {"data": cell[TEST_DATA], "view": None}
    tested = make_config(tree, TEST_DATA).with_plugin(config.plugged)
    return config if tested.data == config.data else tested


def position(cell: Tree) -> Tree:
    """With a plug-in as one more base, the cells are a whole grid again."""
    cell = dict(cell)
    if (plugin := cell.pop(_PLUGIN, "")) and "base" in cell:
        cell["base"] = plugin
    return cell


def rivals(plan: Sweep, cells: list[Tree]) -> list[int | None]:
    """For each cell, the number of that with the values of `against`, and otherwise its own."""
    positions = [position(cell) for cell in cells]
    numbers = {repr(own): number for number, own in enumerate(positions)}
    wanted = [own | plan.against for own in positions]
    pairs = zip(positions, wanted, strict=True)
    return [None if rival == own else numbers[repr(rival)] for own, rival in pairs]


def _with_own_keys(tree: Tree, overrides: Mapping[str, Any]) -> Tree:
    """Each replaces the file's. The keys within `against` and `names` keep their dots."""
    given: Tree = {}
    for path, value in overrides.items():
        key, _, inner = path.partition(".")
        if inner and isinstance(given.setdefault(key, {}), dict):
            given[key] = given[key] | {inner: value}
        else:
            given[key] = value
    return tree | given


def _check_keys(path: Path, plan: Sweep, overrides: Mapping[str, Any]) -> None:
    if not (plan.grid or plan.seeds or plan.test_data):
        raise InputError(f"{path}: nothing varies: give a grid, seeds or {TEST_DATA}")
    if fixed := plan.grid.keys() & overrides.keys():
        raise InputError(f"{min(fixed)} is in the grid of {path}: edit a copy of it instead")
    if plan.base is None and "base" not in plan.grid:
        raise InputError(f"{path}: base is missing: name the config to vary, such as palm/paper")
    if plan.seeds and "seed" in {*plan.grid, *plan.set, *overrides}:
        raise InputError(f"{path}: seed would have no effect beside seeds: remove one of them")
    if len(set(plan.seeds)) < len(plan.seeds):
        raise InputError(f"{path}: seeds has one twice, which would shrink the deviation: drop it")
    if plan.test_data and TEST_DATA in plan.grid:
        raise InputError(f"{path}: {TEST_DATA} is in the grid too: remove one of them")


def _cells(path: Path, plan: Sweep) -> list[Tree]:
    grid: dict[str, list[Any]] = plan.grid or {"base": [plan.base]}
    if plan.test_data:
        grid = {TEST_DATA: plan.test_data, **grid}
    if math.prod(map(len, grid.values())) * max(len(plan.seeds), 1) > MOST_CELLS:
        raise InputError(f"{path}: the grid has more than {MOST_CELLS} cells: split it")
    return [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]


def _check_choices(path: Path, plan: Sweep, cells: list[Tree]) -> None:
    """`against` and `names` speak only of what the grid holds."""
    positions = [position(cell) for cell in cells]
    for key, value in plan.against.items():
        if key not in positions[0]:
            raise InputError(f"{path}: against cannot name {key}: use {', '.join(positions[0])}")
        values = dict.fromkeys(repr(own[key]) for own in positions)
        if repr(value) not in values:
            raise InputError(f"{path}: against.{key} cannot be {value!r}: use {', '.join(values)}")
    words = {str(word) for cell in cells for item in cell.items() for word in item}
    if unknown := plan.names.keys() - words:
        raise InputError(f"{path}: names has {min(unknown)}, no key or value of the grid: drop it")


def _with_plugin(cells: list[Tree], plugin: Plugin) -> list[Tree]:
    """Among several bases it is one more method, on the last. Otherwise it is in every cell."""
    if "base" not in cells[0] or len({cell["base"] for cell in cells}) == 1:
        return [{**cell, _PLUGIN: plugin.name} for cell in cells]
    last = [cell for cell in cells if cell["base"] == cells[-1]["base"]]
    return [{**cell, _PLUGIN: ""} for cell in cells] + [{**c, _PLUGIN: plugin.name} for c in last]


def _resolve(
    path: Path, plan: Sweep, overrides: Mapping[str, Any], cell: Tree, plugin: Plugin | None
) -> tuple[RunConfig, dict[str, str]]:
    values = dict(cell)
    base = read_config(find_config(str(values.pop("base", plan.base)), beside=path.parent))
    values.pop(TEST_DATA, None)
    own_plugin = plugin if values.pop(_PLUGIN, "") else None
    keys: Tree = {}
    for layer in (plan.set, overrides, values):
        keys = with_values(keys, layer)
    return resolve(base, keys, str(path), own_plugin)
