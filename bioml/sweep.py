"""A grid of configs, run with their common stages shared, into one table and one plot."""

import hashlib
import itertools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from matplotlib.axes import Axes
from pydantic import Field

from bioml import __version__, pipeline
from bioml.config import Settings, Tree, find_config, read_config, read_yaml, validate, with_values
from bioml.data.samples import Sample, data_digest
from bioml.errors import InputError
from bioml.evaluation import plots
from bioml.evaluation.report import LABELS, render
from bioml.files import locked, staged, write_csv, write_json
from bioml.matching import Experiment, MatchConfig
from bioml.modalities import make_config, modality
from bioml.progress import say

MOST_CELLS = 10_000
_COLUMNS = ("rank1", "eer", "fnmr_at_fmr_0.001", "fta")


class Sweep(Settings):
    """`set` overrides the `base` config; `grid` lists values by key, which may be `base`."""

    title: str = "Sweep"
    base: str | None = None
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(min_length=1)
    plot: Literal["rank1", "eer", "thresholds"] = "rank1"


def sweep(
    name: str | Path, workdir: str | Path, overrides: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Run the cells that `workdir` lacks, and return every row. Overrides apply to each cell."""
    path, workdir = find_config(name), Path(workdir)
    plan, cells, configs = read_plan(path, overrides or {})
    cache, figures = pipeline.make_cache(), []
    data: dict[str, list[Sample]] = {}
    with locked(workdir):
        for number, (cell, config) in enumerate(zip(cells, configs, strict=True), 1):
            kind = modality(config.modality)
            source = config.data or repr((config.modality, config.synthetic, config.seed))
            if source not in data:
                data[source] = kind.samples(config)
            file = workdir / "cells" / f"{_cell_hash(config, data[source])}.json"
            settings = " ".join(f"{key}={value}" for key, value in cell.items())
            say(f"Cell {number} of {len(cells)}: {settings}" + " (done before)" * file.exists())
            if not file.exists():
                _run_cell(Experiment(config, kind.recipe(config), data[source], cache), file)
            figures.append(json.loads(file.read_bytes()))
        rows = [
            cell | {key: f[key] for key in _COLUMNS} for cell, f in zip(cells, figures, strict=True)
        ]
        _write_summary(workdir, plan, cells, figures, rows, configs[0].data)
    say(f"Wrote {workdir / 'report.html'}")
    return rows


def read_plan(
    path: Path, overrides: Mapping[str, Any]
) -> tuple[Sweep, list[Tree], list[MatchConfig]]:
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
    return plan, cells, configs


def _cell_hash(config: MatchConfig, samples: list[Sample]) -> str:
    """Changes with everything that could change the cell's figures."""
    digest = hashlib.sha256(
        f"{__version__} {config.model_dump_json()} {data_digest(samples)}".encode()
    )
    if config.threshold.scores:
        with Path(config.threshold.scores).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _run_cell(experiment: Experiment, file: Path) -> None:
    results = experiment.evaluate(experiment.train())
    record = results.metrics(experiment.config) | {
        "config": experiment.config.model_dump(mode="json"),
        "curves": results.trials[0].curves(),
    }
    with staged(file.parent) as scratch:
        write_json(scratch / file.name, record)


def _write_summary(
    workdir: Path,
    plan: Sweep,
    cells: list[Tree],
    figures: list[Tree],
    rows: list[Tree],
    data: str | None,
) -> None:
    synthetic = any(figure["synthetic"] for figure in figures)
    axes = _plot(plan, cells, figures)
    axes.set_title(plan.title + " (synthetic data)" * synthetic, parse_math=False)
    bounds = [f"{key}_{end}" for key in ("rank1", "eer") for end in ("low", "high")]
    table = [
        [
            *row.values(),
            *figure["intervals"]["rank1"],
            *figure["intervals"]["eer"],
            figure["synthetic"],
        ]
        for row, figure in zip(rows, figures, strict=True)
    ]
    with staged(workdir) as scratch:
        write_csv(scratch / "table.csv", [[*rows[0], *bounds, "synthetic"], *table])
        plots.save(axes, scratch / "plot.png")
        render(
            "sweep.html",
            scratch / "report.html",
            title=plan.title,
            synthetic=synthetic,
            data="as in the table" if "data" in plan.grid else data,
            plot=axes,
            cells=cells,
            figures=figures,
            labels={key: LABELS[key] for key in _COLUMNS},
        )


def _plot(plan: Sweep, cells: list[Tree], figures: list[Tree]) -> Axes:
    """The grid's last key runs along x, and the others make the lines."""

    def name(cell: Tree, keys: list[str]) -> str:
        return ", ".join(f"{key}={cell[key]}" for key in keys)

    if plan.plot == "thresholds":
        keys = list(plan.grid) if len(cells) > 1 else []
        curves = {name(cell, keys): f["curves"] for cell, f in zip(cells, figures, strict=True)}
        return plots.against_threshold(curves, size=plots.WIDE)
    *others, last = plan.grid
    lines: dict[str, list[tuple[float, float, float]]] = {}
    for cell, figure in zip(cells, figures, strict=True):
        low, high = figure["intervals"][plan.plot]
        lines.setdefault(name(cell, others), []).append((figure[plan.plot], low, high))
    return plots.against_setting(last, plan.grid[last], LABELS[plan.plot], lines)
