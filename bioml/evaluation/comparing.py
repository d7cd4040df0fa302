"""Anyone's score files, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonpath
from pathlib import Path
from typing import Any

import numpy as np

from bioml.evaluation.intervals import Resamples, as_metrics
from bioml.evaluation.metrics import estimate
from bioml.evaluation.score_files import from_rows
from bioml.evaluation.score_lists import pair_lists
from bioml.evaluation.score_text import read_rows
from bioml.evaluation.scores import Scores
from bioml.runtime.errors import InputError
from bioml.runtime.files import write_json

_BACKWARDS = 0.6  # An EER above this is far worse than chance.
_LONGEST_TITLE = 40


@dataclass(frozen=True)
class ScoreComparison:
    """The scores of several systems, by name. The others are compared with the first."""

    systems: dict[str, Scores]
    seed: int = 0

    @classmethod
    def of(cls, paths: Sequence[Path]) -> "ScoreComparison":
        """Each file is a system, but for pyeer's lists, of which two make one."""
        names = _names(paths)
        systems = {}
        lists = {}
        for name, path in zip(names, paths, strict=True):
            rows = read_rows(path)
            if rows.width == 1:
                lists[name] = rows["score"].to_numpy()
            else:
                systems[name] = from_rows(rows, path)
        systems |= pair_lists(lists)
        for name, scores in systems.items():
            if scores.rates.acquired().eer() > _BACKWARDS:
                raise InputError(
                    f"{name}: impostors score higher than genuine pairs: negate distances"
                )
        return cls({name: systems[name] for name in names if name in systems})

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The first system's metrics; each one's under `systems`; and each less the first's."""
        people = [owner for scores in self.systems.values() for owner in scores.owners]
        resamples = Resamples(people, self.seed)
        estimates = {name: estimate(scores, resamples) for name, scores in self.systems.items()}
        systems = {
            name: as_metrics(estimates[name]) | {"counts": _counts(scores)}
            for name, scores in self.systems.items()
        }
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
            "remarks": self._remarks(),
        }

    def write(self, folder: Path) -> None:
        from bioml.evaluation.report import pages, plots  # Matplotlib is slow to import.

        curves = [(name, scores.rates) for name, scores in self.systems.items()]
        histograms = [plots.histograms(rates, name[-_LONGEST_TITLE:]) for name, rates in curves]
        pages.render(
            "comparing.html",
            folder / "report.html",
            synthetic=False,
            metrics=self.metrics,
            plots=[*plots.trade_offs(curves), *histograms],
        )
        write_json(folder / "metrics.json", self.metrics)

    def _remarks(self) -> list[str]:
        first = next(iter(self.systems))
        remarks: list[str] = []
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
        return remarks


def _names(paths: Sequence[Path]) -> list[str]:
    """As much of each path as tells it from the others."""
    whole = [path.absolute() for path in paths]
    top = commonpath([path.parent for path in whole])
    names: list[str] = []
    for number, path in enumerate(whole, 1):
        name = path.relative_to(top).as_posix()
        names.append(f"{name} ({number})" if name in names else name)
    return names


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
