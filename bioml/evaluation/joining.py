"""The scores of several sources side by side, joined by their ids."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bioml.evaluation.score_files import listed_scores
from bioml.evaluation.scores import Scores, Template
from bioml.evaluation.tiles import Tile
from bioml.runtime.errors import InputError

# A source that has less of its comparisons in common with the others must name them otherwise.
LEAST_SHARED = 0.5


@dataclass(frozen=True)
class Joined:
    """A row for each comparison that any source lists, with nan where a source has no score."""

    names: Sequence[str]
    probes: Sequence[Template]
    references: Sequence[Template]
    pairs: Int[np.ndarray, "2 n"]
    scores: Float[np.ndarray, "n sources"]
    remarks: tuple[str, ...] = ()

    @cached_property
    def genuine(self) -> Bool[np.ndarray, " n"]:
        rows = Tile(self.pairs[0], self.pairs[1], self.scores[:, 0])
        return self.with_scores(rows.scores).is_genuine(rows)

    def with_scores(self, scores: Float[np.ndarray, " n"]) -> Scores:
        rows = Tile(self.pairs[0], self.pairs[1], scores)
        return listed_scores(self.probes, self.references, rows)


class _Rows(NamedTuple):
    keys: Int[np.ndarray, " n"]  # one number for a probe and a reference
    scores: Float[np.ndarray, " n"]


def join(sources: Mapping[str, Scores]) -> Joined:
    """Two rows are one comparison if the template and subject of both sides are the same."""
    for name, scores in sources.items():
        if scores.anonymous:
            raise InputError(f"{name} names no subjects: give a file with ids, like a scores.csv")
    probes = _numbered(t for scores in sources.values() for t in scores.probes)
    references = _numbered(t for scores in sources.values() for t in scores.references)
    listed = {name: _rows(scores, probes, references) for name, scores in sources.items()}
    remarks = [remark for scores in sources.values() for remark in scores.remarks]

    def joined(keys: np.ndarray, table: np.ndarray) -> Joined:
        pairs = np.array(np.divmod(keys, len(references)))
        return Joined(list(sources), list(probes), list(references), pairs, table, tuple(remarks))

    if len(listed) == 1:  # Then its rows need not be told apart.
        (only,) = listed.values()
        return joined(only.keys, only.scores[:, None])

    every_key = np.concatenate([rows.keys for rows in listed.values()])
    keys, listings = np.unique(every_key, return_counts=True)
    table = np.full((len(keys), len(sources)), np.nan)
    gaps = []
    for column, (name, rows) in enumerate(listed.items()):
        places = np.searchsorted(keys, rows.keys)
        if np.bincount(places).max() > 1:
            raise InputError(
                f"{name} lists a comparison twice, so it cannot be joined with the others: "
                "give each probe and each reference a template id of its own"
            )
        table[places, column] = rows.scores
        if lacking := len(keys) - len(places):
            gaps.append(f"{name} lacks {lacking:,}")
    _require_common_ids(listed, keys[listings > 1])
    if gaps:
        remarks.append(
            f"Of {len(keys):,} comparisons, {'; '.join(gaps)}. Those are fused from the others."
        )
    return joined(keys, table)


def _numbered(templates: Iterable[Template]) -> dict[Template, int]:
    """In the order of their ids, so that the order of the rows has no say."""
    return {template: number for number, template in enumerate(sorted(set(templates)))}


def _rows(scores: Scores, probes: dict[Template, int], references: dict[Template, int]) -> _Rows:
    of_probes = np.array([probes[template] for template in scores.probes])
    of_references = np.array([references[template] for template in scores.references])
    rows = Tile(*map(np.concatenate, zip(*scores.tiles(), strict=True)))
    keys = of_probes[rows.probes] * len(references) + of_references[rows.references]
    return _Rows(keys, rows.scores)


def _require_common_ids(listed: Mapping[str, _Rows], common: Int[np.ndarray, " keys"]) -> None:
    """Files with other ids would be put end to end, and that would pass for a fusion."""
    for name, rows in listed.items():
        shared = np.count_nonzero(np.isin(rows.keys, common))
        if shared < LEAST_SHARED * len(rows.keys):
            raise InputError(
                f"only {shared:,} of the {len(rows.keys):,} comparisons of {name} are in another "
                "file: give the sources the same subjects and template ids, as with a manifest's "
                "template column"
            )
