"""A grid of configs, run with their common stages shared, into one table and one plot."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from more_itertools import map_reduce

from bioml import __version__
from bioml.api import evaluation, migrations, plugins
from bioml.api.configs import load_samples
from bioml.api.experiments import experiment_with, traced
from bioml.api.sweep_plan import (
    TEST_DATA,
    Sweep,
    headline,
    position,
    read_plan,
    rivals,
    tested_config,
)
from bioml.data.samples import Sample
from bioml.evaluation.repeats import NamedResamples, load_draws, save_draws
from bioml.evaluation.report.for_print import FOLDER as PRINT_FOLDER
from bioml.evaluation.sweeping import FILE_NAMES, Row, Run, SweepResults
from bioml.jobs.experiment import Experiment
from bioml.jobs.extractor import Cache
from bioml.jobs.fitted import Fitted
from bioml.jobs.plugin import Plugin
from bioml.runtime.config import RunConfig, Tree, find_config
from bioml.runtime.errors import InputError
from bioml.runtime.files import file_sha256, make_folder, write_json
from bioml.runtime.outputs import Output
from bioml.runtime.progress import log

_CELL_DIGITS = 16
_READ = {"data", "data_root", "view"}
_DRAWN = {"synthetic", "seed", "method", "detector"}  # the keys that decide synthetic samples


def sweep(
    name: str | Path,
    workdir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    plugin: Plugin | None = None,
    *,
    for_print: bool = False,
) -> list[dict[str, Any]]:
    """Run the cells that `workdir` lacks, and return every row. Overrides apply to each cell."""
    plan, cells, configs = read_plan(find_config(name), overrides or {}, plugin)
    tested = [tested_config(config, cell) for config, cell in zip(configs, cells, strict=True)]
    output = Output(Path(workdir), "sweep", migrations.files_of_sweep, "--workdir")
    output.claim(FILE_NAMES, [config.data for config in (*configs, *tested)])
    with output.locked():
        runs = _run_all(_Runner(output, plan.keep_scores), plan, cells, configs)
        rows = [
            Row(cell, position(cell), own, () if rival is None else runs[rival])
            for cell, own, rival in zip(cells, runs, rivals(plan, cells), strict=True)
        ]
        results = SweepResults(
            title=plan.title,
            data="as in the table" if "data" in plan.grid else configs[0].data,
            rows=rows,
            metrics=headline(configs),
            plotted=plan.plot,
            against=plan.against,
            names=plan.names,
        )
        with output.scratch() as scratch:
            results.write(scratch, for_print=for_print)
            stale = set(output.names()).difference(output.publish(scratch))
        output.delete(name for name in stale if name.startswith(f"{PRINT_FOLDER}/"))
    log.info(f"Wrote {output.folder / 'report.html'}")
    return results.records


@dataclass
class _Runner:
    """Runs share their samples and stages, and those that follow one another share a model."""

    output: Output
    keep_scores: bool
    cache: Cache = field(default_factory=Cache)
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    model: Fitted | None = None

    def experiment(self, config: RunConfig) -> Experiment:
        source = repr(config.model_dump(include=_READ if config.data else _DRAWN))
        if source not in self.samples:
            self.samples[source] = load_samples(config)
        return experiment_with(config, self.samples[source], self.cache)

    def run(self, training: Experiment, test: Experiment, title: str) -> Run:
        name = _cell_hash(training) if test is training else _cell_hash(training, test)
        record, draws = f"cells/{name}.json", f"cells/{name}.npz"
        kept = [f"scores/{name}/{file}" for file in test.file_names()] if self.keep_scores else []
        self.output.claim([record, draws])
        done = all((self.output.folder / file).exists() for file in (record, draws, *kept))
        log.info(f"{title} (done before)" if done else title)
        if not done:
            self.output.claim(kept)
            found = self._evaluate(training, test)
            with self.output.writing() as scratch:
                make_folder((scratch / record).parent)
                config = test.config.model_dump(mode="json")
                curves = found.results.curves()
                write_json(scratch / record, found.metrics | {"config": config, "curves": curves})
                save_draws(scratch / draws, found.results.estimates(NamedResamples))
                if kept:
                    make_folder(scratch / "scores" / name)
                    found.results.write_tables(scratch / "scores" / name)
        metrics = json.loads((self.output.folder / record).read_bytes())
        return Run(name, metrics, load_draws(self.output.folder / draws))

    def forget_model(self, training: Experiment) -> None:
        if self.model is not None:
            shutil.rmtree(self._checkpoints(training), ignore_errors=True)
        self.model = None

    def _checkpoints(self, training: Experiment) -> Path:
        """A cell that is cut short resumes from these."""
        name = f"cells/{_cell_hash(training)}"
        self.output.reserve([name])
        return self.output.folder / name

    def _evaluate(self, training: Experiment, test: Experiment) -> evaluation.Evaluation:
        workdir = self._checkpoints(training)
        training.check()
        test.check()
        if self.model is None:
            self.model = plugins.signed(training.config, training.train(workdir))
        if test is not training:
            samples = traced(test.samples, training.config, self.model, training.samples)
            test = replace(test, samples=samples)
            if any(self.model.has_seen(split) for split in test.splits):
                raise InputError(
                    f"{TEST_DATA}: {test.source} tests images that the model learned from in "
                    f"{training.source}: test other data, or train without them"
                )
        return evaluation.evaluate(test, self.model, workdir)


def _run_all(
    runner: _Runner, plan: Sweep, cells: list[Tree], configs: list[RunConfig]
) -> list[list[Run]]:
    """Each cell's runs, by seed. Cells that differ only in their test data are trained once."""
    by_training = map_reduce(range(len(cells)), lambda number: repr(configs[number]))
    for config, cell in zip(configs, cells, strict=True):
        if TEST_DATA in cell:  # A wrong path is refused before any training.
            runner.experiment(tested_config(config, cell))
    runs: list[list[Run]] = [[] for _ in cells]
    for numbers in by_training.values():
        config = configs[numbers[0]]
        for seed in plan.seeds or [config.seed]:
            seeded = config.model_copy(update={"seed": seed})
            training = runner.experiment(seeded)
            for number in numbers:
                tested = tested_config(seeded, cells[number])
                test = training if tested is seeded else runner.experiment(tested)
                settings = cells[number] | {"seed": seed} if plan.seeds else cells[number]
                words = " ".join(f"{key}={value}" for key, value in settings.items())
                title = f"Cell {number + 1} of {len(cells)}: {words}"
                runs[number].append(runner.run(training, test, title))
            runner.forget_model(training)
    return runs


def _cell_hash(*experiments: Experiment) -> str:
    """Changes with everything that could change the cell's metrics."""
    digest = hashlib.sha256()
    for experiment in experiments:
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
        digest.update(repr(inputs).encode())
    return digest.hexdigest()[:_CELL_DIGITS]
