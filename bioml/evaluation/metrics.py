"""The metrics of a matcher, as `metrics.json` holds them. Rates are fractions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bioml.evaluation.curves import resample_curves
from bioml.evaluation.intervals import (
    Draws,
    Estimate,
    Resampler,
    Resamples,
    as_metrics,
    average,
    seeded,
)
from bioml.evaluation.rates import TARGETS, ErrorRates
from bioml.evaluation.scores import Scores
from bioml.runtime.errors import InputError

LONGEST_CMC = 20
FPIR_TARGET = 0.01
_CURVE_POINTS = 200


class Chosen(NamedTuple):
    """A threshold, and in words how it was chosen."""

    value: float
    rule: str


class Defaults(NamedTuple):
    """The thresholds that a gallery of a split's enrolled images would use."""

    verify: float | None  # Score files have none.
    identify: float


def choose_threshold(rates: ErrorRates, fmr: float | None, source: str) -> Chosen:
    """At that FMR, or else at the EER."""
    if fmr is None:
        return Chosen(rates.eer_threshold(), f"the EER of {source}")
    value = rates.acquired().threshold_at_far(fmr)
    if value is None:
        raise InputError(
            f"{source}: {len(rates.impostor)} impostor scores are too few for "
            f"threshold.fmr={fmr:g}: raise it"
        )
    return Chosen(value, f"FMR {100 * fmr:g}% on {source}")


def summarize(
    splits: Sequence[Scores],
    chosen: Chosen | None,
    seed: int,
    defaults: Sequence[Defaults | None] = (),
) -> dict[str, Any]:
    """Each metric's mean over the splits, its interval, and every split's own metrics."""
    by_split = estimate_splits(splits, seeded(seed), chosen, defaults)
    means = over_splits(by_split)
    enrolled = [len({template.subject for template in scores.references}) for scores in splits]
    longest = min(LONGEST_CMC, *enrolled)
    return {
        **as_metrics(means),
        "threshold": chosen._asdict() if chosen else None,
        "cmc": np.mean([scores.cmc(longest) for scores in splits], axis=0).tolist(),
        "splits": [
            {name: own[name].value for name in means} | _counts(scores)
            for own, scores in zip(by_split, splits, strict=True)
        ],
    }


def estimate_splits(
    splits: Sequence[Scores],
    resampler: Resampler,
    chosen: Chosen | None,
    defaults: Sequence[Defaults | None],
) -> list[dict[str, Estimate]]:
    """The splits share their draws."""
    resamples = resampler([owner for scores in splits for owner in scores.owners])
    return [
        estimate(scores, resamples.for_split(len(scores.owners)), chosen, own_defaults)
        for scores, own_defaults in zip(splits, defaults or [None] * len(splits), strict=True)
    ]


def over_splits(by_split: Sequence[dict[str, Estimate]]) -> dict[str, Estimate]:
    """The mean of each metric that all splits have."""
    common = [name for name in by_split[0] if all(name in own for own in by_split)]
    return {name: average([own[name] for own in by_split]) for name in common}


def estimate(
    scores: Scores,
    resamples: Resamples,
    chosen: Chosen | None = None,
    defaults: Defaults | None = None,
) -> dict[str, Estimate]:
    """Every metric that one set of scores can give."""
    found = _verification(scores, resamples, chosen, defaults)
    if scores.searched:
        found |= _identification(scores, resamples, chosen, defaults)
    return found


def rates_by_threshold(scores: Scores) -> dict[str, list[float]]:
    """The rates at evenly spaced thresholds, from the lowest score to the highest."""
    rates, searches = scores.rates, scores.searches
    lowest = min(rates.genuine[0], rates.impostor[0])
    highest = max(rates.genuine[-1], rates.impostor[-1])
    thresholds = np.linspace(lowest, highest, _CURVE_POINTS)
    matched = [searches.accepted(t)[searches.mated].mean() for t in thresholds.tolist()]
    return {
        "threshold": thresholds.tolist(),
        "far": rates.far(thresholds).tolist(),
        "frr": rates.frr(thresholds).tolist(),
        "fmr": rates.fmr(thresholds).tolist(),
        "fnmr": rates.fnmr(thresholds).tolist(),
        "matching_rate": np.array(matched).tolist(),
    }


def _verification(
    scores: Scores, resamples: Resamples, chosen: Chosen | None, defaults: Defaults | None
) -> dict[str, Estimate]:
    fixed = {}  # by the prefix of the metrics' names
    if chosen:
        fixed[""] = chosen.value
    if defaults and defaults.verify is not None:
        fixed["verify_"] = defaults.verify
    attempted, acquired = resample_curves(scores, resamples, list(fixed.values()))
    found = {
        "eer": attempted.eer(),
        "eer_acquired": acquired.eer(),
        "eer_threshold": Estimate(scores.rates.eer_threshold()),
    }
    for target in TARGETS:
        found[f"fnmr_at_fmr_{target:g}"] = acquired.frr_at_far(target)
        found[f"frr_at_far_{target:g}"] = attempted.frr_at_far(target)
    for prefix, threshold in fixed.items():
        found[f"{prefix}fmr"], found[f"{prefix}fnmr"] = acquired.at(threshold)
        found[f"{prefix}far"], found[f"{prefix}frr"] = attempted.at(threshold)
    if chosen:
        found["hter"] = average([found["far"], found["frr"]])
        found["hter_acquired"] = average([found["fmr"], found["fnmr"]])
    return found


def _identification(
    scores: Scores, resamples: Resamples, chosen: Chosen | None, defaults: Defaults | None
) -> dict[str, Estimate]:
    searches, mated = scores.searches, scores.searches.mated
    people = [probe.owner for probe in scores.probes]

    gallery = resamples.units(resamples.numbers(t.owner for t in scores.references))
    gallery_weight = resamples.weights[np.unique(gallery)].mean(axis=0)

    def error_rate(among: np.ndarray, wrong: np.ndarray) -> Estimate:
        """An enrolled lamb draws many probes, so errors also vary with their rivals' weights."""
        rate = resamples.share(people, among & wrong, among)
        rivals = gallery[searches.rivals[among & wrong & (searches.rivals >= 0)]]
        if rate.draws is None or not len(rivals):
            return rate
        reweighted = resamples.total(rivals, np.ones(len(rivals))) / gallery_weight
        change = rate.draws.middle * (reweighted - len(rivals)) / np.sum(among & wrong)
        return Estimate(rate.value, Draws(*np.clip(np.add(rate.draws, change), 0, 1)))

    def success_rate(right: np.ndarray) -> Estimate:
        errors = error_rate(mated, ~right).draws
        if errors is None:
            return Estimate(None)
        draws = Draws(1 - errors.high, 1 - errors.middle, 1 - errors.low)
        return Estimate(float(right[mated].mean()), draws)

    found = {"rank1": success_rate(searches.ranks == 1)}
    if chosen:
        found["matching_rate"] = success_rate(searches.accepted(chosen.value))
    if scores.open_set is None:
        return found
    if defaults:
        accepted = searches.accepted(defaults.identify)
        found["fpir"] = error_rate(~mated, accepted)
        found["fnir"] = error_rate(mated, ~accepted)
    rates = scores.open_set.rates
    fnir = Estimate(rates.frr_at_far(FPIR_TARGET))
    if fnir.value is not None and len(rates.genuine) and len(rates.impostor):
        fnir = resample_curves(scores.open_set, resamples)[0].frr_at_far(FPIR_TARGET)
    return found | {f"fnir_at_fpir_{FPIR_TARGET:g}": fnir}


def _counts(scores: Scores) -> dict[str, int]:
    return {
        "subjects": len(scores.subjects),
        "probes": len(scores.probes),
        "strangers": scores.open_set.rates.impostor_count if scores.open_set else 0,
        "references": len(scores.references),
        "genuine": scores.rates.genuine_count,
        "impostor": scores.rates.impostor_count,
    }
