"""Evaluating score files, which needs no model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bioml.api import migrations
from bioml.evaluation.comparing import ScoreComparison
from bioml.runtime.outputs import Output


def evaluate_scores(files: Sequence[Path], out: Path | None) -> dict[str, Any]:
    """The metrics of anyone's score files. With `out`, also a report."""
    if out is None:
        return ScoreComparison.of(files).metrics
    output = Output(out, "evaluate-scores", migrations.files_of_comparison)
    output.claim(["metrics.json", "report.html"], files)
    comparison = ScoreComparison.of(files)
    with output.locked(), output.writing() as scratch:
        comparison.write(scratch)
    return comparison.metrics
