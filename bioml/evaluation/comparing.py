"""Anyone's score files, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonpath
from pathlib import Path
from typing import Any

import numpy as np

from bioml.evaluation.intervals import Resamples, interval
from bioml.evaluation.metrics import verification_figures
from bioml.evaluation.scores import ScoreList, read_scores
from bioml.runtime.errors import InputError
from bioml.runtime.files import write_json

_BACKWARDS = 0.6  # An EER above this is far worse than chance.


@dataclass(frozen=True)
class ScoreComparison:
    systems: dict[str, ScoreList]

    @classmethod
    def of(cls, paths: Sequence[Path]) -> "ScoreComparison":
        """Each file is named by as much of its path as tells it from the others."""
        whole = [path.absolute() for path in paths]
        top = commonpath([path.parent for path in whole])
        names = [path.relative_to(top).as_posix() for path in whole]
        names = [f"{name} ({n + 1})" if name in names[:n] else name for n, name in enumerate(names)]
        systems = dict(zip(names, map(read_scores, paths), strict=True))
        for path, system in zip(paths, systems.values(), strict=True):
            if system.rates.acquired().eer() > _BACKWARDS:
                raise InputError(
                    f"{path}: impostors score higher than genuine pairs: negate distances"
                )
        return cls(systems)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The first file's figures; each file's under `systems`; and each less the first's."""
        resamples = Resamples({name for s in self.systems.values() for name in s.subjects}, 0)
        systems: dict[str, Any] = {}
        resampled = {}
        for name, scores in self.systems.items():
            figures, resampled[name] = (
                verification_figures(scores.rates),
                resamples.verification(scores),
            )
            if scores.rank1:
                figures["rank1"] = float(np.mean(scores.rank1[1]))
                resampled[name]["rank1"] = resamples.mean(*scores.rank1)
            resampled[name] = {k: v for k, v in resampled[name].items() if figures[k] is not None}
            systems[name] = figures | {
                "intervals": {key: interval(values) for key, values in resampled[name].items()},
                "counts": {
                    "genuine": scores.rates.genuine_count,
                    "impostor": scores.rates.impostor_count,
                    "failed": int(np.isnan(scores.scores).sum()),
                },
            }
        first, *others = systems
        differences = {
            name: {
                key: {
                    "difference": systems[name][key] - systems[first][key],
                    "interval": interval(values - resampled[first][key]),
                }
                for key, values in resampled[name].items()
                if key in resampled[first]
            }
            for name in others
        }
        return systems[first] | {
            "systems": systems,
            "differences": differences,
            "remarks": self._remarks(),
        }

    def write(self, folder: Path) -> None:
        from bioml.evaluation.report import pages, plots  # Matplotlib is slow to import.

        curves = [(name, scores.rates) for name, scores in self.systems.items()]
        histograms = [plots.histograms(rates, name[-40:]) for name, rates in curves]
        drawn = [plots.det(curves), plots.roc(curves), *histograms]
        pages.render(
            "comparing.html",
            folder / "report.html",
            synthetic=False,
            metrics=self.metrics,
            plots=drawn,
        )
        write_json(folder / "metrics.json", self.metrics)

    def _remarks(self) -> list[str]:
        (first, reference), *_ = self.systems.items()
        remarks = []
        for name, scores in self.systems.items():
            if scores.pairs_hash is None:
                remarks.append(
                    f"{name} names no subjects, so its intervals take its rows as independent "
                    "and are too narrow. Rows are paired with another such file's by their order."
                )
            elif scores.pairs_hash != reference.pairs_hash:
                remarks.append(
                    f"{name} and {first} do not list the same comparisons, so their difference "
                    "may lie in the data. Subjects of the same name are resampled together."
                )
        return remarks
