"""Score files as named systems, each with its development scores."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bioml.evaluation.score_files import from_rows
from bioml.evaluation.score_lists import pair_lists
from bioml.evaluation.score_text import read_rows
from bioml.evaluation.scores import Scores
from bioml.runtime.errors import InputError

_BACKWARDS = 0.6  # An EER above this is far worse than chance.
_MANY_VALUES = 20  # So many different scores show a scale, and do not recur by chance.
_ROUNDING = 1e-4  # of the scores' spread: more than a spreadsheet changes them by


class Systems(NamedTuple):
    """`test` is by each system's name. `dev` is in the same order, by its files' names."""

    test: dict[str, Scores]
    dev: dict[str, Scores]
    remarks: tuple[str, ...] = ()


def read_systems(
    paths: Sequence[Path], dev_paths: Sequence[Path] = (), names: Sequence[str] = ()
) -> Systems:
    """Each file is a system, but for pyeer's lists, of which two make one."""
    if not paths:
        raise InputError("there is no score file: give one or more")
    if dev_paths and len(dev_paths) != len(paths):
        raise InputError(
            f"there are {len(paths)} score files and {len(dev_paths)} of development scores: "
            "give one for each, in the same order"
        )
    for path, dev_path in zip(paths, dev_paths, strict=False):
        if len({model_beside(path), model_beside(dev_path)} - {None}) > 1:
            raise InputError(
                f"{dev_path} is another model's than {path}: give each model's own development "
                "scores, in the same order"
            )
    labels = _distinct_names([*paths, *dev_paths])
    test = _read(dict(zip(_distinct_names(paths), paths, strict=True)))
    dev = _read(dict(zip(labels[len(paths) :], dev_paths, strict=True)))
    if dev and len(dev) != len(test):
        raise InputError("the development scores are in other forms: give the same for both")
    for dev_name, dev_scores in dev.items():
        for name, scores in test.items():
            _refuse_overlap(dev_name, dev_scores, name, scores)
    if names:
        test = _renamed(test, names)
    remarks = [*_namesake_remarks(test, dev), *_scale_remarks(test, dev)]
    remarks += [*failure_code_remarks(test), *failure_code_remarks(dev)]
    return Systems(test, dev, tuple(remarks))


def model_beside(scores: Path) -> str | None:
    """The hash of the model whose evaluation wrote these scores. Other tools' name none."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(scores.with_name("metrics.json").read_bytes())["model_sha256"])
    return None


def _namesake_remarks(test: Mapping[str, Scores], dev: Mapping[str, Scores]) -> Iterator[str]:
    """Other images of the tested subjects are allowed, as some protocols ask for them."""
    if dev and (shared := _subjects(*test.values()) & _subjects(*dev.values())):
        yield (
            f"{len(shared)} tested subjects, such as {min(shared)}, have namesakes in the "
            "development scores. If they are the same, these metrics are too good for new people."
        )


def _scale_remarks(test: Mapping[str, Scores], dev: Mapping[str, Scores]) -> Iterator[str]:
    """Development files in the wrong order mostly show in their scale."""
    for (name, scores), (dev_name, dev_scores) in zip(test.items(), dev.items(), strict=False):
        typical = np.median(scores.rates.impostor)
        if not dev_scores.rates.impostor[0] <= typical <= dev_scores.rates.impostor[-1]:
            yield (
                f"Most impostor scores of {name} lie outside the range of those of {dev_name}. "
                "Check that both are one system's, and that the files are in the same order."
            )


def failure_code_remarks(systems: Mapping[str, Scores]) -> Iterator[str]:
    """Some tools write -9999 for a failure, which takes a source's weight in a fusion to 0."""
    for name, scores in systems.items():
        classes = scores.rates.genuine, scores.rates.impostor
        lowest = min(own[0] for own in classes)
        rest = [own[np.searchsorted(own, lowest, side="right") :] for own in classes]
        ends = [float(own[end]) for own in rest if len(own) for end in (0, -1)]
        far_below = ends and min(ends) - lowest > max(ends) - min(ends)
        if far_below and len(np.unique(np.concatenate(rest))) >= _MANY_VALUES:
            count = sum(map(len, classes)) - sum(map(len, rest))
            yield (
                f"{name} has the score {lowest:g}, far below all others, in {count:,} of its rows. "
                "If that marks a failure, write nan: as a score, it distorts FNMR, FMR and any LLR."
            )


def _subjects(*systems: Scores) -> set[str]:
    return {subject for scores in systems if not scores.anonymous for subject in scores.subjects}


def _read(paths: Mapping[str, Path]) -> dict[str, Scores]:
    systems = {}
    lists = {}
    for name, path in paths.items():
        rows = read_rows(path)
        if rows.width == 1:
            lists[name] = rows["score"].to_numpy()
        else:
            systems[name] = from_rows(rows, path)
    systems |= pair_lists(lists)
    for name, scores in systems.items():
        if scores.rates.acquired().eer() > _BACKWARDS:
            raise InputError(f"{name}: impostors score higher than genuine pairs: negate distances")
    return {name: systems[name] for name in paths if name in systems}


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    """As much of each path as tells it from the others."""
    whole = [path.absolute() for path in paths]
    top = commonpath([path.parent for path in whole])
    names: list[str] = []
    for number, path in enumerate(whole, 1):
        copies = whole[:number].count(path)
        name = path.relative_to(top).as_posix()
        names.append(f"{name} ({copies})" if copies > 1 else name)
    return names


def _renamed(systems: Mapping[str, Scores], names: Sequence[str]) -> dict[str, Scores]:
    if len(names) != len(systems):
        raise InputError(
            f"there are {len(systems)} systems and {len(names)} names: give one for each"
        )
    if len(set(names)) < len(names) or not all(name.strip() for name in names):
        raise InputError("a name is empty, or given twice: give each system its own")
    return dict(zip(names, systems.values(), strict=True))


def _refuse_overlap(dev_name: str, dev: Scores, name: str, test: Scores) -> None:
    """They may share their references, and nothing else."""
    anonymous = dev.anonymous or test.anonymous
    shared = set(test.probes) & {*dev.probes, *dev.references}
    shared |= set(test.references) & set(dev.probes)
    if shared and not anonymous:
        example = min(shared)
        raise InputError(
            f"the development scores {dev_name} overlap {name}: both have {len(shared)} templates, "
            f"such as '{example.name}' of subject {example.subject}: give other people's scores, "
            "or if these are, other ids"
        )
    may_be_same_people = anonymous or _subjects(dev) & _subjects(test)
    if (may_be_same_people and _same_values(dev, test)) or _is_copy(dev, test):
        raise InputError(
            f"the development scores {dev_name} are those of {name}: give other people's"
        )


def _same_values(one: Scores, other: Scores) -> bool:
    same_genuine = np.array_equal(one.rates.genuine, other.rates.genuine)
    return same_genuine and np.array_equal(one.rates.impostor, other.rates.impostor)


def _is_copy(one: Scores, other: Scores) -> bool:
    """The same scores under any ids, as when a spreadsheet has rounded them and made 7 of 007."""
    pairs = (one.rates.genuine, other.rates.genuine), (one.rates.impostor, other.rates.impostor)
    if any(len(own) != len(theirs) for own, theirs in pairs):
        return False
    values = np.unique(one.rates.impostor)
    if len(values) < _MANY_VALUES:
        return False
    spread = values[len(values) * 3 // 4] - values[len(values) // 4]
    return all(np.abs(own - theirs).max() <= _ROUNDING * spread for own, theirs in pairs)
