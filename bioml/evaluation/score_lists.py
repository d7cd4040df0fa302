"""pyeer's score files: one list of genuine scores, and another of impostors'."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bioml.evaluation.score_files import anonymous_scores
from bioml.evaluation.scores import Scores
from bioml.runtime.errors import InputError

# The words that say what a list holds; `true` and `false` are those of pyeer's examples.
_KIND = re.compile(
    r"(?<![a-z])(?:"
    r"(?P<impostor>impost[eo]rs?|imp|false|non[-_ ]?mated|iscores)|"
    r"(?P<genuine>genuines?|gen|true|mated|gscores)"
    r")(?![a-z])"
)
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")


def pair_lists(lists: Mapping[str, np.ndarray]) -> dict[str, Scores]:
    """Join lists whose names differ only in the word for their kind, under the genuine one's name.

    Neither their order nor their scores are asked, as a wrong guess would look like a result.
    """
    systems: dict[str, dict[str, str]] = {}
    for name in lists:
        kind, rest = _kind(name)
        # With only two lists, there is no doubt that they belong together.
        files = systems.setdefault(rest if len(lists) > 2 else "", {})
        if kind in files:
            raise InputError(
                f"{files[kind]} and {name} both list {kind} scores: "
                "give each with its partner, as in a_genuine.txt a_impostor.txt"
            )
        files[kind] = name

    paired = {}
    for files in systems.values():
        if len(files) == 1:
            ((kind, name),) = files.items()
            raise InputError(
                f"{name} lists only {kind} scores: give the other kind too, "
                "under a name that differs in that word, as in a_genuine.txt a_impostor.txt"
            )
        paired[files["genuine"]] = _join(files["genuine"], files["impostor"], lists)
    return paired


def _kind(name: str) -> tuple[str, str]:
    """`genuine` or `impostor`, and the rest of the name."""
    words = _CAMEL_CASE.sub("_", name).lower()
    kinds = {str(match.lastgroup) for match in _KIND.finditer(words)}
    if len(kinds) != 1:
        raise InputError(
            f"{name} is a list of scores, and its name does not say of which kind: "
            "name the two files as in a_genuine.txt a_impostor.txt"
        )
    return kinds.pop(), _KIND.sub("", words)


def _join(genuine_name: str, impostor_name: str, lists: Mapping[str, np.ndarray]) -> Scores:
    genuine, impostor = lists[genuine_name], lists[impostor_name]
    for name in (genuine_name, impostor_name):
        if np.isnan(lists[name]).all():
            raise InputError(f"{name} holds only failed comparisons: give a whole file")
    if _is_histogram(impostor, genuine):
        raise InputError(
            f"{impostor_name} looks like pyeer's histogram of counts: list one score a line"
        )
    is_genuine = np.repeat([True, False], [len(genuine), len(impostor)])
    scores = anonymous_scores(is_genuine, np.concatenate([genuine, impostor]))
    remark = f"Genuine scores were read from {genuine_name}, and impostors' from {impostor_name}."
    return replace(scores, remarks=(remark,))


def _is_histogram(impostor: np.ndarray, genuine: np.ndarray) -> bool:
    """Counts by line number: no more lines than there are scores, and a count above every score."""
    are_counts = (impostor >= 0).all() and (impostor % 1 == 0).all()
    highest = np.nanmax(genuine)
    return bool(are_counts and len(impostor) <= highest + 1 and impostor.max() > highest)
