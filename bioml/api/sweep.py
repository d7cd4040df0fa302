"""A grid of configs, run with their common stages shared, into one table and one plot."""

import hashlib
import itertools
import json
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from matplotlib.axes import Axes
from pydantic import Field

from bioml import __version__
from bioml.api import evaluation, migrations, plugins
from bioml.api.configs import load_samples, refuse_useless, resolve
from bioml.api.experiments import experiment_with
from bioml.data.samples import Sample
from bioml.evaluation.labels import LABELS
from bioml.evaluation.report import plots
from bioml.evaluation.report.pages import render
from bioml.jobs.experiment import Experiment
from bioml.jobs.extractor import Cache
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
from bioml.runtime.files import file_sha256, make_folder, write_csv, write_json
from bioml.runtime.outputs import Output
from bioml.runtime.progress import log

MOST_CELLS = 10_000
_SUMMARY = "table.csv", "plot.png", "report.html"
_CELL_DIGITS = 16
_PLUGIN = "plugin"  # the column that names it
_READ = {"data", "data_root", "view"}
_DRAWN = {"synthetic", "seed", "method", "detector"}  # the keys that decide synthetic samples
_FACTS = ("weights", "multiply_adds", "memory_traffic", "space")


class Sweep(Settings):
    """`set` overrides the `base` config; `grid` lists values by key, which may be `base`."""

    title: str = "Sweep"
    base: str | None = None
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(min_length=1)
    plot: str | None = None


def sweep(
    name: str | Path,
    workdir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    plugin: Plugin | None = None,
) -> list[dict[str, Any]]:
    """Run the cells that `workdir` lacks, and return every row. Overrides apply to each cell."""
    plan, cells, configs = read_plan(find_config(name), overrides or {}, plugin)
    output = Output(Path(workdir), "sweep", migrations.files_of_sweep, "--workdir")
    output.claim(_SUMMARY, [config.data for config in configs])
    cache = Cache()
    data: dict[str, list[Sample]] = {}
    results = []
    with output.locked():
        for number, (cell, config) in enumerate(zip(cells, configs, strict=True), 1):
            source = repr(config.model_dump(include=_READ if config.data else _DRAWN))
            if source not in data:
                data[source] = load_samples(config)
            experiment = experiment_with(config, data[source], cache)
            record = f"cells/{_cell_hash(experiment)}.json"
            output.claim([record])
            settings = " ".join(f"{key}={value}" for key, value in cell.items())
            done = output.owns(record)
            log.info(f"Cell {number} of {len(cells)}: {settings}{' (done before)' if done else ''}")
            if not done:
                _run_cell(experiment, output, record)
            results.append(json.loads((output.folder / record).read_bytes()))
        rows = _write_summary(output, plan, cells, results, configs)
    log.info(f"Wrote {output.folder / 'report.html'}")
    return rows


def read_plan(
    path: Path, overrides: Mapping[str, Any], plugin: Plugin | None = None
) -> tuple[Sweep, list[Tree], list[RunConfig]]:
    """Every cell is validated before any runs."""
    tree = read_yaml(path)
    if "modality" in tree:
        raise InputError(f"{path} is one config, not a sweep: run it with 'bioml train'")
    plan = validate(Sweep, tree, str(path))
    if fixed := plan.grid.keys() & overrides.keys():
        raise InputError(f"{min(fixed)} is in the grid of {path}: edit a copy of it instead")
    if plan.base is None and "base" not in plan.grid:
        raise InputError(f"{path}: base is missing: name the config to vary, such as palm/paper")
    if math.prod(map(len, plan.grid.values())) > MOST_CELLS:
        raise InputError(f"{path}: the grid has more than {MOST_CELLS} cells: split it")
    cells = [
        dict(zip(plan.grid, row, strict=True)) for row in itertools.product(*plan.grid.values())
    ]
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
    choices = _headline(configs)
    if "eer" in choices:
        choices.append("thresholds")
    if plan.plot not in (None, *choices):
        raise InputError(f"{path}: plot cannot be {plan.plot}: use {', '.join(choices)}")
    return plan, cells, configs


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
    own_plugin = plugin if values.pop(_PLUGIN, "") else None
    keys: Tree = {}
    for layer in (plan.set, overrides, values):
        keys = with_values(keys, layer)
    return resolve(base, keys, str(path), own_plugin)


def _headline(configs: list[RunConfig]) -> list[str]:
    return list(dict.fromkeys(name for config in configs for name in job_for(config).headline))


def _cell_hash(experiment: Experiment) -> str:
    """Changes with everything that could change the cell's metrics."""
    scores = evaluation.threshold_scores(experiment.config)
    inputs = (
        __version__,
        experiment.config.model_dump(mode="json"),
        experiment.data_sha256,
        [(sample.name, sample.is_roi, sample.synthetic) for sample in experiment.samples],
        experiment.inputs_sha256,
        {key: part.seen for key, part in experiment.parts.items()},
        scores and file_sha256(scores),
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:_CELL_DIGITS]


def _run_cell(experiment: Experiment, output: Output, record: str) -> None:
    """A cell that is cut short resumes from its checkpoints, which are dropped once it is done."""
    checkpoints = record.removesuffix(".json")
    output.reserve([checkpoints])
    workdir = output.folder / checkpoints
    experiment.check()
    model = plugins.signed(experiment.config, experiment.train(workdir))
    found = evaluation.evaluate(experiment, model, workdir)
    config = experiment.config.model_dump(mode="json")
    with output.writing() as scratch:
        make_folder((scratch / record).parent)
        write_json(
            scratch / record, found.metrics | {"config": config, "curves": found.results.curves()}
        )
    shutil.rmtree(workdir, ignore_errors=True)


def _write_summary(
    output: Output, plan: Sweep, cells: list[Tree], results: list[Tree], configs: list[RunConfig]
) -> list[Tree]:
    headline = [name for name in _headline(configs) if any(name in found for found in results)]
    facts = [name for name in _FACTS if any(name in found for found in results)]
    rows = []
    for cell, metrics in zip(cells, results, strict=True):
        row = cell | {key: metrics.get(key) for key in (*headline, *facts)}
        for key in headline[:2]:
            row[f"{key}_low"], row[f"{key}_high"] = metrics["intervals"].get(key, (None, None))
        rows.append(row | {"synthetic": metrics["synthetic"]})
    synthetic = any(metrics["synthetic"] for metrics in results)
    drawn = _plots(plan.plot or headline[0], cells, results)
    title = f"{plan.title} (synthetic data)" if synthetic else plan.title
    drawn[0].set_title(title, parse_math=False)
    with output.writing() as scratch:
        write_csv(scratch / "table.csv", [rows[0], *(row.values() for row in rows)])
        plots.save(drawn[0], scratch / "plot.png")
        render(
            "sweep.html",
            scratch / "report.html",
            title=plan.title,
            synthetic=synthetic,
            data="as in the table" if "data" in plan.grid else configs[0].data,
            plots=drawn,
            cells=cells,
            figures=results,
            headline=headline,
            facts=facts,
        )
    return rows


def _plots(shown: str, cells: list[Tree], results: list[Tree]) -> list[Axes]:
    """The grid's last key runs along x, and the others make the lines. Training curves follow."""

    def name(cell: Tree, keys: list[str]) -> str:
        return ", ".join(f"{key}={cell[key]}" for key in keys)

    cells = [_plugin_as_base(cell) for cell in cells]
    *others, last = keys = list(cells[0])
    names = [name(cell, keys) for cell in cells] if len(cells) > 1 else [""]
    curves = {name: metrics["curves"] for name, metrics in zip(names, results, strict=True)}
    if shown == "thresholds":
        return [plots.against_threshold(curves, size=plots.WIDE)]
    lines: dict[str, list[tuple[float, float, float]]] = {}
    for cell, metrics in zip(cells, results, strict=True):
        value = math.nan if metrics.get(shown) is None else metrics[shown]
        low, high = metrics["intervals"].get(shown, (value, value))
        lines.setdefault(name(cell, others), []).append((value, low, high))
    values = [cell[last] for cell in cells if name(cell, others) == name(cells[0], others)]
    logs = {cell: curve for cell, curve in curves.items() if "step" in curve}
    return [
        plots.against_setting(last, values, LABELS[shown], lines),
        *plots.training_curves(logs, plots.WIDE),
    ]


def _plugin_as_base(cell: Tree) -> Tree:
    """So that the cells of a plot are a whole grid again."""
    cell = dict(cell)
    if (plugin := cell.pop(_PLUGIN, "")) and "base" in cell:
        cell["base"] = plugin
    return cell
