"""Protocol folders of the Bob toolkit."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bioml.data.images import SUFFIXES
from bioml.data.manifests import check_groups
from bioml.data.samples import Sample
from bioml.data.tables import read_rows
from bioml.runtime.errors import InputError

_ENROLLING = "for_enrolling.csv"


def holds_protocol(folder: Path) -> bool:
    if (folder / "dev" / _ENROLLING).is_file() or (folder / "eval" / _ENROLLING).is_file():
        return True
    if inner := sorted(folder.glob(f"*/dev/{_ENROLLING}")):
        raise InputError(f"{folder} holds Bob protocols: name one, such as {inner[0].parents[1]}")
    return False


def read_protocol(folder: Path, root: Path | None) -> list[Sample]:
    """Where there is an `eval` group it is the one tested, and the other's samples are `dev`."""
    background, samples = folder / "train/for_background_model.csv", []
    if background.is_file():
        samples += [replace(s, template="") for s in _read_list(background, "train", root)]
    groups = [folder / name for name in ("dev", "eval") if (folder / name / _ENROLLING).is_file()]
    for group in groups:
        enroll = list(_read_list(group / _ENROLLING, "enroll", root))
        probe = list(_read_list(group / "for_probing.csv", "probe", root))
        for side in (enroll, probe):
            check_groups(str(group), side)
        if (matching := group / "for_matching.csv").is_file():
            pairs = _read_pairs(matching, enroll, probe)
            probe = [replace(s, pairs=pairs[s.template]) for s in probe if s.template in pairs]
        samples += [replace(s, dev=group != groups[-1]) for s in enroll + probe]
    return samples


def _read_list(path: Path, split: str, root: Path | None) -> Iterator[Sample]:
    for line, row in read_rows(path, ("subject_id", "template_id", "path", "key")):
        name = (row.get("path") or row.get("key", "")).replace("\\", "/")
        if not (name and row.get("subject_id")):
            raise InputError(f"{path}, line {line}: every row needs a path and a subject_id")
        # A protocol does not say where its images are, nor as a rule their extension.
        places = (
            (top, file)
            for top in ([root] if root else path.absolute().parents[1:5])
            for suffix in ("", *sorted(SUFFIXES), *sorted(map(str.upper, SUFFIXES)))
            if (file := top / f"{name}{suffix}").is_file()
        )
        if not (place := next(places, None)):
            raise InputError(
                f"{path}, line {line}: no file {name}: set data_root to the images' folder"
            )
        root, template = place[0], row.get("template_id") or name
        yield Sample(name, place[1], row["subject_id"], split=split, template=template)


def _read_pairs(path: Path, enroll: list[Sample], probe: list[Sample]) -> dict[str, frozenset[str]]:
    known = {
        "enroll_template_id": {sample.template for sample in enroll},
        "probe_template_id": {sample.template for sample in probe},
    }
    pairs = defaultdict(set)
    for line, row in read_rows(path, list(known)):
        for column, templates in known.items():
            if row.get(column) not in templates:
                raise InputError(
                    f"{path}, line {line}: no {column} '{row.get(column, '')}' is in the lists"
                )
        pairs[row["probe_template_id"]].add(row["enroll_template_id"])
    return {template: frozenset(references) for template, references in pairs.items()}
