"""How often the 95% intervals hold the truth, in simulated tests of a few people.

python -m benchmarks.coverage [--runs 1000] [--people 20 35 100] [--jobs ...] [--populations ...]

The truth is a metric's value in the whole population. For identification, it is the mean over
galleries of the tested size. `width` is the intervals' median; `spread` is the width of the middle
95% of the estimates, which no valid interval can undercut by much.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from bioml.data.samples import Sample
from bioml.evaluation.classifying import ClassResults
from bioml.evaluation.comparing import ScoreComparison
from bioml.evaluation.detecting import DetectionResults, Photo
from bioml.evaluation.locating import Case, Counts, LocatingResults
from bioml.evaluation.metrics import Chosen, Defaults, summarize
from bioml.evaluation.rates import TARGETS, ErrorRates
from bioml.evaluation.scores import Scores, Template
from bioml.evaluation.tiles import matrix_tiles

Rng = np.random.Generator
Metrics = dict[str, Any]
PAIRS = 3_000_000  # independent pairs, for the truth of verification
LARGE_TEST = 10_000  # people, for the truth of the other jobs
GALLERIES = 600


@dataclass(frozen=True)
class Population:
    """Scores are unit noise, plus effects of the people; all in units of that noise."""

    gap: float  # between the mean genuine and the mean impostor score
    spread: float = 0.0  # of people's own genuine means
    lambs: float = 0.0  # the spread of what each of two people adds to their impostor scores
    heavy: bool = False  # Student's t with four degrees of freedom, for both effects
    goats: float = 0.0  # the share of people whose genuine scores fall by `drop` of the gap
    drop: float = 0.0
    failures: float = 0.0  # the share of probes that fail to acquire

    def effects(self, rng: Rng, count: int) -> np.ndarray:
        return rng.standard_t(4, count) / np.sqrt(2) if self.heavy else rng.standard_normal(count)

    def genuine_means(self, rng: Rng, count: int) -> np.ndarray:
        is_goat = rng.random(count) < self.goats
        return self.gap * (1 - self.drop * is_goat) + self.spread * self.effects(rng, count)

    def rates(self, rng: Rng) -> ErrorRates:
        genuine = self.genuine_means(rng, PAIRS) + rng.standard_normal(PAIRS)
        lambs = self.effects(rng, PAIRS) + self.effects(rng, PAIRS)
        impostor = self.lambs * lambs + rng.standard_normal(PAIRS)
        for scores in (genuine, impostor):
            scores[rng.random(PAIRS) < self.failures] = np.nan
        return ErrorRates(genuine, impostor)

    def test(self, rng: Rng, people: int, enrolled: int, probes: int = 6) -> Scores:
        """Each person has so many probes, and the first `enrolled` have three references."""
        rows = np.repeat(np.arange(people), probes)
        columns = np.repeat(np.arange(enrolled), 3)
        lambs = self.lambs * self.effects(rng, people)
        genuine = self.genuine_means(rng, people)[rows, None]
        means = np.where(rows[:, None] == columns, genuine, lambs[rows, None] + lambs[columns])
        matrix = means + rng.standard_normal(means.shape)
        matrix[rng.random(len(rows)) < self.failures] = np.nan
        return _scores(rows, columns, matrix)


POPULATIONS = {
    "alike": Population(4.65),
    "normal": Population(5.8, spread=1, lambs=0.3),
    "weak": Population(2.5, spread=1, lambs=0.3),
    "strong": Population(9, spread=1.3, lambs=0.3),
    "heavy tails": Population(6.3, spread=1.3, lambs=0.4, heavy=True),
    "lambs": Population(6, spread=0.5, lambs=0.5, heavy=True),
    "goats": Population(6.5, spread=0.7, lambs=0.3, goats=0.1, drop=0.6, failures=0.02),
    "hopeless goats": Population(9, spread=0.5, lambs=0.3, goats=0.05, drop=1),
}


class Study(NamedTuple):
    truth: Metrics
    run: Callable[[Rng], Metrics]


def verification(population: Population, people: int, rng: Rng) -> Study:
    rates = population.rates(rng)
    threshold = float(np.quantile(rates.impostor, 0.999))
    truth = {
        "eer": rates.eer(),
        "eer_acquired": rates.acquired().eer(),
        **{f"fnmr_at_fmr_{target:g}": rates.fnmr_at_fmr(target) for target in TARGETS},
        **{f"frr_at_far_{target:g}": rates.frr_at_far(target) for target in TARGETS},
        **{name: float(getattr(rates, name)(threshold)) for name in ("fmr", "fnmr", "far", "frr")},
    }
    truth["hter"] = (rates.far(threshold) + rates.frr(threshold)) / 2

    def run(rng: Rng) -> Metrics:
        return summarize([population.test(rng, people, people)], Chosen(threshold, ""), _seed(rng))

    return Study(truth, run)


def identification(population: Population, people: int, rng: Rng) -> Study:
    """Half of the people are enrolled. The threshold is the one for an FPIR of 5%."""
    test = partial(population.test, people=people, enrolled=people // 2, probes=10)
    searches = [test(rng).searches for _ in range(GALLERIES)]
    ranks, scores, *_ = np.concatenate(searches, axis=1)
    mated = ~np.isnan(ranks)
    rates = ErrorRates(scores[mated], scores[~mated])
    threshold = float(np.quantile(rates.impostor, 0.95))
    truth = {
        "rank1": np.mean(ranks[mated] == 1),
        "fpir": rates.far(threshold),
        "fnir": rates.frr(threshold),
        "fnir_at_fpir_0.01": rates.frr_at_far(0.01),
    }
    defaults = [Defaults(threshold, threshold)]
    return Study(truth, lambda rng: summarize([test(rng)], None, _seed(rng), defaults))


def differences(population: Population, people: int, rng: Rng) -> Study:
    """Two matchers on the same pairs. The second shares most of the first's scores' variance."""
    other = replace(population, gap=0.3 * population.gap)

    def blend(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return 0.9 * first + 0.45 * second

    def pair(rng: Rng) -> dict[str, Scores]:
        first = population.test(rng, people, people)
        matrix = blend(first.scores, other.test(rng, people, people).scores)
        return {"a": first, "b": replace(first, tiles=partial(matrix_tiles, matrix, None))}

    first, second = population.rates(rng).acquired(), other.rates(rng).acquired()
    blended = ErrorRates(
        blend(rng.choice(first.genuine, PAIRS), rng.choice(second.genuine, PAIRS)),
        blend(rng.choice(first.impostor, PAIRS), rng.choice(second.impostor, PAIRS)),
    )
    rank1 = [[s.cmc(1)[0] for s in pair(rng).values()] for _ in range(GALLERIES // 2)]
    truth = {
        "eer_acquired": blended.eer() - first.eer(),
        "fnmr_at_fmr_0.01": np.diff([r.fnmr_at_fmr(0.01) or 0 for r in (first, blended)])[0],
        "rank1": np.diff(rank1).mean(),
    }

    def run(rng: Rng) -> Metrics:
        paired = ScoreComparison(pair(rng), _seed(rng)).metrics["differences"]["b"]
        intervals = {name: own["interval"] for name, own in paired.items()}
        return {name: own["difference"] for name, own in paired.items()} | {"intervals": intervals}

    return Study(truth, run)


def classification(population: Population, people: int, rng: Rng) -> Metrics:
    """People have from 1 to 10 samples."""
    owners = np.repeat(np.arange(people), rng.integers(1, 11, people))
    right = rng.random(len(owners)) > _error_rates(population, people, rng)[owners]
    samples = [replace(_sample(int(owner)), label="right") for owner in owners]
    probabilities = np.eye(2)[right.astype(int)]
    classes = ("wrong", "right")
    results = ClassResults("", [], [], samples, classes, probabilities, {}, {}, {}, Sample.read)
    return results.measure(_seed(rng))


def locating(population: Population, people: int, rng: Rng) -> Metrics:
    cases = []
    for person, rate in enumerate(_error_rates(population, people, rng)):
        true = int(rng.lognormal(8, 0.4))
        common = rng.binomial(true, 0.95 * (1 - rate))
        predicted = common + rng.binomial(true, 0.05 + 0.5 * rate)
        points = rng.poisson(30)
        matched = rng.binomial(points, 1 - rate)
        detections = matched + rng.poisson(1 + 15 * rate)
        counts = Counts(true, predicted, common, points, detections, matched, 100_000)
        cases.append(Case(_sample(person), counts, {}))
    names = ("dice", "iou", "tp", "fp", "rt", "rf")
    return LocatingResults("", [], [], cases, {}, names).measure(_seed(rng))


def detection(population: Population, people: int, rng: Rng) -> Metrics:
    """Three photos a person, each with one true box, which may be missed, and false ones."""
    box, elsewhere = [0.0, 0, 10, 10], [50.0, 0, 10, 10]
    photos = []
    for person, rate in enumerate(_error_rates(population, people, rng)):
        for _ in range(3):
            found = [[*elsewhere, rng.beta(2, 3)] for _ in range(rng.poisson(0.2 + rate))]
            if rng.random() > rate:
                found.append([*box, rng.beta(6 - 4 * rate, 1.5)])
            found.sort(key=lambda row: -row[-1])
            photos.append(Photo(_sample(person), np.array([box]), np.reshape(found, (-1, 5))))
    return DetectionResults("", [], [], photos, 0.5).measure(_seed(rng))


def by_large_test(
    job: Callable[[Population, int, Rng], Metrics], population: Population, people: int, rng: Rng
) -> Study:
    large = job(population, LARGE_TEST, rng)
    return Study(
        {name: large[name] for name in large["intervals"]}, partial(job, population, people)
    )


JOBS: dict[str, Callable[[Population, int, Rng], Study]] = {
    "verification": verification,
    "identification": identification,
    "differences": differences,
    "classification": partial(by_large_test, classification),
    "locating": partial(by_large_test, locating),
    "detection": partial(by_large_test, detection),
}


def coverage(study: Study, runs: int, rng: Rng) -> Iterator[tuple[str, float, float, float]]:
    """For each measurable metric: its coverage, its median width, and its estimates' spread."""
    results = [study.run(rng) for _ in range(runs)]
    for name, truth in study.truth.items():
        measured = [result for result in results if name in result["intervals"]]
        if measured:
            low, high = np.transpose([result["intervals"][name] for result in measured])
            spread = np.ptp(np.quantile([result[name] for result in measured], [0.025, 0.975]))
            covered = np.mean((low <= truth) & (truth <= high))
            yield name, float(covered), float(np.median(high - low)), float(spread)


def _error_rates(population: Population, people: int, rng: Rng) -> np.ndarray:
    """Each person's chance that a genuine score falls below 2.5."""
    return ndtr(2.5 - population.genuine_means(rng, people))


def _scores(rows: np.ndarray, columns: np.ndarray, matrix: np.ndarray) -> Scores:
    def templates(people: np.ndarray) -> list[Template]:
        return [Template(str(n), str(person), str(person)) for n, person in enumerate(people)]

    return Scores(templates(rows), templates(columns), partial(matrix_tiles, matrix, None))


def _sample(person: int) -> Sample:
    return Sample(str(person), np.zeros(1), str(person))


def _seed(rng: Rng) -> int:
    return int(rng.integers(2**31))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--people", type=int, nargs="+", default=[20, 35, 100])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--populations", nargs="+", choices=POPULATIONS, default=list(POPULATIONS))
    args = parser.parse_args()
    print("job,population,people,metric,truth,coverage,width,spread")
    for job in args.jobs:
        for population in args.populations:
            for people in args.people:
                rng = np.random.default_rng(0)
                study = JOBS[job](POPULATIONS[population], people, rng)
                for name, *numbers in coverage(study, args.runs, rng):
                    cells = ",".join(f"{number:.4g}" for number in (study.truth[name], *numbers))
                    print(f"{job},{population},{people},{name},{cells}", flush=True)


if __name__ == "__main__":
    main()
