"""The scores of a split, from its samples' templates."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bioml.data.samples import Sample
from bioml.evaluation.trials import Template, Trials, make_templates

# Scores probes against references, for at least the pairs that are wanted; None wants all.
Compare = Callable[[Sequence[np.ndarray], Sequence[np.ndarray], np.ndarray | None], np.ndarray]


def score_samples(
    compare: Compare,
    templates: Mapping[Sample, np.ndarray],
    probe: list[Sample],
    enroll: list[Sample],
    *,
    all_pairs: bool,
) -> Trials:
    if all_pairs:
        probes = references = [Template(sample.name, [sample]) for sample in enroll + probe]
    else:
        probes, references = make_templates(probe), make_templates(enroll)
    scores = np.full((len(probes), len(references)), np.nan, np.float32)
    trials = Trials(probes, references, scores, all_pairs)
    _fill_scores(compare, templates, trials)
    return trials


def _fill_scores(compare: Compare, templates: Mapping[Sample, np.ndarray], trials: Trials) -> None:
    """The best score between two templates' images; nan if either has none that could be used."""
    values, owners = [], []
    for side in (trials.probes, trials.references):
        usable = [(n, s) for n, t in enumerate(side) for s in t.samples if s in templates]
        values.append([templates[sample] for _, sample in usable])
        owners.append(np.array([n for n, _ in usable], int))
    if not all(values):
        return
    wanted = None if trials.listed.all() else trials.listed[np.ix_(*owners)]
    best = compare(values[0], values[1], wanted)
    if trials.all_pairs:
        best = np.where(np.tri(len(best), dtype=bool), best.T, best)
    places = [np.unique(own, return_index=True) for own in owners]
    for axis, (_, starts) in enumerate(places):
        if len(starts) < best.shape[axis]:
            best = np.maximum.reduceat(best, starts, axis=axis)
    trials.scores[np.ix_(places[0][0], places[1][0])] = best
    if not trials.all_pairs:
        trials.scores[~trials.listed] = np.nan
