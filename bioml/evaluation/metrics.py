"""The figures of a matching experiment, as `metrics.json` holds them. Rates are fractions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bioml.evaluation.intervals import Resamples, interval
from bioml.evaluation.rates import FMR_TARGETS, ErrorRates
from bioml.evaluation.trials import Trials
from bioml.runtime.errors import InputError

LONGEST_CMC = 20


class Chosen(NamedTuple):
    value: float
    rule: str


class Defaults(NamedTuple):
    """The thresholds that a gallery of a split's enrolled images would use."""

    verify: float
    identify: float


def choose_threshold(rates: ErrorRates, fmr: float | None, source: str) -> Chosen:
    """At that FMR, or else at the EER."""
    if fmr is None:
        return Chosen(rates.eer_threshold(), f"the EER of {source}")
    value = rates.threshold_at_fmr(fmr)
    if value is None:
        raise InputError(
            f"{source}: {rates.impostor_count} impostor scores are too few for "
            f"threshold.fmr={fmr:g}: raise it"
        )
    return Chosen(value, f"FMR {100 * fmr:g}% on {source}")


def summarize(
    splits: Sequence[Trials],
    chosen: Chosen | None,
    seed: int,
    by_split: Sequence[Defaults | None] = (),
) -> dict[str, Any]:
    """Each figure's mean over the splits, its interval, and every split's own figures."""
    resamples = Resamples(set[str]().union(*(trials.owners for trials in splits)), seed)
    figures, resampled = [], []
    for trials, defaults in zip(splits, by_split or [None] * len(splits), strict=True):
        shares = _shares(trials, defaults)
        figures.append(
            _figures(trials, chosen, defaults)
            | {name: float(np.mean(values)) for name, (_, values) in shares.items()}
        )
        resampled.append(
            resamples.verification(trials)
            | {name: resamples.mean(*share) for name, share in shares.items()}
        )
    common = [name for name in figures[0] if all(name in f for f in figures)]
    means = {
        name: None if None in (values := [f[name] for f in figures]) else float(np.mean(values))
        for name in common
    }
    intervals = {
        name: interval(np.ma.masked_invalid([r[name] for r in resampled]).mean(0).compressed())
        for name in resampled[0]
        if means.get(name) is not None
    }
    longest = min(LONGEST_CMC, *(len({t.subject for t in trials.references}) for trials in splits))
    return {
        **means,
        "threshold": chosen and chosen._asdict(),
        "intervals": {name: ends for name, ends in intervals.items() if ends},
        "cmc": np.mean([trials.cmc(longest) for trials in splits], axis=0).tolist(),
        "splits": [
            {name: f[name] for name in common} | _counts(trials)
            for f, trials in zip(figures, splits, strict=True)
        ],
    }


def verification_figures(rates: ErrorRates) -> dict[str, Any]:
    complete = (
        len(rates.genuine) + len(rates.impostor) == rates.genuine_count + rates.impostor_count
    )
    return {
        "eer": rates.eer(),
        "eer_acquired": (rates if complete else rates.acquired()).eer(),
        "eer_threshold": rates.eer_threshold(),
        **{f"fnmr_at_fmr_{target:g}": rates.fnmr_at_fmr(target) for target in FMR_TARGETS},
    }


def _figures(trials: Trials, chosen: Chosen | None, defaults: Defaults | None) -> dict[str, Any]:
    rates, figures = trials.rates, verification_figures(trials.rates)
    if chosen:
        fmr, fnmr = float(rates.fmr(chosen.value)), float(rates.fnmr(chosen.value))
        matched = float(trials.matching_rate(np.array([chosen.value]))[0])
        figures |= {"fmr": fmr, "fnmr": fnmr, "hter": (fmr + fnmr) / 2, "matching_rate": matched}
    if defaults:
        figures |= {
            "verify_fmr": float(rates.fmr(defaults.verify)),
            "verify_fnmr": float(rates.fnmr(defaults.verify)),
        }
    if trials.open_set:
        figures["fnir_at_fpir_0.01"] = trials.open_set.fnmr_at_fmr(0.01)
    return figures


def _shares(trials: Trials, defaults: Defaults | None) -> dict[str, tuple[list[str], np.ndarray]]:
    """Figures that are means over probes: each one's people and values."""
    ranks, owners = trials.identification[0], np.array([t.owner for t in trials.probes])
    stranger = np.isnan(ranks)
    shares = {"rank1": (~stranger, ranks == 1)}
    if defaults and trials.open_set:
        accepted = trials.searches >= defaults.identify
        shares |= {"fpir": (stranger, accepted), "fnir": (~stranger, ~accepted)}
    return {name: (owners[own].tolist(), hits[own]) for name, (own, hits) in shares.items()}


def _counts(trials: Trials) -> dict[str, int]:
    return {
        "subjects": len({template.subject for template in (*trials.probes, *trials.references)}),
        "probes": len(trials.probes),
        "strangers": trials.open_set.impostor_count if trials.open_set else 0,
        "references": len(trials.references),
        "genuine": trials.rates.genuine_count,
        "impostor": trials.rates.impostor_count,
    }
