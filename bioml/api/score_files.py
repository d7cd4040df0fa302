"""Evaluating and fusing score files, which needs no model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from bioml.api import migrations
from bioml.evaluation.comparing import ScoreComparison
from bioml.evaluation.fusing import FusionResults
from bioml.evaluation.fusion import METHODS
from bioml.evaluation.systems import failure_code_remarks, read_systems
from bioml.evaluation.thresholds import Targets
from bioml.runtime.config import Settings, validate, with_values
from bioml.runtime.errors import InputError
from bioml.runtime.outputs import Output, require_folder

Files = str | Path | Sequence[str | Path]

_SUMMARY = "metrics.json", "report.html"


class _Threshold(Targets):
    scores: str | list[str] | None = None


class _Keys(Settings):
    """Those of a matcher's keys that have a meaning for score files."""

    seed: int = Field(default=0, ge=0)
    threshold: _Threshold = _Threshold()


def evaluate_scores(
    scores: Files,
    out: Path | None,
    *,
    dev: Files = (),
    names: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    llrs: bool = False,
    for_print: bool = False,
) -> dict[str, Any]:
    """The metrics of anyone's score files. With `out`, also a report."""
    require_folder(out, for_print)
    files = _paths(scores)
    keys, dev_files = _keys_and_dev(overrides, dev)
    inputs = [*files, *dev_files]
    output = Output(out, "evaluate-scores", migrations.files_of_comparison) if out else None
    if output:
        output.claim(_SUMMARY, inputs)
    systems = read_systems(files, dev_files, names)
    comparison = ScoreComparison.of(systems, keys.threshold, keys.seed, llrs=llrs)
    if output:
        with output.locked(), output.replacing(inputs) as scratch:
            comparison.write(scratch, comparison.metrics, for_print=for_print)
    return comparison.metrics


def fuse(
    scores: Files,
    dev: Files,
    out: str | Path | None = None,
    *,
    method: str = "logistic",
    names: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    for_print: bool = False,
) -> FusionResults:
    """Fuse score files into calibrated log-likelihood ratios (LLRs), or calibrate a single one.

    Args:
        scores: Each source's test scores. They are joined by their ids.
        dev: Each source's development scores, in the same order. Only these are fitted on.
        out: A folder for the fused scores and the report. By default nothing is written.
        method: `logistic`, `sum-z` or `sum-minmax`.
        names: For the sources, in place of their paths.
        overrides: Values of `threshold.fmr`, `threshold.fpir` and `seed`.
        for_print: Also write the plots and tables for a paper, in `print/`.

    Returns:
        Its `metrics` are those of `metrics.json`, and its `llrs(scores)` fuses new comparisons.

    Example:
        >>> header = "probe_subject_id,bio_ref_subject_id,score"
        >>> _ = (folder / "dev.csv").write_text(f"{header}\\na,a,9\\nb,b,7\\na,b,1\\nb,a,3")
        >>> _ = (folder / "test.csv").write_text(f"{header}\\nc,c,8\\nd,d,6\\nc,d,2\\nd,c,4")
        >>> fused = bioml.fuse([folder / "test.csv"], dev=[folder / "dev.csv"])
        >>> fused.metrics["min_cllr"]
        0.0
        >>> fused.llrs([[2], [8]]) > 0
        array([False,  True])
    """
    require_folder(out, for_print)
    if method not in METHODS:
        raise InputError(f"the method cannot be {method}: use {', '.join(METHODS)}")
    files = _paths(scores)
    keys, dev_files = _keys_and_dev(overrides, dev)
    if not dev_files:
        raise InputError("a fusion is fitted on development scores: give each source's as --dev")
    inputs = [*files, *dev_files]
    output = Output(Path(out), "fuse") if out else None
    if output:
        output.claim([*_SUMMARY, "scores.csv", "scores-dev.csv"], inputs)
    sources = read_systems(files, dev_files, names)
    if codes := [*failure_code_remarks(sources.test), *failure_code_remarks(sources.dev)]:
        raise InputError(codes[0])
    results = FusionResults.of(sources, method, keys.threshold, keys.seed)
    if output:
        with output.locked(), output.replacing(inputs) as scratch:
            results.write(scratch, for_print=for_print)
    return results


def _paths(files: Files) -> list[Path]:
    return [Path(files)] if isinstance(files, str | Path) else [Path(name) for name in files]


def _keys_and_dev(overrides: Mapping[str, Any] | None, dev: Files) -> tuple[_Keys, list[Path]]:
    """As for a model, `threshold.scores` may name the development scores."""
    keys = validate(_Keys, with_values({}, overrides or {}), "score files")
    if dev and keys.threshold.scores:
        raise InputError("--dev and threshold.scores say the same: give one of them")
    return keys, _paths(dev or keys.threshold.scores or ())
