"""The scores of a split, from its samples' templates."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from bioml.data.samples import Sample
from bioml.evaluation.scores import Scores, Template, listed_pairs, make_templates

# Scores probes against references, for at least the pairs that are wanted; None wants all.
Compare = Callable[[Sequence[np.ndarray], Sequence[np.ndarray], np.ndarray | None], np.ndarray]


def score_samples(
    compare: Compare,
    templates: Mapping[Sample, np.ndarray],
    probe: list[Sample],
    enroll: list[Sample],
    *,
    all_pairs: bool,
) -> Scores:
    """Compare probes with enrolled samples, or with `all_pairs` every two of either kind.

    A sample that `templates` lacks has failed to acquire.
    """
    if all_pairs:
        probes = references = [Template.of(sample.name, [sample]) for sample in enroll + probe]
    else:
        probes = make_templates(probe)
        references = make_templates(enroll)
    matrix = _best_scores(compare, templates, probes, references, all_pairs)
    return Scores.of_matrix(probes, references, matrix, all_pairs)


def _best_scores(
    compare: Compare,
    features: Mapping[Sample, np.ndarray],
    probes: Sequence[Template],
    references: Sequence[Template],
    all_pairs: bool,
) -> Float[np.ndarray, "probes references"]:
    """The best score between two templates' images; nan if either has none that could be used."""
    matrix = np.full((len(probes), len(references)), np.nan, np.float32)
    probe_features, rows = _usable(probes, features)
    reference_features, columns = _usable(references, features)
    if not (probe_features and reference_features):
        return matrix

    listed = listed_pairs(probes, references, all_pairs)
    wanted = None if listed is None else listed[np.ix_(rows, columns)]
    best = compare(probe_features, reference_features, wanted)

    rows, row_starts = np.unique(rows, return_index=True)
    columns, column_starts = np.unique(columns, return_index=True)
    for axis, starts in enumerate((row_starts, column_starts)):
        if len(starts) < best.shape[axis]:
            best = np.maximum.reduceat(best, starts, axis=axis)
    matrix[np.ix_(rows, columns)] = best
    return matrix


def _usable(
    templates: Sequence[Template], features: Mapping[Sample, np.ndarray]
) -> tuple[list[np.ndarray], np.ndarray]:
    """The features of the images that did not fail, and the number of each one's template."""
    usable = [
        (number, sample)
        for number, template in enumerate(templates)
        for sample in template.samples
        if sample in features
    ]
    numbers = np.array([number for number, _ in usable], int)
    return [features[sample] for _, sample in usable], numbers
