"""Searching a gallery's entries, a tile at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bioml.api.gallery_file import Entry
from bioml.jobs.match.comparisons import scan
from bioml.jobs.recipe import Comparison
from bioml.runtime.errors import InputError

# Given a tile's subjects and its entries' numbers: which of them count, for each probe.
Among = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Match(NamedTuple):
    """A probe's best entry. Without any, its score is minus infinity."""

    subject: str
    seen: bool
    score: float


def as_templates(entries: Sequence[Entry], like: np.ndarray) -> np.ndarray:
    templates = [entry.template for entry in entries]
    if any(not isinstance(t, bytes) or len(t) != like.nbytes for t in templates):
        raise InputError("the gallery is damaged: restore it")
    return np.frombuffer(b"".join(templates), like.dtype).reshape(-1, *like.shape)


def best_matches(
    comparison: Comparison,
    probes: Sequence[np.ndarray],
    tiles: Iterable[Sequence[Entry]],
    kinds: Sequence[Among | None] = (None,),
) -> tuple[list[list[Match]], int]:
    """Each probe's best entry of each kind, or of all; and the number of entries."""
    pending = deque[list[tuple[str, bool]]]()

    def stacks() -> Iterator[np.ndarray]:
        for tile in tiles:
            pending.append([entry[:2] for entry in tile])
            yield as_templates(tile, probes[0])

    matches = [[Match("", False, -np.inf)] * len(probes) for _ in kinds]
    best = np.full((len(kinds), len(probes)), -np.inf)
    size = 0
    for scores in scan(comparison, probes, stacks()):
        entries = pending.popleft()
        for kind, among in enumerate(kinds):
            counted = scores
            if among:
                subjects = np.array([subject for subject, _ in entries])
                counted = np.where(among(subjects, size + np.arange(len(entries))), scores, np.nan)
            highest = np.fmax.reduce(counted, axis=1)
            for n in np.flatnonzero(highest > best[kind]).tolist():
                best[kind, n] = highest[n]
                matches[kind][n] = Match(*entries[np.nanargmax(counted[n])], float(highest[n]))
        size += len(entries)
    return matches, size
