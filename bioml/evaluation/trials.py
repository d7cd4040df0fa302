"""The comparisons of one split: who was compared with whom, and the scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from bioml.data.protocols import group_by, template_id
from bioml.data.samples import Sample
from bioml.evaluation.intervals import PAIRS_AT_ONCE, Comparisons
from bioml.evaluation.rates import ErrorRates


@dataclass(frozen=True)
class Template:
    """The images that are scored as one."""

    name: str
    samples: Sequence[Sample]

    @property
    def subject(self) -> str:
        return self.samples[0].subject

    @property
    def owner(self) -> str:
        return self.samples[0].owner


def make_templates(samples: Sequence[Sample]) -> list[Template]:
    return [Template(name, group) for name, group in group_by(samples, template_id).items()]


@dataclass(frozen=True)
class Trials:
    """Every probe against every reference, or against those that it lists.

    With `all_pairs` the two lists are the same and the scores symmetric: verification counts each
    pair once, and identification searches for each image among all the others.
    """

    probes: Sequence[Template]
    references: Sequence[Template]
    scores: Float[np.ndarray, "probes references"]
    all_pairs: bool = False

    @cached_property
    def listed(self) -> Bool[np.ndarray, "probes references"]:
        everything = np.ones(self.scores.shape, bool)
        if self.all_pairs:
            return np.triu(everything, 1)
        for row, probe in zip(everything, self.probes, strict=True):
            if (pairs := probe.samples[0].pairs) is not None:
                row[:] = [reference.name in pairs for reference in self.references]
        return everything

    @cached_property
    def _subjects(self) -> tuple[np.ndarray, np.ndarray]:
        names = [template.subject for template in (*self.probes, *self.references)]
        numbers = np.unique(names, return_inverse=True)[1]
        return numbers[: len(self.probes)], numbers[len(self.probes) :]

    @cached_property
    def same_subject(self) -> Bool[np.ndarray, "probes references"]:
        return np.asarray(np.equal.outer(*self._subjects))

    @cached_property
    def rates(self) -> ErrorRates:
        genuine, impostor = self.listed & self.same_subject, self.listed & ~self.same_subject
        return ErrorRates(self.scores[genuine], self.scores[impostor])

    @cached_property
    def identification(self) -> tuple[Float[np.ndarray, " probes"], Float[np.ndarray, " probes"]]:
        """For each probe, its subject's rank among the enrolled subjects, and that subject's score.

        Ties count against the probe. The rank is inf after a failure, and nan for a stranger.
        """
        order = np.argsort(self._subjects[1], kind="stable")
        starts = np.flatnonzero(np.diff(self._subjects[1][order], prepend=-1))
        scores, mates = self.scores[:, order], self.same_subject[:, order]
        if self.all_pairs:
            itself = order, np.arange(len(order))
            scores[itself], mates[itself] = np.nan, False
        else:
            mates &= self.listed[:, order]
        best = np.fmax.reduceat(scores, starts, axis=1)
        own = np.logical_or.reduceat(mates, starts, axis=1)
        own_score = best[np.arange(len(best)), own.argmax(axis=1)]
        ranks = np.where(np.isnan(own_score), np.inf, (best >= own_score[:, None]).sum(axis=1))
        return np.where(own.any(axis=1), ranks, np.nan), own_score

    @cached_property
    def searches(self) -> Float[np.ndarray, " probes"]:
        """A stranger's best score; and another probe's own if it is ranked first, or else nan."""
        ranks, own_score = self.identification
        return np.where(
            np.isnan(ranks),
            np.fmax.reduce(self.scores, axis=1),
            np.where(ranks == 1, own_score, np.nan),
        )

    @cached_property
    def open_set(self) -> ErrorRates | None:
        """If there are strangers, rates whose FMR is the FPIR and whose FNMR is the FNIR."""
        stranger = np.isnan(self.identification[0])
        if self.all_pairs or not stranger.any():
            return None
        return ErrorRates(self.searches[~stranger], self.searches[stranger])

    @property
    def owners(self) -> set[str]:
        return {template.owner for template in (*self.probes, *self.references)}

    def comparisons(self, numbers: Mapping[str, int], genuine: bool) -> Iterator[Comparisons]:
        probes, references = (
            np.array([numbers[template.owner] for template in side])
            for side in (self.probes, self.references)
        )
        step = max(1, PAIRS_AT_ONCE // len(references))
        for rows in (slice(start, start + step) for start in range(0, len(probes), step)):
            chosen = self.listed[rows] & (self.same_subject[rows] == genuine)
            row, column = np.nonzero(chosen)
            yield Comparisons(probes[rows][row], references[column], self.scores[rows][chosen])

    def cmc(self, longest: int) -> Float[np.ndarray, " ranks"]:
        """The share of enrolled subjects' probes that are found within ranks 1 to `longest`."""
        ranks = self.identification[0]
        return np.asarray((ranks[~np.isnan(ranks), None] <= np.arange(1, longest + 1)).mean(axis=0))

    def matching_rate(self, thresholds: Float[np.ndarray, " t"]) -> Float[np.ndarray, " t"]:
        """The share of enrolled subjects' probes that are both ranked first and accepted."""
        ranks, own_score = self.identification
        matched = own_score[ranks == 1, None] >= thresholds.astype(own_score.dtype)
        return np.asarray(matched.sum(axis=0) / np.count_nonzero(~np.isnan(ranks)))

    def curves(self) -> dict[str, list[float]]:
        """The rates at evenly spaced thresholds, from the lowest score to the highest."""
        ends = self.rates.thresholds()[[0, -1]]
        thresholds = np.linspace(ends[0], ends[1], 200)
        return {
            "threshold": thresholds.tolist(),
            "fmr": self.rates.fmr(thresholds).tolist(),
            "fnmr": self.rates.fnmr(thresholds).tolist(),
            "matching_rate": self.matching_rate(thresholds).tolist(),
        }

    def worst(self, count: int, *, genuine: bool) -> Int[np.ndarray, "pairs 2"]:
        """The lowest genuine or highest impostor scores, as (probe, reference); one a subject."""
        eligible = self.listed & (self.same_subject == genuine) & ~np.isnan(self.scores)
        badness = np.where(eligible, -self.scores if genuine else self.scores, -np.inf)
        rivals = badness.argmax(axis=1)
        pairs: dict[str, tuple[int, int]] = {}
        for probe in np.argsort(-badness.max(axis=1), kind="stable"):
            if eligible[probe].any() and len(pairs) < count:
                pairs.setdefault(self.probes[probe].subject, (probe, rivals[probe]))
        return np.array(list(pairs.values()), int).reshape(-1, 2)
