"""The results of a matching experiment: its metrics, score files and report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bioml.data.samples import Sample
from bioml.evaluation.locating import LocatingResults
from bioml.evaluation.metrics import Chosen, Defaults, summarize, verification_figures
from bioml.evaluation.scores import write_scores
from bioml.evaluation.trials import Template, Trials
from bioml.runtime.config import RunConfig

_WORST_PAIRS = 6


@dataclass(frozen=True)
class MatchResults:
    trials: list[Trials]
    defaults: list[Defaults | None]  # of each split's model
    dev: Trials | None
    failures: dict[Sample, str]
    chosen: Chosen | None
    protocol: str
    remarks: list[str]
    explain: Callable[[Sample], dict[str, np.ndarray]]  # a picture of each stage, by name
    draw_roi: Callable[[Sample], np.ndarray]
    masks: LocatingResults | None  # where tested images come with true masks
    log: list[dict[str, float]] = field(default_factory=list)  # the training's

    def metrics(self, config: RunConfig) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        templates = [t for trials in self.trials for t in (*trials.probes, *trials.references)]
        samples = {sample for template in templates for sample in template.samples}
        failed = samples & self.failures.keys()
        summary = summarize(self.trials, self.chosen, config.seed, self.defaults)
        summary["default_thresholds"] = self.defaults[0] and self.defaults[0]._asdict()
        if self.dev:
            summary["dev"] = verification_figures(self.dev.rates)
        named = dict(self.failures)
        if self.masks:
            named = {c.sample: c.failure for c in self.masks.cases if c.failure} | named
            masks = self.masks.metrics(config)
            summary |= {name: masks[name] for name in self.masks.figures}
            summary["intervals"] |= masks["intervals"]
        return {
            **summary,
            "fta": len(failed) / len(samples),
            "counts": {
                "splits": len(self.trials),
                "subjects": len({sample.subject for sample in samples}),
                "people": len({sample.owner for sample in samples}),
                "images": len(samples),
                "failures": len(failed),
                **{
                    kind: sum(s[kind] for s in summary["splits"])
                    for kind in ("genuine", "impostor")
                },
            },
            "failures": [{"path": s.name, "reason": reason} for s, reason in named.items()],
            "synthetic": config.data is None,
            "protocol": self.protocol,
            "remarks": self.remarks,
        }

    def curves(self) -> dict[str, list[float]]:
        return self.trials[0].curves()

    def write(self, folder: Path, metrics: dict[str, Any], config: RunConfig) -> None:
        for number, trials in enumerate(self.trials, 1):
            write_scores(
                folder / (f"scores-split{number}.csv" if number > 1 else "scores.csv"), trials
            )
        if self.dev:
            write_scores(folder / "scores-dev.csv", self.dev)
        if self.masks:
            self.masks.write_samples(folder)
        _write_report(folder / "report.html", self, metrics, config)


def _write_report(
    path: Path, results: MatchResults, metrics: dict[str, Any], config: RunConfig
) -> None:
    from bioml.evaluation.report import pages, plots  # Matplotlib is slow to import.

    first = results.trials[0]
    usable = [s for t in first.probes for s in t.samples if s not in results.failures]
    shown = dict.fromkeys([usable[0], usable[-1]])
    curves = [("", trials.rates) for trials in results.trials]
    pages.render(
        "matching.html",
        path,
        config=config,
        metrics=metrics,
        by_split={name: [s[name] for s in metrics["splits"]] for name in metrics["splits"][0]},
        plots=[
            plots.det(curves),
            plots.roc(curves),
            plots.cmc(metrics["cmc"]),
            plots.histograms(first.rates),
            plots.against_threshold({"": first.curves()}, results.chosen and results.chosen.value),
        ],
        stages={sample.name: results.explain(sample) for sample in shown},
        cases=results.masks.worst if results.masks else [],
        worst={
            "Lowest genuine scores": list(_worst_pairs(results, genuine=True)),
            "Highest impostor scores": list(_worst_pairs(results, genuine=False)),
        },
    )


def _worst_pairs(results: MatchResults, *, genuine: bool) -> Iterator[dict[str, Any]]:
    def picture(template: Template) -> np.ndarray:
        usable = [sample for sample in template.samples if sample not in results.failures]
        return np.vstack([results.draw_roi(sample) for sample in usable[:3]])

    trials = results.trials[0]
    for row, column in trials.worst(_WORST_PAIRS, genuine=genuine):
        pair = trials.probes[row], trials.references[column]
        yield {"score": trials.scores[row, column], "sides": [(t, picture(t)) for t in pair]}
