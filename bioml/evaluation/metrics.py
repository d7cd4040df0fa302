"""The figures of a matching experiment, as `metrics.json` holds them. Rates are fractions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from bioml.config import Settings
from bioml.errors import InputError
from bioml.evaluation.intervals import confidence_intervals
from bioml.evaluation.rates import FMR_TARGETS, ErrorRates
from bioml.evaluation.trials import Trials

LONGEST_CMC = 20


class Threshold(Settings):
    """Choose a threshold on a score file, or else on the `val` rows: at an FMR, or else the EER."""

    scores: str | None = Field(default=None, min_length=1)
    fmr: float | None = Field(default=None, gt=0, lt=1)


class Chosen(NamedTuple):
    value: float
    rule: str


def choose_threshold(rates: ErrorRates, settings: Threshold, source: str) -> Chosen:
    if settings.fmr is None:
        return Chosen(rates.eer_threshold(), f"the EER of {source}")
    value = rates.threshold_at_fmr(settings.fmr)
    if value is None:
        raise InputError(
            f"{source}: {rates.impostor_count} impostor scores are too few for "
            f"threshold.fmr={settings.fmr:g}: raise it"
        )
    return Chosen(value, f"FMR {100 * settings.fmr:g}% on {source}")


def summarize(splits: Sequence[Trials], chosen: Chosen | None, seed: int) -> dict[str, Any]:
    """Each figure's mean over the splits, its interval, and every split's own figures."""
    figures = [_figures(trials, chosen) for trials in splits]
    means = {
        name: None
        if any(f[name] is None for f in figures)
        else float(np.mean([f[name] for f in figures]))
        for name in figures[0]
    }
    intervals = confidence_intervals(splits, seed)
    longest = min(LONGEST_CMC, *(len({t.subject for t in trials.references}) for trials in splits))
    return {
        **means,
        "threshold": chosen and chosen._asdict(),
        "intervals": {
            name: list(pair) for name, pair in intervals.items() if means[name] is not None
        },
        "cmc": np.mean([trials.cmc(longest) for trials in splits], axis=0).tolist(),
        "splits": [f | _counts(trials) for f, trials in zip(figures, splits, strict=True)],
    }


def _figures(trials: Trials, chosen: Chosen | None) -> dict[str, Any]:
    rates = trials.rates
    complete = (
        len(rates.genuine) + len(rates.impostor) == rates.genuine_count + rates.impostor_count
    )
    figures = {
        "eer": rates.eer(),
        "eer_acquired": (rates if complete else rates.acquired()).eer(),
        "eer_threshold": rates.eer_threshold(),
        "rank1": float(trials.cmc(1)[0]),
        **{f"fnmr_at_fmr_{target:g}": rates.fnmr_at_fmr(target) for target in FMR_TARGETS},
    }
    if chosen:
        fmr, fnmr = float(rates.fmr(chosen.value)), float(rates.fnmr(chosen.value))
        matched = float(trials.matching_rate(np.array([chosen.value]))[0])
        figures |= {"fmr": fmr, "fnmr": fnmr, "hter": (fmr + fnmr) / 2, "matching_rate": matched}
    return figures


def _counts(trials: Trials) -> dict[str, int]:
    return {
        "subjects": len({template.subject for template in (*trials.probes, *trials.references)}),
        "probes": len(trials.probes),
        "references": len(trials.references),
        "genuine": trials.rates.genuine_count,
        "impostor": trials.rates.impostor_count,
    }
