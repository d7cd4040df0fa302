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
from bioml.api import runs
from bioml.data.samples import Sample, data_digest
from bioml.evaluation.labels import LABELS
from bioml.evaluation.report import plots
from bioml.evaluation.report.pages import render
from bioml.jobs.job import Experiment, make_cache
from bioml.modalities import make_config, modality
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
from bioml.runtime.files import locked, staged, write_csv, write_json
from bioml.runtime.progress import log

MOST_CELLS = 10_000
_DRAWN = {"synthetic", "seed", "method", "detector"}  # the keys that decide synthetic samples
_FACTS = ("weights", "multiply_adds", "memory_traffic")


class Sweep(Settings):
    """`set` overrides the `base` config; `grid` lists values by key, which may be `base`."""

    title: str = "Sweep"
    base: str | None = None
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(min_length=1)
    plot: str | None = None


def sweep(
    name: str | Path, workdir: str | Path, overrides: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Run the cells that `workdir` lacks, and return every row. Overrides apply to each cell."""
    path, workdir = find_config(name), Path(workdir)
    plan, cells, configs = read_plan(path, overrides or {})
    cache, figures = make_cache(), []
    data: dict[str, list[Sample]] = {}
    with locked(workdir):
        for number, (cell, config) in enumerate(zip(cells, configs, strict=True), 1):
            kind = modality(config.modality)
            source = repr(
                (config.data, config.data_root, config.view)
                if config.data
                else config.model_dump(include=_DRAWN)
            )
            if source not in data:
                data[source] = kind.load_samples(config)
            file = workdir / "cells" / f"{_cell_hash(config, data[source])}.json"
            settings = " ".join(f"{key}={value}" for key, value in cell.items())
            log.info(
                f"Cell {number} of {len(cells)}: {settings}" + " (done before)" * file.exists()
            )
            if not file.exists():
                _run_cell(kind.experiment(config, data[source], runs.load_model, cache), file)
            figures.append(json.loads(file.read_bytes()))
        rows = _write_summary(workdir, plan, cells, figures, configs[0])
    log.info(f"Wrote {workdir / 'report.html'}")
    return rows


def read_plan(
    path: Path, overrides: Mapping[str, Any]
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
    configs = []
    for cell in cells:
        values = dict(cell)
        tree = read_config(find_config(str(values.pop("base", plan.base)), beside=path.parent))
        for layer in (plan.set, overrides, values):
            tree = with_values(tree, layer)
        configs.append(make_config(tree, str(path)))
    if len({config.modality for config in configs}) > 1:
        raise InputError(f"{path}: the cells are of several modalities: make a sweep for each")
    choices = modality(configs[0].modality).headline
    choices += ("thresholds",) * ("eer" in choices)
    if plan.plot not in (None, *choices):
        raise InputError(f"{path}: plot cannot be {plan.plot}: use {', '.join(choices)}")
    return plan, cells, configs


def _cell_hash(config: RunConfig, samples: list[Sample]) -> str:
    """Changes with everything that could change the cell's figures."""
    tree = config.model_dump(mode="json")
    digest = hashlib.sha256(repr((__version__, tree, data_digest(samples))).encode())
    files = [Path(path) for path in [tree.get("threshold", {}).get("scores")] if path]
    if tree.get("init_from"):
        files += runs.locate(tree["init_from"]).rglob("state.safetensors")
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _run_cell(experiment: Experiment, file: Path) -> None:
    """A cell that is cut short goes on from its checkpoints, which are dropped once it is done."""
    workdir = file.with_suffix("")
    results = experiment.evaluate(experiment.train(workdir), workdir)
    record = results.metrics(experiment.config) | {
        "config": experiment.config.model_dump(mode="json"),
        "curves": results.curves(),
    }
    with staged(file.parent) as scratch:
        write_json(scratch / file.name, record)
    shutil.rmtree(workdir, ignore_errors=True)


def _write_summary(
    workdir: Path, plan: Sweep, cells: list[Tree], figures: list[Tree], config: RunConfig
) -> list[Tree]:
    headline = [n for n in modality(config.modality).headline if any(n in f for f in figures)]
    facts = [name for name in _FACTS if any(name in figure for figure in figures)]
    rows = []
    for cell, figure in zip(cells, figures, strict=True):
        row = cell | {key: figure.get(key) for key in (*headline, *facts)}
        for key in headline[:2]:
            row[f"{key}_low"], row[f"{key}_high"] = figure["intervals"].get(key, (None, None))
        rows.append(row | {"synthetic": figure["synthetic"]})
    synthetic = any(figure["synthetic"] for figure in figures)
    drawn = _plots(plan, plan.plot or headline[0], cells, figures)
    drawn[0].set_title(plan.title + " (synthetic data)" * synthetic, parse_math=False)
    with staged(workdir) as scratch:
        write_csv(scratch / "table.csv", [rows[0], *(row.values() for row in rows)])
        plots.save(drawn[0], scratch / "plot.png")
        render(
            "sweep.html",
            scratch / "report.html",
            title=plan.title,
            synthetic=synthetic,
            data="as in the table" if "data" in plan.grid else config.data,
            plots=drawn,
            cells=cells,
            figures=figures,
            headline=headline,
            facts=facts,
        )
    return rows


def _plots(plan: Sweep, shown: str, cells: list[Tree], figures: list[Tree]) -> list[Axes]:
    """The grid's last key runs along x, and the others make the lines. Training curves follow."""

    def name(cell: Tree, keys: list[str]) -> str:
        return ", ".join(f"{key}={cell[key]}" for key in keys)

    keys = list(plan.grid) if len(cells) > 1 else []
    curves = {name(cell, keys): f["curves"] for cell, f in zip(cells, figures, strict=True)}
    if shown == "thresholds":
        return [plots.against_threshold(curves, size=plots.WIDE)]
    *others, last = plan.grid
    lines: dict[str, list[tuple[float, float, float]]] = {}
    for cell, figure in zip(cells, figures, strict=True):
        value = math.nan if figure.get(shown) is None else figure[shown]
        low, high = figure["intervals"].get(shown, (value, value))
        lines.setdefault(name(cell, others), []).append((value, low, high))
    logs = {cell: curve for cell, curve in curves.items() if "step" in curve}
    return [
        plots.against_setting(last, plan.grid[last], LABELS[shown], lines),
        *plots.training_curves(logs, plots.WIDE),
    ]
