"""The matching job: score the splits of a protocol with a recipe."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from bioml import pipeline
from bioml.config import RunConfig, Settings
from bioml.data.acquisition import save_pictures
from bioml.data.protocols import Protocol, Split, make_splits
from bioml.data.samples import Sample, find_images, load_samples
from bioml.errors import InputError
from bioml.evaluation.locating import (
    MASK_FIGURES,
    Case,
    LocatingResults,
    check_masks,
    keep_worst_pictures,
)
from bioml.evaluation.matching import MatchResults
from bioml.evaluation.metrics import Threshold, choose_threshold
from bioml.evaluation.scores import read_rates
from bioml.evaluation.trials import Template, Trials, make_templates
from bioml.job import Cache, Experiment, Fitted, Modality, make_cache, refit_remark
from bioml.pipeline import Features, Recipe
from bioml.progress import say

MOST_COMPARISONS = 400_000_000


class Synthetic(Settings):
    subjects: int = Field(default=30, ge=2, le=2000)
    images: int = Field(default=6, ge=2, le=50)


class MatchConfig(RunConfig):
    EVALUATION_KEYS: ClassVar = RunConfig.EVALUATION_KEYS | {"synthetic", "protocol", "threshold"}
    PATH_KEYS: ClassVar[tuple[str, ...]] = ("data", "threshold.scores")

    synthetic: Synthetic = Synthetic()
    protocol: Protocol = Protocol()
    threshold: Threshold = Threshold()


def matching_modality(
    config: type[MatchConfig],
    recipe: Callable[[Any], Recipe],
    synthesize: Callable[[Synthetic, int], list[Sample]],
    *,
    headline: tuple[str, ...] = (),
) -> Modality:
    def samples(config: MatchConfig) -> list[Sample]:
        if config.data is None:
            return synthesize(config.synthetic, config.seed)
        return load_samples(Path(config.data))

    def predict(config: MatchConfig, model: Fitted, path: Path, folder: Path) -> None:
        acquire = recipe(config).acquirer(model)
        save_pictures(folder, acquire.apply(acquire.draw, Sample(path.name, path)))

    return Modality(
        config=config,
        load_samples=samples,
        experiment=lambda config, samples, cache, _: MatchExperiment(
            config, samples, cache, recipe(config)
        ),
        learned_stages=lambda config: recipe(config).learned,
        find_inputs=lambda path: find_images(path) if path.is_dir() else [path],
        predict=predict,
        headline=("rank1", "eer", "fnmr_at_fmr_0.001", "fta", *headline),
    )


@dataclass(frozen=True)
class MatchExperiment(Experiment):
    config: MatchConfig
    recipe: Recipe

    @property
    def splits(self) -> list[Split]:
        return make_splits(self.samples, self.config.protocol, self.config.seed)

    def train(self, workdir: Path) -> Fitted:
        return self._fit(self.splits[0], self.cache)

    def evaluate(self, model: Fitted, workdir: Path) -> MatchResults | LocatingResults:
        splits, threshold = self.splits, self.config.threshold
        all_pairs = self.config.protocol.pairs == "all" or not splits[0].enroll
        tested = splits[0].enroll + splits[0].probe
        if len({s.subject for s in tested}) == len(tested) and self._with_masks(tested):
            # With one image a subject there is nothing to match, but masks can be judged.
            fitted = self._fit(splits[0], None) if model.has_seen(splits[0]) else model
            cases = self._mask_cases(splits[0], fitted)
            if cases:
                return LocatingResults(
                    "masks alone, as no subject has two images", [], [], cases, {}, MASK_FIGURES
                )
        for split in splits:
            self._check(split, all_pairs)
        chosen, remarks = None, []
        if threshold.scores:
            rates, subjects = read_rates(Path(threshold.scores))
            chosen = choose_threshold(rates, threshold, threshold.scores)
            if shared := subjects & {sample.subject for split in splits for sample in split.probe}:
                remarks.append(
                    f"{len(shared)} tested subjects, such as {min(shared)}, have namesakes in "
                    "threshold.scores. If they are the same, its error rates are too good."
                )
        elif threshold.fmr and not splits[0].val:
            raise InputError(
                "threshold.fmr needs scores to choose on: add val rows or threshold.scores"
            )
        cache = make_cache() if self.cache is None and len(splits) > 1 else self.cache
        failures: dict[Sample, str] = {}
        trials, cases, refits = [], [], 0
        for number, split in enumerate(splits, 1):
            if len(splits) > 1 and self.cache is None:
                say(f"Split {number} of {len(splits)}")
            stale = model.has_seen(split)
            fitted = self._fit(split, cache) if stale else model
            refits, split = refits + stale, self._as_tested(split)
            features = pipeline.extract(
                self.recipe, fitted, split.enroll + split.probe + split.val, cache
            )
            failures |= features.failures
            remarks += [*fitted.remarks, *_warnings(split, fitted, all_pairs)]
            trials.append(self._trials(features, split.probe, split.enroll, all_pairs, "tested"))
            cases += self._mask_cases(split, fitted)
            if number == 1:
                shown = fitted
                if split.val and not chosen:
                    rates = self._trials(features, split.val, [], True, "val").rates
                    chosen = choose_threshold(rates, threshold, "all pairs of the val rows")
        keep_worst_pictures(cases)
        remarks += refit_remark(refits, len(splits))
        return MatchResults(
            trials=trials,
            failures=failures,
            chosen=chosen,
            protocol=splits[0].description + "; all pairs of images" * all_pairs,
            remarks=list(dict.fromkeys(remarks)),
            explain=lambda sample: pipeline.explain(self.recipe, shown, sample),
            acquire=self.recipe.acquirer(shown),
            masks=LocatingResults("", [], [], cases, {}, MASK_FIGURES) if cases else None,
        )

    def _as_tested(self, split: Split) -> Split:
        """A modality may alter the images, to test under a disturbance."""
        return split

    def _with_masks(self, samples: list[Sample]) -> list[Sample]:
        return [s for s in samples if s.mask is not None and self.recipe.acquisition.segment]

    def _mask_cases(self, split: Split, fitted: Fitted) -> list[Case]:
        unseen = [s for s in split.enroll if s.digest not in fitted.trained_on] + split.probe
        return check_masks(self.recipe.acquirer(fitted), self._with_masks(unseen))

    def _fit(self, split: Split, cache: Cache | None) -> Fitted:
        if self.recipe.learned and not split.training:
            raise InputError(f"{self.source} has nothing to train on: mark rows as train or enroll")
        return pipeline.fit(self.recipe, split.training, cache)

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
        if all_pairs:
            probes = references = [Template(sample.name, [sample]) for sample in enroll + probe]
        else:
            probes, references = make_templates(probe), make_templates(enroll)
        scores = _template_scores(self.recipe, features, probes, references, all_pairs)
        trials = Trials(probes, references, scores, all_pairs)
        if not (len(trials.rates.genuine) and len(trials.rates.impostor)):
            failed = [f"{s.name}: {reason}" for s, reason in features.failures.items()]
            why = f"; {len(failed)} images failed, such as {failed[0]}" if failed else ""
            raise InputError(
                f"{self.source}: the {role} images must give both genuine and impostor scores: "
                f"use two or more subjects, and one of them on both sides{why}"
            )
        return trials


def _warnings(split: Split, fitted: Fitted, all_pairs: bool) -> Iterator[str]:
    known = {sample.digest for sample in split.train + split.enroll}
    if copies := [sample.name for sample in split.probe if sample.digest in known]:
        yield (
            f"{len(copies)} probes, such as {copies[0]}, are copies of enrolled or training files, "
            "so these figures are too good."
        )
    enrolled = {sample.subject for sample in split.enroll}
    if not all_pairs and (
        strangers := [s.subject for s in split.probe if s.subject not in enrolled]
    ):
        yield (
            f"{len(strangers)} probes have no enrolled subject, such as {strangers[0]}. "
            "They count as impostors only, and not in rank-1."
        )
    if all_pairs and {sample.digest for sample in split.enroll} & set(fitted.trained_on):
        yield "The pairs include the training images, so these figures are too good."


def _template_scores(
    recipe: Recipe,
    features: Features,
    probes: list[Template],
    references: list[Template],
    all_pairs: bool,
) -> np.ndarray:
    """The best score between two templates' images; nan if either has none that could be used."""
    values, places = [], []
    for side in (probes, references):
        usable = [(n, s) for n, t in enumerate(side) for s in t.samples if s in features.values]
        values.append([features.values[sample] for _, sample in usable])
        places.append(np.unique(np.array([n for n, _ in usable], int), return_index=True))
    scores = np.full((len(probes), len(references)), np.nan, np.float32)
    if all(values):
        best = pipeline.compare(recipe.comparison, values[0], values[1], above_diagonal=all_pairs)
        if all_pairs:
            best = np.where(np.tri(len(best), dtype=bool), best.T, best)
        for axis, (_, starts) in enumerate(places):
            if len(starts) < best.shape[axis]:
                best = np.maximum.reduceat(best, starts, axis=axis)
        scores[np.ix_(places[0][0], places[1][0])] = best
    return scores
