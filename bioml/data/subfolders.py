"""A folder of no known database: one subfolder a subject or class, and what lies round those."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bioml.data.folder_words import part_in_file, part_in_folder, role, split_of, view_of
from bioml.data.layouts import Contents
from bioml.data.protocols import with_gallery
from bioml.data.samples import SPLITS, Sample
from bioml.runtime.errors import InputError, UnlabelledError

_PLAINLY_NO_SUBJECT = re.compile(rf"session.?\d+|\d+\w\w.?session|{'|'.join(SPLITS)}", re.I)
_SHORT_SESSION = re.compile(r"[a-z]?\d\d?|(19|20)\d\d([-_]?\d\d){0,2}", re.I)
_IDENTIFIER = re.compile(r"(?!19|20)\d{3,}([-_]\w+)?|(subject|person|user|id|p).?\d+", re.I)
_NUMBERED_IMAGE = re.compile(r"(.+)[-_ ]\d\d?")
_MOST_NUMBERED_SESSIONS = 6  # Beyond this, and beyond the subjects, numbers stand for people.
_MOST_SERIES = 7  # of numbered images, in one subject's folder
_MOST_SERIES_OF_A_SIDE = 2  # where the only folders are such as `left` and `right`


@dataclass
class _Place:
    """What one image's path says."""

    name: str
    owner: str
    session: str = ""
    split: str = ""
    part: str = ""
    view: str = ""
    subfolder: str = ""  # below the owner's, and without a role
    is_nested: bool = False  # The subfolder has sessions, or subfolders, of its own.

    @property
    def stem(self) -> str:
        return self.name.rpartition("/")[2].rpartition(".")[0]


def unlabelled(folder: Path, reason: str, column: str = "subject") -> UnlabelledError:
    """A refusal that shows how to write the manifest."""
    return UnlabelledError(
        f"{reason}: put each {'class' if column == 'label' else column}'s images in a subfolder, "
        f"or give a manifest: 'bioml inspect \"{folder}\" --out list.csv' lists the images, "
        f"for you to fill in the {column} column"
    )


def read_classes(folder: Path, names: Sequence[str]) -> list[Sample]:
    """One subfolder a class, or `train/CLASS` and `test/CLASS`. Each image is its own subject."""
    has_splits = all(name.count("/") > 1 and split_of(name.partition("/")[0]) for name in names)
    samples = []
    for name in names:
        folders = name.split("/")[:-1]
        split = split_of(folders.pop(0)) if has_splits else ""
        if not folders:
            raise unlabelled(folder, f"{folder / name} has no class", "label")
        if _PLAINLY_NO_SUBJECT.fullmatch(folders[0]):
            reason = f"{folder / folders[0]} is a session or split, not a class"
            raise unlabelled(folder, reason, "label")
        samples.append(Sample(name, folder / name, name, split=split, label=folders[0]))
    return samples


def read_subjects(folder: Path, names: Sequence[str]) -> tuple[str, Contents]:
    """How the folder was read, and its samples. A reading that is implausible is refused."""
    for name in names:
        if "/" not in name:
            raise unlabelled(folder, f"{folder / name} has no subject")
    level = _owners_level(folder, names)
    places = [_place(name, level) for name in names]
    _check_spellings(folder, places)
    _check_owners(folder, places)
    _read_subfolders_as_sessions(folder, places)
    _read_parts_in_files(folder, places)
    _check_series(folder, places)
    for label in ("session", "split", "view", "part"):
        _check_all_or_none(folder, places, label)
    has_parts = _varies([place for place in places if place.part], "part")
    views = defaultdict(list)
    for place in places:
        sample = Sample(
            place.name,
            folder / place.name,
            f"{place.owner}-{place.part}" if has_parts else place.owner,
            person=place.owner if has_parts else "",
            session=place.session,
            split=place.split,
        )
        views[place.view].append(sample)
    description = "one subfolder a subject"
    if has_parts:
        description = "one subfolder a person, and one subject a hand, finger or ear"
    if places[0].session:
        description += f", with folders such as {places[0].session} as sessions"
    return description, Contents({view: with_gallery(own) for view, own in views.items()})


def _owners_level(folder: Path, names: Sequence[str]) -> int:
    """How many folders lie above a subject's, as a session's does in `session1/ann/1.png`."""
    paths = {tuple(name.split("/")[:-1]) for name in names}
    roles = []
    for level in range(min(map(len, paths))):
        found = {_outer_role(path[level]) for path in paths}
        if len(found) > 1 or found == {""}:
            break
        roles.append(found.pop())
    else:
        # Every level has a role, but `left/` and `right/` can be one person's two subjects.
        level = next((n for n, found_role in enumerate(roles) if found_role == "part"), 0)
    owners = sorted({path[level] for path in paths})
    misplaced = [owner for owner in owners if _PLAINLY_NO_SUBJECT.fullmatch(owner)]
    if not misplaced and all(role(owner) in ("session", "split") for owner in owners):
        misplaced = owners
    if misplaced:
        raise unlabelled(folder, f"{misplaced[0]} in {folder} is a session or split, not a subject")
    return level


def _outer_role(folder: str) -> str:
    """Below a person, `finger 2` is one of theirs. At the top, it is a subject's name."""
    is_numbered_part = role(folder) == "part" and any(map(str.isdigit, folder))
    return "" if is_numbered_part else role(folder)


def _place(name: str, level: int) -> _Place:
    # Systems differ in how they store accents, and one name must stay one subject.
    folders = unicodedata.normalize("NFC", name).split("/")[:-1]
    place = _Place(name, folders.pop(level))
    for folder in folders:
        if place.subfolder and role(folder) in ("session", ""):
            place.is_nested = True
        match role(folder):
            case "session":
                place.session = _joined(place.session, folder)
            case "split":
                place.split = split_of(folder)
            case "part":
                place.part = _joined(place.part, part_in_folder(folder))
            case "view":
                place.view = _joined(place.view, view_of(folder))
            case _:
                place.subfolder = place.subfolder or folder
    return place


def _joined(first: str, second: str) -> str:
    return f"{first}-{second}" if first else second


def _by_owner(places: Iterable[_Place], label: str) -> dict[str, set[str]]:
    values = defaultdict(set)
    for place in places:
        values[place.owner].add(getattr(place, label))
    return values


def _varies(places: Sequence[_Place], label: str) -> bool:
    """Whether anyone's images differ in it."""
    return any(len(values) > 1 for values in _by_owner(places, label).values())


def _check_spellings(folder: Path, places: Sequence[_Place]) -> None:
    spellings: dict[str, str] = {}
    for place in places:
        twin = spellings.setdefault(place.owner.strip(), place.owner)
        if twin != place.owner:
            raise InputError(
                f"{folder} holds both '{twin}' and '{place.owner}': join or rename them"
            )


def _check_owners(folder: Path, places: Sequence[_Place]) -> None:
    owners = sorted({place.owner for place in places})
    if len(owners) > 1 and all(role(owner) == "view" for owner in owners):
        reason = f"{owners[0]} and {owners[1]} in {folder} are views or bands, not subjects"
        raise unlabelled(folder, reason)


def _read_subfolders_as_sessions(folder: Path, places: Sequence[_Place]) -> None:
    """Unless they look more like the subjects than the folders above them do."""
    subfolders = _by_owner((place for place in places if place.subfolder), "subfolder")
    owners = len({place.owner for place in places})
    for owner, own in subfolders.items():
        most = owners
        if all(_SHORT_SESSION.fullmatch(name) for name in own) and owners > 1:
            most = max(owners, _MOST_NUMBERED_SESSIONS)
        if len(own) > most or (len(own) > 1 and all(map(_IDENTIFIER.fullmatch, own))):
            reason = f"{owner} in {folder} has {len(own)} subfolders, such as {min(own)}"
            if owners == 1:
                reason += f". If those are the subjects, give {folder / owner}; if they are not"
            else:
                reason += ", which may be subjects or sessions"
            raise unlabelled(folder, reason)
    if all(place.is_nested for place in places) and _varies(places, "subfolder"):
        reason = f"{folder / places[0].name} lies below folders that may be fingers or sessions"
        raise unlabelled(folder, reason)
    if all(place.session or place.subfolder for place in places):
        for place in places:
            place.session = place.session or place.subfolder


def _read_parts_in_files(folder: Path, places: Sequence[_Place]) -> None:
    """`ann/left_1.png` and `ann/right_1.png` show two hands."""
    named = [replace(place, part=part_in_file(place.stem)) for place in places]
    marked = [place for place in named if place.part]
    # A few such words are poses, as an ear's `left`, `up` and `down` are.
    if 2 * len(marked) <= len(places):
        return
    parts_in_folder = defaultdict(set)
    for place in marked:
        parts_in_folder[place.name.rpartition("/")[0]].add(place.part)
    if all(len(parts) == 1 for parts in parts_in_folder.values()):
        return
    for place, in_file in zip(places, named, strict=True):
        if not in_file.part:
            reason = f"{marked[0].name} names a hand or finger, but {folder / place.name} does not"
            raise unlabelled(folder, reason)
        is_repeated = place.part and in_file.part.startswith(place.part)
        place.part = in_file.part if is_repeated else _joined(place.part, in_file.part)


def _check_series(folder: Path, places: Sequence[_Place]) -> None:
    """`left/001_1.png`, `left/001_2.png`, `left/002_1.png` and so on show many people."""
    lengths: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for place in places:
        if numbered := _NUMBERED_IMAGE.fullmatch(place.stem):
            lengths[place.owner, place.part, place.name.rpartition("/")[0]][numbered[1]] += 1
    owners = {place.owner for place in places}
    most = max(_MOST_SERIES, len(owners))
    if all(map(_outer_role, owners)):
        most = _MOST_SERIES_OF_A_SIDE
    for (_, _, subfolder), own in lengths.items():
        series = sorted(prefix for prefix, length in own.items() if length > 1)
        if len(series) > most:
            reason = (
                f"{folder / subfolder} holds {len(series)} series of images, such as {series[0]} "
                f"and {series[1]}, which look like different subjects"
            )
            raise unlabelled(folder, reason)


def _check_all_or_none(folder: Path, places: Sequence[_Place], label: str) -> None:
    """A label counts only if every image has it. Hands, splits and views may not be mixed."""
    having = [place for place in places if getattr(place, label)]
    lacking = [place for place in places if not getattr(place, label)]
    if lacking and label != "session" and _varies(having, label):
        noun = "hand or finger" if label == "part" else label
        reason = f"{having[0].name} lies in the folder of a {noun}, but {lacking[0].name} does not"
        raise unlabelled(folder, reason)
    # Sessions can be compared only within a subject; a sole view or hand tells nothing apart.
    if lacking or (label == "session" and not _varies(places, label)):
        for place in places:
            setattr(place, label, "")
