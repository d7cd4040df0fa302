"""A matcher's metrics for each group of probes, by a column of the manifest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bioml.data.manifests import cell_of
from bioml.data.samples import Sample
from bioml.evaluation.metrics import Chosen, Defaults, summarize
from bioml.evaluation.scores import Scores, Template
from bioml.runtime.errors import InputError

MOST_GROUPS = 50
SHOWN = "rank1", "eer", "verify_fmr", "verify_fnmr", "fmr", "fnmr", "fpir", "fnir"


def check_column(column: str, probes: Sequence[Sample]) -> None:
    values = {cell_of(sample, column) for sample in probes} - {""}
    if not values:
        raise InputError(f"breakdown: no probe has a '{column}': name a column of the manifest")
    if len(values) > MOST_GROUPS:
        raise InputError(
            f"breakdown: '{column}' has {len(values)} values, over the limit of {MOST_GROUPS}: "
            "put them in groups"
        )


def break_down(
    column: str,
    splits: Sequence[Scores],
    chosen: Chosen | None,
    seed: int,
    defaults: Sequence[Defaults | None],
) -> list[dict[str, Any]]:
    """Each group's probes meet every reference, at the whole test's thresholds."""
    values = [np.array([_value(probe, column) for probe in scores.probes]) for scores in splits]
    groups = []
    for value in np.unique(np.concatenate(values)).tolist():
        parts = [scores.of_probes(own == value) for scores, own in zip(splits, values, strict=True)]
        group = {"value": value, "probes": sum(len(part.probes) for part in parts)}
        usable = [n for n, part in enumerate(parts) if _has_both_kinds(part)]
        if usable:
            found = summarize(
                [parts[n] for n in usable], chosen, seed, [defaults[n] for n in usable]
            )
            group |= {name: found[name] for name in (*found["intervals"], "intervals")}
        groups.append(group)
    return groups


def _value(probe: Template, column: str) -> str:
    """The images of one template may differ."""
    return ", ".join(sorted({cell_of(sample, column) for sample in probe.samples}))


def _has_both_kinds(scores: Scores) -> bool:
    return bool(len(scores.rates.genuine) and len(scores.rates.impostor))
