"""Anyone's score files, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bioml.evaluation.intervals import Estimate, Resamples, as_metrics
from bioml.evaluation.likelihood_ratios import cllr, min_cllr
from bioml.evaluation.metrics import LONGEST_CMC, Defaults, estimate, rates_by_threshold
from bioml.evaluation.scores import Scores
from bioml.evaluation.systems import Systems
from bioml.evaluation.thresholds import Targets, Thresholds, choose_thresholds
from bioml.runtime.errors import InputError
from bioml.runtime.files import write_json

_LONGEST_TITLE = 40


@dataclass(frozen=True)
class ScoreComparison:
    """The scores of several systems, by name. The others are compared with the first.

    Attributes:
        thresholds: Those of the systems that have development scores.
        remarks: What the reader should know of how the scores came about.
        llrs: Whether the scores are log-likelihood ratios, so that Cllr has a meaning.
    """

    systems: dict[str, Scores]
    seed: int = 0
    thresholds: Mapping[str, Thresholds] = field(default_factory=dict)
    remarks: Sequence[str] = ()
    llrs: bool = False

    @classmethod
    def of(
        cls, systems: Systems, targets: Targets, seed: int = 0, *, llrs: bool = False
    ) -> "ScoreComparison":
        """With thresholds from the development scores, if there are any."""
        if (targets.fmr or targets.fpir) and not systems.dev:
            raise InputError("a threshold needs development scores to be chosen on: give --dev")
        thresholds = {}
        remarks = list(systems.remarks)
        for name, (source, dev) in zip(systems.test, systems.dev.items(), strict=False):
            thresholds[name] = choose_thresholds(systems.test[name], dev, source, targets)
            remarks += [*dev.remarks, *thresholds[name].remarks]
        return cls(systems.test, seed, thresholds, remarks, llrs)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The first system's metrics; each one's under `systems`; and each less the first's."""
        people = [owner for scores in self.systems.values() for owner in scores.owners]
        resamples = Resamples(people, self.seed)
        estimates = {name: self._estimate(name, resamples) for name in self.systems}
        systems = {name: as_metrics(own) | self._facts(name) for name, own in estimates.items()}
        first, *others = systems
        differences: dict[str, Any] = {name: {} for name in others}
        for name in others:
            scores = self.systems[name]
            trials = min(len(scores.probes), scores.rates.genuine_count)
            for key, own in estimates[name].items():
                if key in estimates[first]:
                    paired = resamples.difference(own, estimates[first][key], trials)
                    if ends := paired.interval():
                        differences[name][key] = {"difference": paired.value, "interval": ends}
        return systems[first] | {
            "systems": systems,
            "differences": differences,
            "remarks": [*self._remarks(), *_calibration_remarks(systems)],
        }

    def write(
        self,
        folder: Path,
        metrics: dict[str, Any],
        *,
        method: str | None = None,
        for_print: bool = False,
    ) -> None:
        """`method` says in words how the scores were fused, if they were."""
        from bioml.evaluation.report import pages, plots, tables  # Matplotlib is slow to import.

        curves = [(name, scores.rates) for name, scores in self.systems.items()]
        drawn = plots.trade_offs(curves)
        if cmcs := {name: own["cmc"] for name, own in metrics["systems"].items() if "cmc" in own}:
            drawn.append(plots.cmc(cmcs))
        drawn += plots.open_set(list(self.systems.items()))
        drawn += [plots.histograms(rates, name[-_LONGEST_TITLE:]) for name, rates in curves]
        first = next(iter(self.systems))
        if self.systems[first].searched and (len(self.systems) == 1 or method):
            chosen = metrics["threshold"]["value"] if "threshold" in metrics else None
            rates = rates_by_threshold(self.systems[first])
            drawn.append(plots.against_threshold({"": rates}, chosen))
        pages.render(
            "comparing.html",
            folder / "report.html",
            for_print=for_print,
            synthetic=False,
            tables=tables.of_score_files(metrics),
            metrics=metrics,
            method=method,
            plots=drawn,
        )
        write_json(folder / "metrics.json", metrics)

    def _estimate(self, name: str, resamples: Resamples) -> dict[str, Estimate]:
        verify, identify, _ = self.thresholds.get(name, Thresholds())
        defaults = Defaults(None, identify.value) if identify else None
        return estimate(self.systems[name], resamples, verify, defaults)

    def _facts(self, name: str) -> dict[str, Any]:
        """What has no interval."""
        scores = self.systems[name]
        facts: dict[str, Any] = {"counts": _counts(scores)}
        if self.llrs:
            facts["cllr"] = cllr(scores.rates.genuine, scores.rates.impostor)
            facts["min_cllr"] = min_cllr(scores.rates.genuine, scores.rates.impostor)
        if scores.searched:
            enrolled = len({reference.subject for reference in scores.references})
            facts["cmc"] = scores.cmc(min(LONGEST_CMC, enrolled)).tolist()
        verify, identify, _ = self.thresholds.get(name, Thresholds())
        if verify:
            facts["threshold"] = verify._asdict()
        if identify:
            facts["identify_threshold"] = identify._asdict()
        return facts

    def _remarks(self) -> list[str]:
        first = next(iter(self.systems))
        remarks = list(self.remarks)
        for name, scores in self.systems.items():
            remarks += scores.remarks
            if scores.anonymous:
                remarks.append(
                    f"{name} names no subjects, so its intervals take its rows as independent "
                    "and are too narrow. Rows are paired with another such file's by their order."
                )
            elif name != first and _pairs_hash(scores) != _pairs_hash(self.systems[first]):
                remarks.append(
                    f"{name} and {first} do not list the same comparisons, so their difference "
                    "may lie in the data. Subjects of the same name are resampled together."
                )
        return list(dict.fromkeys(remarks))


def _calibration_remarks(systems: Mapping[str, Any]) -> list[str]:
    if not (names := [name for name, own in systems.items() if own.get("cllr", 0) > 1]):
        return []
    return [
        f"A Cllr above 1 is worse than no answer: do not trust the LLRs of {', '.join(names)}. "
        "Calibrate on people like the tested ones, on whom no matcher was trained."
    ]


def _counts(scores: Scores) -> dict[str, int]:
    rates = scores.rates
    return {
        "genuine": rates.genuine_count,
        "impostor": rates.impostor_count,
        "failed": rates.failed_count,
    }


def _pairs_hash(scores: Scores) -> int:
    """The same for files that compare the same probes with the same subjects, in any order."""
    probes = np.array([hash((t.subject, t.name)) for t in scores.probes], np.int64)
    references = np.array([hash(t.subject) for t in scores.references], np.int64)
    sums = [probes[tile.probes] @ references[tile.references] for tile in scores.tiles()]
    return int(np.sum(sums))  # It overflows, as a hash may.
