"""Impostors' scores on people whom a fit has not seen, for a model's default thresholds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bioml.data.looks import fit_look
from bioml.data.protocols import Split, evenly_by_subject, shuffled_owners
from bioml.data.samples import Sample
from bioml.jobs import pipeline
from bioml.jobs.calibration import HASH_DIGITS, VERIFY_RATE, Calibration, closeness, fit_impostors
from bioml.jobs.job import Cache, Fitted
from bioml.jobs.pipeline import Recipe
from bioml.runtime.config import RunConfig
from bioml.runtime.progress import log

_MOST_IMAGES = 400
_MOST_SEEN_IMAGES = 200
_MOST_HELD_OUT = 60  # people
_ENOUGH_VAL = 10  # people
_LEAST_PAIRS = 6


class _Side(NamedTuple):
    samples: list[Sample]
    templates: list[np.ndarray]


def calibrate(
    recipe: Recipe,
    model: Fitted,
    split: Split,
    fit: Callable[[Split], Fitted],
    config: RunConfig,
    cache: Cache | None,
) -> Calibration | None:
    """`fit` learns again without some people, if it must. None if there are too few."""

    def side(fitted: Fitted, samples: Sequence[Sample], most: int) -> _Side:
        values = pipeline.extract(recipe, fitted, evenly_by_subject(samples, most), cache).values
        return _Side(list(values), list(values.values()))

    known, strangers = (
        _divide(split, config.seed) if recipe.learned else ([], split.training + split.val)
    )
    judge, best = model, recipe.comparison.best
    if recipe.learned and len(known) < len(split.training):
        if min(len({s.subject for s in part}) for part in (known, strangers)) < 2:
            return None
        count = len({sample.owner for sample in strangers})
        log.info(f"Fitting again without {count} people, whose scores will set the thresholds")
        judge = fit(Split(known, [], [], [], ""))
    unseen, seen = side(judge, strangers, _MOST_IMAGES), side(judge, known, _MOST_SEEN_IMAGES)
    shift = None
    if judge is not model:
        # A projection's distances grow or shrink with the number of images that it was fitted on.
        again = side(model, seen.samples, _MOST_SEEN_IMAGES)
        stored, fresh = (closeness(_scores(recipe, s, s), best) for s in (again, seen))
        shift = float(np.median(stored) - np.median(fresh)) if len(stored) and len(fresh) else 0.0
    people = len({sample.owner for sample in unseen.samples})
    against_unseen, against_seen = (
        fit_impostors(scores, people, best, shift) if len(scores) >= _LEAST_PAIRS else None
        for scores in (_scores(recipe, unseen, other) for other in (unseen, seen))
    )
    if not against_unseen:
        return None
    # Synthetic images say nothing of how real ones look.
    samples = (unseen.samples + seen.samples) * bool(config.data)
    rois = pipeline.Extractor(recipe, judge, cache).outcomes(samples, 0)
    images = [recipe.acquisition.image(roi) for roi in rois]
    look = fit_look(images) if images else None
    found = Calibration(
        unseen=against_unseen,
        seen=against_seen,
        synthetic=not images,
        look=look,
        images=tuple(sample.digest[:HASH_DIGITS] for sample in unseen.samples),
    )
    if len(genuine := _scores(recipe, unseen, unseen, genuine=True)):
        least = closeness(np.array([found.threshold(VERIFY_RATE)]), best)
        rejected = np.mean(closeness(genuine, best) + (shift or 0) < least)
        cure = ": for a gallery, train the best recipe on more people" * bool(rejected > 0.25)
        log.info(
            f"Set thresholds on {people} people. Of new people's genuine pairs, "
            f"verify would reject about {rejected:.0%}{cure}."
        )
    return found


def _divide(split: Split, seed: int) -> tuple[list[Sample], list[Sample]]:
    """The `val` people if there are enough of them, or else some of those who train."""
    owners = shuffled_owners(split.training, seed)
    others = {sample.owner for sample in split.val} - set(owners)
    if len(others) >= _ENOUGH_VAL:
        return split.training, [sample for sample in split.val if sample.owner in others]
    held_out = set(owners[: min(len(owners) // 2, _MOST_HELD_OUT)])
    known, strangers = ([s for s in split.training if (s.owner in held_out) == n] for n in (0, 1))
    return known, strangers


def _scores(
    recipe: Recipe, probes: _Side, references: _Side, *, genuine: bool = False
) -> np.ndarray:
    if not (probes.samples and references.samples):
        return np.zeros(0)
    wanted = np.equal.outer(*([s.subject for s in own] for own, _ in (probes, references)))
    wanted = wanted == genuine
    wanted = np.triu(wanted, 1) if probes is references else wanted
    return pipeline.compare(recipe.comparison, probes[1], references[1], wanted)[wanted]
