"""Public databases in their publishers' layouts, and the choice among a download's views."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from bioml.data.folder_words import role, split_of
from bioml.data.protocols import with_gallery
from bioml.data.samples import Sample
from bioml.runtime.errors import InputError

_OUTER_FOLDERS = 5  # A user may point this far below a download's top.
_SHOWN_VIEWS = 20


class Contents(NamedTuple):
    """A folder's samples by view, and the images that are no part of the database.

    A view is one version of the captures: raw or ROI, a band, a sensor. A sole one may be "".
    """

    views: dict[str, list[Sample]]
    strays: Sequence[str] = ()


class Layout(NamedTuple):
    """`read(folder, names of its images)` gives no views if the folder is something else.

    The first of the `preferred` views that a download has is the default.
    """

    name: str
    read: Callable[[Path, Sequence[str]], Contents]
    preferred: Sequence[str] = ()


class _Image(NamedTuple):
    sample: Sample
    above: str  # the folders, within the data, that lead to the database's own
    own_name: str


def with_one_view(title: str, read: Callable[[Path, Sequence[str]], list[Sample]]) -> Layout:
    """A database that `read` turns into samples, or into none if the folder is something else."""

    def contents(folder: Path, names: Sequence[str]) -> Contents:
        samples = read(folder, names)
        return Contents({"": samples} if samples else {})

    return Layout(title, contents)


def by_names(
    title: str,
    pattern: str,
    labels: Callable[[re.Match[str]], dict[str, Any] | None],
    *,
    preferred: Sequence[str] = (),
    common_names: bool = False,
) -> Layout:
    """A database whose paths hold its labels.

    Args:
        title: The database's name.
        pattern: Matches the end of a path, without the suffix. It may reach above the given folder.
        labels: An image's labels and its `view`, or None to leave the image out.
        preferred: The views, with the default first.
        common_names: Anyone might name files so, and they count only if they lie in one place.
    """
    path = re.compile(rf"(?:[^/]*/)*?(?=(?:{pattern})\.\w+$)", re.IGNORECASE)

    def read(folder: Path, names: Sequence[str]) -> Contents:
        outer = "/".join(Path(os.path.normpath(folder)).parts[1:][-_OUTER_FOLDERS:]) + "/"
        views: dict[str, list[_Image]] = defaultdict(list)
        strays = []
        for name in names:
            match = path.match(outer + name)
            if not match:
                strays.append(name)
            elif row := labels(match):
                if "session" in path.groupindex and 0 <= match.start("session") < len(outer):
                    del row["session"]  # The given folder is that one session.
                view = row.pop("view", "").lower()
                above = match.string[len(outer) : match.end()]
                own_name = match.string[match.end() :].rpartition(".")[0].lower()
                views[view].append(_Image(Sample(name, folder / name, **row), above, own_name))
        if len(views) > 1 and "" in views:
            views["raw"] += views.pop("")
        versions: dict[str, list[Sample]] = {}
        for view, images in views.items():
            is_spread = len({image.above for image in images}) > 1
            if is_spread and (common_names or _sorted_by_hand(images)):
                return Contents({})
            versions |= _versions(view, _labelled_by_folders(images) if is_spread else images)
        return Contents(versions, strays)

    return Layout(title, read, preferred)


def choose_view(
    source: str, views: Collection[str], view: str | None, preferred: Sequence[str] = ()
) -> str:
    """The view that the user asked for, or the default. `db1` will do for a sole `2002-db1`."""
    named = sorted(filter(None, views))
    listed = ", ".join(named[:_SHOWN_VIEWS])
    if len(named) > _SHOWN_VIEWS:
        listed += f" and {len(named) - _SHOWN_VIEWS} more"
    if view is not None:
        if not named:
            raise InputError(f"{source} has no views to choose from: set view=null")
        if len(found := _called(view, named)) != 1:
            raise InputError(f"view={view} is not one view of {source}: name one of {listed}")
        return found[0]
    if len(views) == 1:
        return next(iter(views))
    for default in preferred:
        if len(found := _called(default, named)) == 1:
            return found[0]
    raise InputError(f"{source} holds {listed}: name one, such as view={named[0]}")


def _called(name: str, views: Sequence[str]) -> list[str]:
    if name in views:
        return [name]
    name = name.lower()
    exact = [view for view in views if view.lower() == name]
    return exact or [view for view in views if name in view.lower().split("-")]


def _sorted_by_hand(images: Sequence[_Image]) -> bool:
    """Whether a user gave each subject a folder, whose name then counts."""
    places = {(image.above, image.sample.subject) for image in images}
    folders = {above for above, _ in places}
    subjects = {subject for _, subject in places}
    return len(places) == len(folders) == len(subjects)


def _labelled_by_folders(images: list[_Image]) -> list[_Image]:
    """A user may have sorted the files into folders of sessions, or of splits."""
    folders = {image.above: image.above.rstrip("/").rpartition("/")[2] for image in images}
    roles = set(map(role, folders.values()))
    if len(set(folders.values())) < len(folders):
        return images
    if roles == {"split"}:
        marked = [replace(image.sample, split=split_of(folders[image.above])) for image in images]
        samples = with_gallery(marked)
    elif roles == {"session"} and not any(image.sample.session for image in images):
        samples = [replace(image.sample, session=folders[image.above]) for image in images]
    else:
        return images
    return [_Image(sample, "", sample.name) for sample in samples]


def _versions(view: str, images: list[_Image]) -> dict[str, list[Sample]]:
    """Folders that repeat each other's names hold versions of one database: each is a view."""
    places = {(image.above, image.own_name) for image in images}
    if len(places) == len({own_name for _, own_name in places}):
        return {view: [image.sample for image in images]}
    shared = os.path.commonpath({above for above, _ in places})
    versions = defaultdict(list)
    for image in images:
        folder = image.above.removeprefix(shared).strip("/") or "top"
        versions[f"{folder}-{view}" if view else folder].append(image.sample)
    return versions
