"""A gallery's own templates are impostors to each other, so they check the model's thresholds.

Whatever raises the scores of strangers, be it another camera or dirt on the sensor, raises these.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bioml.jobs.match.comparisons import scan
from bioml.jobs.match.thresholds import PLAIN_RATE, Calibration
from bioml.jobs.recipe import Comparison

MOST_TEMPLATES = 256
_MOST_PROBES = 32
_SUBJECTS_A_DOUBLE = 4  # More often than this, a plain match is not one person under two names.


class Enrolled(NamedTuple):
    subject: str
    seen: bool  # whether the model has learned from the image
    template: np.ndarray


def evenly(count: int, most: int = MOST_TEMPLATES) -> list[int]:
    """Up to `most` of the numbers below `count`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def checked_by(
    cohort: Sequence[Enrolled], calibration: Calibration, comparison: Comparison
) -> Calibration:
    """The calibration, raised if the cohort's subjects are more alike than it allows."""
    unseen = [entry for entry in cohort if not entry.seen]
    references = [unseen[n] for n in evenly(len(unseen))]
    names, subjects = np.unique([entry.subject for entry in references], return_inverse=True)
    if len(names) < 2:
        return calibration
    templates = np.stack([entry.template for entry in references])
    probes = evenly(len(references), _MOST_PROBES)
    width = comparison.tile[1]
    tiles = (templates[start : start + width] for start in range(0, len(templates), width))
    scores = np.hstack(list(scan(comparison, list(templates[probes]), tiles)))

    first, second = np.meshgrid(subjects[probes], subjects, indexing="ij")
    pairs = np.minimum(first, second) * len(names) + np.maximum(first, second)
    impostor = (first != second) & np.isfinite(scores)
    doubles = np.unique(pairs[impostor & (scores >= calibration.threshold(PLAIN_RATE))])
    count = len(np.unique(subjects[probes]))
    if len(doubles) <= max(1, count // _SUBJECTS_A_DOUBLE):
        impostor &= ~np.isin(pairs, doubles)
    raised = calibration.unseen.raised_to(scores[impostor], count)
    return calibration.model_copy(update={"unseen": raised})
