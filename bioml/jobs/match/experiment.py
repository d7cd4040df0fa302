"""Score the splits of a protocol with a recipe."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from bioml.data.protocols import Split, make_splits
from bioml.data.samples import Sample
from bioml.evaluation.locating import (
    MASK_FIGURES,
    Case,
    LocatingResults,
    check_masks,
    keep_worst_pictures,
)
from bioml.evaluation.matching import MatchResults
from bioml.evaluation.metrics import Chosen, Defaults, choose_threshold
from bioml.evaluation.scores import read_scores
from bioml.evaluation.trials import Trials
from bioml.jobs import pipeline
from bioml.jobs.calibration import IDENTIFY_RATE, VERIFY_RATE
from bioml.jobs.job import Cache, Experiment, Fitted, make_cache
from bioml.jobs.match.config import MatchConfig
from bioml.jobs.match.impostors import calibrate
from bioml.jobs.match.scoring import score_samples
from bioml.jobs.pipeline import Features, Recipe
from bioml.runtime.errors import InputError
from bioml.runtime.progress import log

MOST_COMPARISONS = 400_000_000


@dataclass(frozen=True)
class MatchExperiment(Experiment):
    config: MatchConfig
    recipe: Recipe = field(kw_only=True)

    def divide(self) -> list[Split]:
        return make_splits(self.samples, self.config.protocol, self.config.seed)

    def fit(self, split: Split, workdir: Path | None) -> Fitted:
        if self.recipe.learned and not split.training:
            raise InputError(f"{self.source} has nothing to train on: mark rows as train or enroll")
        return pipeline.fit(self.recipe, split.training, self._shared_cache)

    def calibrate(self, model: Fitted, split: Split | None = None) -> Fitted:
        if model.calibration:
            return model
        split, cache = split or self.splits[0], self._shared_cache
        try:
            found = calibrate(self.recipe, model, split, self._fit_part, self.config, cache)
        except InputError:  # Too few of the remaining images can be used.
            found = None
        if not found:
            log.info("Too few people train or enrol to set a gallery's thresholds.")
            return model
        return replace(model, calibration=found)

    def evaluate(self, model: Fitted, workdir: Path | None) -> MatchResults | LocatingResults:
        splits, remarks = self.splits, list[str]()
        all_pairs = self.config.protocol.pairs == "all" or not splits[0].enroll
        tested = splits[0].enroll + splits[0].probe
        if len({s.subject for s in tested}) == len(tested) and self._with_masks(tested):
            # With one image a subject there is nothing to match, but masks can be judged.
            ((split, fitted),) = self.models(model, splits[:1], workdir, remarks)
            if cases := self._mask_cases(split, fitted):
                protocol = "masks alone, as no subject has two images"
                return LocatingResults(protocol, remarks, [], cases, {}, MASK_FIGURES)
        for split in splits:
            self._check(split, all_pairs)
        chosen, dev = self._threshold_from_file(remarks), None
        cache = self._shared_cache if len(splits) > 1 else self.cache
        failures: dict[Sample, str] = {}
        trials, cases = [], []
        for number, (split, fitted) in enumerate(self.models(model, splits, workdir, remarks), 1):
            if len(splits) > 1 and self.cache is None:
                log.info(f"Split {number} of {len(splits)}")
            leaked = fitted.calibration and fitted.calibration.rests_on(split.probe)
            if (leaked or fitted is not model) and _strangers(split) and not all_pairs:
                fitted = self.calibrate(replace(fitted, calibration=None), split)
                remarks.append("The default thresholds were set afresh, without the strangers.")
            split = self._as_tested(split)
            others = split.dev.enroll + split.dev.probe if split.dev else split.val
            features = pipeline.extract(
                self.recipe, fitted, split.enroll + split.probe + others, cache
            )
            failures |= features.failures
            remarks += _warnings(split, fitted, all_pairs, bool(self.config.protocol.strangers))
            scored = self._trials(features, split.probe, split.enroll, all_pairs, "tested")
            trials.append((scored, _defaults(fitted, scored)))
            cases += self._mask_cases(split, fitted)
            if number == 1:
                shown, fmr = fitted, self.config.threshold.fmr
                if split.dev:
                    dev = self._trials(features, split.dev.probe, split.dev.enroll, False, "dev")
                    chosen = chosen or choose_threshold(dev.rates, fmr, "the dev group")
                elif split.val and not chosen:
                    rates = self._trials(features, split.val, [], True, "val").rates
                    chosen = choose_threshold(rates, fmr, "all pairs of the val rows")
        keep_worst_pictures(cases)
        acquire = self.recipe.acquirer(shown)
        return MatchResults(
            trials=[scored for scored, _ in trials],
            defaults=[thresholds for _, thresholds in trials],
            dev=dev,
            failures=failures,
            chosen=chosen,
            protocol=splits[0].description + "; all pairs of images" * all_pairs,
            remarks=list(dict.fromkeys(remarks)),
            explain=lambda sample: pipeline.explain(self.recipe, shown, sample),
            draw_roi=lambda sample: acquire.show(np.asarray(acquire(sample))),
            masks=LocatingResults("", [], [], cases, {}, MASK_FIGURES) if cases else None,
        )

    @cached_property
    def _shared_cache(self) -> Cache:
        """Calibrating goes over the training images again, as do a protocol's splits."""
        return make_cache() if self.cache is None else self.cache

    def _fit_part(self, split: Split) -> Fitted:
        return self.fit(split, None)

    def _as_tested(self, split: Split) -> Split:
        """A modality may alter the images, to test under a disturbance."""
        return split

    def _threshold_from_file(self, remarks: list[str]) -> Chosen | None:
        settings, first = self.config.threshold, self.splits[0]
        if not settings.scores:
            if settings.fmr and not (first.val or first.dev):
                raise InputError(
                    "threshold.fmr needs scores to choose on: add val rows or threshold.scores"
                )
            return None
        scores = read_scores(Path(settings.scores), np.float32)  # as they were computed
        tested = {sample.subject for split in self.splits for sample in split.probe}
        if shared := tested.intersection(scores.subjects):
            remarks.append(
                f"{len(shared)} tested subjects, such as {min(shared)}, have namesakes in "
                "threshold.scores. If they are the same, its error rates are too good."
            )
        return choose_threshold(scores.rates, settings.fmr, settings.scores)

    def _with_masks(self, samples: list[Sample]) -> list[Sample]:
        return [s for s in samples if s.mask is not None and self.recipe.acquisition.segment]

    def _mask_cases(self, split: Split, fitted: Fitted) -> list[Case]:
        seen = set(fitted.trained_on)
        unseen = [s for s in self._with_masks(split.enroll) if s.digest not in seen]
        acquire = self.recipe.acquirer(fitted)
        if not acquire.segment:
            return []
        segment = partial(acquire.apply, acquire.segment)
        return check_masks(segment, unseen + self._with_masks(split.probe))

    def _check(self, split: Split, all_pairs: bool) -> None:
        tested = len(split.enroll) + len(split.probe)
        if not (tested if all_pairs else split.probe):
            raise InputError(
                f"{self.source} has no probes: give subjects more images, or mark rows as probe"
            )
        pairs = tested**2 if all_pairs else len(split.enroll) * len(split.probe)
        if pairs > MOST_COMPARISONS:
            raise InputError(
                f"{self.source} asks for {pairs:,} comparisons, over the limit of "
                f"{MOST_COMPARISONS:,}: evaluate it in parts, or set protocol.folds"
            )

    def _trials(
        self,
        features: Features,
        probe: list[Sample],
        enroll: list[Sample],
        all_pairs: bool,
        role: str,
    ) -> Trials:
        compare = partial(pipeline.compare, self.recipe.comparison)
        trials = score_samples(compare, features.values, probe, enroll, all_pairs=all_pairs)
        if not (len(trials.rates.genuine) and len(trials.rates.impostor)):
            failed = [f"{s.name}: {reason}" for s, reason in features.failures.items()]
            why = f"; {len(failed)} images failed, such as {failed[0]}" if failed else ""
            raise InputError(
                f"{self.source}: the {role} images must give both genuine and impostor scores: "
                f"use two or more subjects, and one of them on both sides{why}"
            )
        return trials


def _defaults(model: Fitted, trials: Trials) -> Defaults | None:
    if not model.calibration:
        return None
    sizes, known = [len(template.samples) for template in trials.references], set(model.trained_on)
    seen = bool(known) and all(s.digest in known for t in trials.references for s in t.samples)
    return Defaults(
        model.calibration.threshold(VERIFY_RATE, max(sizes), seen=seen),
        model.calibration.threshold(IDENTIFY_RATE, sum(sizes), seen=seen),
    )


def _strangers(split: Split) -> list[str]:
    enrolled = {sample.subject for sample in split.enroll}
    return [sample.subject for sample in split.probe if sample.subject not in enrolled]


def _warnings(split: Split, fitted: Fitted, all_pairs: bool, open_set: bool) -> Iterator[str]:
    if not (all_pairs or open_set) and (strangers := _strangers(split)):
        yield (
            f"{len(strangers)} probes have no enrolled subject, such as {strangers[0]}. "
            "They count as impostors and as strangers, and not in rank-1."
        )
    tested = split.enroll + split.probe if all_pairs else split.probe
    if fitted.trained_on and {sample.digest for sample in tested} & set(fitted.trained_on):
        yield "The pairs include the training images, so these figures are too good."
