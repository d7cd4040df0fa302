"""What a decision on one claim needs, with a gallery or without."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from bioml.data.samples import Sample
from bioml.jobs.extractor import Extractor
from bioml.jobs.fitted import Fitted
from bioml.jobs.match.cohort import LEAST_SUBJECTS
from bioml.jobs.match.comparisons import scan
from bioml.jobs.match.config import MatchConfig
from bioml.jobs.match.thresholds import Calibration
from bioml.jobs.outcome import Outcome
from bioml.jobs.patterns import Detail, shared_detail
from bioml.jobs.quality import Quality
from bioml.jobs.recipe import Comparison, Recipe
from bioml.runtime.config import RunConfig
from bioml.runtime.errors import AcquisitionError, InputError, UnreadableError
from bioml.runtime.progress import log

_SHARED_PATTERN = (
    "both images have the same marks at the same pixels, which may be all that is alike: "
    "capture one again, on a clean sensor and without lettering"
)


class Verification(NamedTuple):
    """An image that cannot be used has no score, a `failure`, and a quality of 0."""

    subject: str
    score: float | None
    threshold: float
    accepted: bool
    failure: AcquisitionError | None
    quality: Quality


def guarded_extractor(config: RunConfig, recipe: Recipe, fitted: Fitted) -> Extractor:
    """It keeps each image's detail, and refuses images unlike those that set the thresholds."""
    acquisition = replace(recipe.acquisition, keeps_detail=True)
    if fitted.calibration and not config.model_dump()["any_sensor"]:
        acquisition = replace(acquisition, look=fitted.calibration.look)
    return Extractor(replace(recipe, acquisition=acquisition), fitted)


class PatternCheck(NamedTuple):
    """A pattern that two images wholly share may take strangers `margin` past the `threshold`."""

    threshold: float
    margin: float

    @classmethod
    def at(cls, threshold: float, config: RunConfig, calibration: Calibration) -> "PatternCheck":
        assert isinstance(config, MatchConfig)
        return cls(threshold, config.PATTERN_GAIN * (calibration.unseen.best - threshold))

    def failure(
        self, score: float, probe: Outcome, references: Iterable[Detail | None]
    ) -> AcquisitionError | None:
        """For a match that the pattern could explain. Only a close one reads `references`."""
        if not self.threshold <= score < self.threshold + self.margin or probe.detail is None:
            return None
        shares = (shared_detail(probe.detail, one) for one in references if one is not None)
        if score < self.threshold + max(shares, default=0.0) * self.margin:
            return AcquisitionError(_SHARED_PATTERN)
        return None


def outcome_of(extractor: Extractor, sample: Sample) -> Outcome:
    """A file that is no image is bad input, and not a rejection."""
    (outcome,) = extractor.outcomes([sample])
    if isinstance(outcome.failure, UnreadableError):
        raise InputError(f"{sample.name}: {outcome.failure}")
    return outcome


def verify_pair(
    extractor: Extractor,
    comparison: Comparison,
    pair: Sequence[Sample],
    threshold: float,
    check: PatternCheck | None,
) -> Verification:
    """The first image is the reference, and gives the subject its name."""
    outcomes = [outcome_of(extractor, sample) for sample in pair]
    poorer = int(outcomes[1].quality.value < outcomes[0].quality.value)
    value, reason = outcomes[poorer].quality
    quality = Quality(value, reason and f"{pair[poorer].name}: {reason}")
    if outcomes[poorer].failure:
        failure = AcquisitionError(quality.reason)
        return Verification(pair[0].name, None, threshold, False, failure, quality)
    reference, probe = outcomes
    (scores,) = scan(comparison, [probe.value], [reference.value[None]])
    score = float(scores[0, 0])
    if check and (marked := check.failure(score, probe, [reference.detail])):
        return Verification(pair[0].name, None, threshold, False, marked, quality)
    return Verification(pair[0].name, score, threshold, score >= threshold, None, quality)


def explain_rejection(score: float | None, calibration: Calibration, rate: float) -> None:
    """Say so if only the allowance for other sensors has rejected a score."""
    own = calibration.allowing_for(None).threshold(rate)
    if score is not None and own <= score < calibration.threshold(rate):
        log.warning(
            "On another camera than the training images', strangers can score as high. "
            f"Enrol {LEAST_SUBJECTS} subjects or more; or, on that same camera, "
            f"give a threshold of {own:.3f}"
        )


def chosen_rate(rate: float | None, threshold: float | None, default: float) -> float:
    if rate is not None and threshold is not None:
        raise InputError("give a rate or a threshold, not both")
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"the threshold cannot be {threshold}: give a score")
    return default if rate is None else rate
