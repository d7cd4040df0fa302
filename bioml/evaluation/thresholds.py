"""Thresholds for score files, chosen on their development scores."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from bioml.evaluation.metrics import Chosen, choose_threshold
from bioml.evaluation.rates import IDENTIFY_RATE, ErrorRates
from bioml.evaluation.scores import Scores
from bioml.runtime.config import Settings
from bioml.runtime.errors import InputError


class Targets(Settings):
    """The rates that the thresholds are set for. By default, the EER and an FPIR of 1%."""

    fmr: float | None = Field(default=None, gt=0, lt=1)
    fpir: float | None = Field(default=None, gt=0, lt=1)


class Thresholds(NamedTuple):
    """One system's, for a single comparison and for a search."""

    verify: Chosen | None = None
    identify: Chosen | None = None
    remarks: tuple[str, ...] = ()


def choose_thresholds(test: Scores, dev: Scores, source: str, targets: Targets) -> Thresholds:
    """`source` names `dev`. Of `test`, only the kind and the size of its gallery are read."""
    verify = choose_threshold(dev.rates, targets.fmr, source)
    if test.open_set is None:
        if targets.fpir:
            raise InputError(
                "threshold.fpir needs searches, in which every probe meets every reference, "
                "and some probes whose subject is not enrolled: unset it"
            )
        return Thresholds(verify)

    fpir = targets.fpir or IDENTIFY_RATE
    rate = f"{100 * fpir:g}%"
    value = _non_mated_searches(dev).threshold_at_far(fpir) if dev.searched else None
    if value is None:
        problem = f"{source} holds too few searches to set an FPIR of {rate}"
        if targets.fpir:
            raise InputError(f"{problem}: raise threshold.fpir")
        return Thresholds(verify, None, (f"{problem}.",))

    identify = Chosen(value, f"FPIR {rate} on {source}")
    if len(test.references) <= len(dev.references):
        return Thresholds(verify, identify)
    remark = (
        f"The test has {len(test.references):,} references, and {source} only "
        f"{len(dev.references):,}. The FPIR grows with the gallery, so expect more than {rate}."
    )
    return Thresholds(verify, identify, (remark,))


def _non_mated_searches(scores: Scores) -> ErrorRates:
    """Every probe's best score in a gallery from which its own subject is taken out."""
    best = np.full(len(scores.probes), np.nan, scores.rates.impostor.dtype)
    for tile in scores.tiles():
        impostors = tile.select(~scores.is_genuine(tile))
        np.fmax.at(best, impostors.probes, impostors.scores)
    return ErrorRates(genuine=best[:0], impostor=best)
