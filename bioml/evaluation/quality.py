"""Error against discard: how far the FNMR falls as the samples of lowest quality are left out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bioml.data.samples import Sample
from bioml.evaluation.rates import VERIFY_RATE
from bioml.evaluation.scores import Scores, Template

Qualities = Mapping[Sample, tuple[float, str | None]]  # from 0 to 100, and the reason if it is low

_SHARES = np.arange(31) / 100


def error_against_discard(scores: Scores, qualities: Qualities) -> dict[str, Any]:
    """The threshold stays where all samples put it: at FMR 0.1%, or with too few at the EER.

    A template has the quality of its best image, and a comparison goes if either side does.
    Templates of equal quality go or stay together.
    """

    def quality_of(template: Template) -> float:
        return max((qualities[s][0] for s in template.samples if s in qualities), default=np.nan)

    rates = scores.rates.acquired()
    threshold = rates.threshold_at_far(VERIFY_RATE)
    if threshold is None:
        threshold = rates.eer_threshold()
    of_probes = np.array([quality_of(template) for template in scores.probes])
    of_references = np.array([quality_of(template) for template in scores.references])
    worse_side, rejected = [], []
    for tile in scores.tiles():
        mated = tile.select(scores.is_genuine(tile) & ~np.isnan(tile.scores))
        worse_side.append(np.minimum(of_probes[mated.probes], of_references[mated.references]))
        rejected.append(mated.scores < threshold)

    everyone = of_probes if scores.all_pairs else np.r_[of_probes, of_references]
    ranked = np.sort(everyone[~np.isnan(everyone)])
    least = ranked[np.round(_SHARES * len(ranked)).astype(int)]
    kept = np.concatenate(worse_side)[None] >= least[:, None]
    errors = kept & np.concatenate(rejected)[None]
    return {
        "threshold": threshold,
        "discarded": _SHARES.tolist(),
        "least_quality": least.tolist(),
        "fnmr": (errors.sum(axis=1) / np.maximum(kept.sum(axis=1), 1)).tolist(),
    }
