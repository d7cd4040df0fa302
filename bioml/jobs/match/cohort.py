"""A gallery's own templates are impostors to each other, so they check the model's thresholds.

Whatever raises the scores of strangers, be it another camera or dirt on the sensor, raises these.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bioml.evaluation.rates import VERIFY_RATE
from bioml.jobs.match.comparisons import scan
from bioml.jobs.match.impostors import ENROLLED_PEOPLE, FEW_ENROLLED_PEOPLE, Margin, fit_impostors
from bioml.jobs.match.thresholds import PLAIN_RATE, Calibration
from bioml.jobs.recipe import Comparison

MOST_TEMPLATES = 256
_PROBES = 32  # of those, or a tile's height if that is more
LEAST_SUBJECTS = 5  # With 3, another camera's ears still pass twice as often as they should.
_ENOUGH_SUBJECTS = 30  # to set thresholds alone
_FEW_SUBJECTS = 10  # to lower those of a recipe that learns, whose calibration model is weak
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
    """The cohort's own if it has enough people; or else the model's, raised if they are alike."""
    unseen = [entry for entry in cohort if not entry.seen]
    references = [unseen[n] for n in evenly(len(unseen))]
    names, subjects = np.unique([entry.subject for entry in references], return_inverse=True)
    if len(names) < 2:
        return calibration
    templates = np.stack([entry.template for entry in references])
    height, width = comparison.tile
    probes = evenly(len(references), max(_PROBES, height))
    tiles = (templates[start : start + width] for start in range(0, len(templates), width))
    scores = np.hstack(list(scan(comparison, list(templates[probes]), tiles)))

    first, second = np.meshgrid(subjects[probes], subjects, indexing="ij")
    pairs = np.minimum(first, second) * len(names) + np.maximum(first, second)
    impostor = (first != second) & np.isfinite(scores)
    impostor[:, probes] &= np.tri(len(probes), dtype=bool)  # each pair once
    doubles = np.unique(pairs[impostor & (scores >= calibration.threshold(PLAIN_RATE))])
    count = len(np.unique(subjects[probes]))
    if len(doubles) <= max(1, count // _SUBJECTS_A_DOUBLE):
        impostor &= ~np.isin(pairs, doubles)
    if count >= LEAST_SUBJECTS:
        calibration = calibration.allowing_for(None)
    return _with_scores(calibration, scores[impostor], count)


def _with_scores(calibration: Calibration, scores: np.ndarray, subjects: int) -> Calibration:
    def own(margin: Margin) -> Calibration:
        impostors = fit_impostors(scores, subjects, calibration.unseen.best, margin=margin)
        return calibration.model_copy(update={"unseen": impostors, "by_gallery": True})

    if subjects >= _ENOUGH_SUBJECTS and subjects > calibration.unseen.people:
        return own(ENROLLED_PEOPLE)
    raised = calibration.unseen.raised_to(scores, subjects)
    choices = [calibration.model_copy(update={"unseen": raised})]
    if calibration.seen and subjects >= _FEW_SUBJECTS:
        choices.append(own(FEW_ENROLLED_PEOPLE))
    return min(choices, key=lambda choice: choice.threshold(VERIFY_RATE))
