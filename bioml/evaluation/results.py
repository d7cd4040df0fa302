"""What the results of every job have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from bioml.data.samples import Sample
from bioml.evaluation.intervals import Estimate, Resampler
from bioml.runtime.config import RunConfig


@dataclass(frozen=True)
class Results(ABC):
    """The outcome of an evaluation. A job supplies its own metrics, tables and part of the report.

    Attributes:
        protocol: How the data was split, in words.
        remarks: What the reader of the metrics should know.
        log: The training's records, each with its `step`.
    """

    protocol: str
    remarks: list[str]
    log: list[dict[str, float]]

    template: ClassVar[str]

    def metrics(self, config: RunConfig) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        return {
            **self.measure(config.seed),
            "failures": [{"path": s.name, "reason": why} for s, why in self.failed().items()],
            "synthetic": config.data is None,
            "protocol": self.protocol,
            "remarks": self.remarks,
        }

    def curves(self) -> dict[str, list[float]]:
        """What a sweep plots of this result."""
        return self._training_curves()

    def write(
        self, folder: Path, metrics: dict[str, Any], config: RunConfig, *, for_print: bool = False
    ) -> None:
        """Write the job's tables and `report.html`."""
        from bioml.evaluation.report import pages, plots, tables  # Matplotlib is slow to import.

        self.write_tables(folder)
        pages.render(
            self.template,
            folder / "report.html",
            for_print=for_print,
            synthetic=metrics["synthetic"],
            tables=tables.of_evaluation(metrics),
            config=config,
            metrics=metrics,
            training_plots=plots.training_curves({"": self._training_curves()}),
            **self.page(metrics),
        )

    @abstractmethod
    def measure(self, seed: int) -> dict[str, Any]:
        """The job's own metrics, with `fta`, `intervals` and `counts`."""

    @abstractmethod
    def estimates(self, resampler: Resampler) -> dict[str, Estimate]:
        """The metrics that have intervals, with their draws."""

    @abstractmethod
    def failed(self) -> Mapping[Sample, str]:
        """The samples that could not be used, and why."""

    @abstractmethod
    def write_tables(self, folder: Path) -> None: ...

    @abstractmethod
    def page(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """What the job's template needs beside the metrics."""

    def _training_curves(self) -> dict[str, list[float]]:
        """Each logged value by name. One that some records lack has its own steps, `NAME step`."""
        curves = {}
        for name in dict.fromkeys(name for record in self.log for name in record):
            records = [record for record in self.log if name in record]
            curves[name] = [record[name] for record in records]
            if len(records) < len(self.log):
                curves[f"{name} step"] = [record["step"] for record in records]
        return curves
