"""What `--data` may name, read into samples."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bioml.data import bob, tfds
from bioml.data.folder_words import VIEWS
from bioml.data.folders import list_folder, report_skipped
from bioml.data.layouts import Contents, Layout, choose_view
from bioml.data.manifests import read_manifest
from bioml.data.protocols import group_by
from bioml.data.samples import Sample
from bioml.data.subfolders import read_classes, read_subjects, unlabelled
from bioml.runtime.errors import InputError, UnlabelledError
from bioml.runtime.progress import log

# A folder is a database if at most this share of its images, or this few, have other names.
_STRAY_SHARE = 0.1
_FEW_STRAYS = 5


class Reading(NamedTuple):
    """What some data was taken for, its samples, and what was left aside."""

    kind: str
    samples: list[Sample]
    view: str = ""
    other_views: Sequence[str] = ()
    skipped: Sequence[str] = ()

    def __str__(self) -> str:
        text = self.kind
        if self.view:
            text += f", view={self.view}"
        if self.other_views:
            text += f" (it also has {', '.join(self.other_views)})"
        counts = {
            "people": {sample.person for sample in self.samples},
            "subjects": {s.subject for s in self.samples if s.subject != s.name},
            "classes": {sample.label for sample in self.samples},
            "sessions": {sample.session for sample in self.samples},
        }
        listed = [f"{noun} {len(found - {''})}" for noun, found in counts.items() if any(found)]
        return f"{text}: {', '.join([*listed, f'images {len(self.samples)}'])}"


class Source(NamedTuple):
    """How a job reads data.

    Attributes:
        layouts: The databases of its modality.
        needs: The column that every sample must have.
        volumes: Whether a sample is a volume, which may be a folder.
        foreign: Other modalities' databases, which must not pass for folders of subjects.
    """

    layouts: Sequence[Layout] = ()
    needs: str = "subject"
    volumes: bool = False
    foreign: Sequence[Layout] = ()

    def read(
        self, data: str | Path, root: str | None = None, view: str | None = None
    ) -> tuple[str, list[Sample]]:
        """What the data was taken for, and its samples. Says how it read a folder or an archive."""
        reading = self.open(data, root, view)
        if Path(data).is_dir() or reading.view:
            log.info(f"Reading {data} as {reading}")
        return reading.kind, reading.samples

    def open(self, data: str | Path, root: str | None = None, view: str | None = None) -> Reading:
        """`root` holds a Bob protocol's images, and `view` chooses among views or protocols."""
        if str(data).startswith(tfds.PREFIX):
            choose_view(str(data), [""], view)
            return Reading("a TFDS set", tfds.read_tfds(str(data), self.needs))
        path = Path(data).absolute()
        if not path.exists():
            raise InputError(f"{data} does not exist: give a manifest or a folder of images")
        if protocols := bob.find_protocols(path):
            chosen = choose_view(str(data), protocols, view)
            samples = bob.read_protocol(path, protocols[chosen], Path(root) if root else None)
            return Reading("a Bob protocol", samples, chosen, sorted(protocols.keys() - {chosen}))
        if path.is_dir():
            return self._open_folder(path, view)
        choose_view(str(data), [""], view)
        return Reading("a manifest", read_manifest(path, volumes=self.volumes, needs=self.needs))

    def _open_folder(self, folder: Path, view: str | None) -> Reading:
        listing = list_folder(folder)
        report_skipped(folder, listing.skipped, "image")
        names = [image.relative_to(folder).as_posix() for image in listing.images]
        partial = []
        for layout, contents in _databases(self.layouts, folder, names):
            if _is_whole(contents, names):
                kind = layout.name
                preferred = [*layout.preferred, *VIEWS]
                break
            partial.append((layout, contents))
        else:
            kind, contents = self._read_unknown(folder, names, partial)
            preferred = list(VIEWS)
        if strays := contents.strays:
            log.warning(f"Left out, as no part of {kind}: {len(strays)}, such as {strays[0]}")
        chosen = choose_view(str(folder), contents.views, view, preferred)
        if self.needs == "label" and not contents.views[chosen][0].label:
            raise InputError(f"{folder} is {kind}, without classes: give a manifest with labels")
        others = sorted(contents.views.keys() - {chosen})
        skipped = [file.relative_to(folder).as_posix() for file in listing.skipped]
        samples = contents.views[chosen]
        if "roi" in re.split(r"\W+", chosen):
            samples = [replace(sample, is_roi=True) for sample in samples]
        return Reading(kind, samples, chosen, others, [*contents.strays, *skipped])

    def _read_unknown(
        self, folder: Path, names: Sequence[str], partial: Sequence[tuple[Layout, Contents]]
    ) -> tuple[str, Contents]:
        if self.volumes:
            raise InputError(f"{folder} is a folder: give a manifest with path and mask columns")
        if not names:
            raise InputError(f"{folder} holds no images: give a folder that does, or a manifest")
        if self.needs == "label":
            return "one subfolder a class", Contents({"": read_classes(folder, names)})
        foreign = [
            (layout, contents)
            for layout, contents in _databases(self.foreign, folder, names)
            if _is_whole(contents, names)
        ]
        try:
            kind, contents = read_subjects(folder, names)
        except UnlabelledError:
            if foreign:
                raise _other_modality(folder, foreign[0][0]) from None
            for layout, known in partial:
                if len(known.strays) < (1 - _STRAY_SHARE) * len(names):
                    raise _among_others(folder, layout, known) from None
            raise
        for layout, known in foreign:
            if _merges_subjects(contents, known):
                raise _other_modality(folder, layout)
            log.warning(f"{folder} has the names of {layout.name}, which is of another modality")
        for layout, known in partial:
            if _merges_subjects(contents, known):
                raise _among_others(folder, layout, known)
        return kind, contents


def _databases(
    layouts: Sequence[Layout], folder: Path, names: Sequence[str]
) -> Iterator[tuple[Layout, Contents]]:
    """What each layout finds in the folder or, as archives nest, in its sole subfolder."""
    for layout in layouts if names else ():
        top, below = folder, names
        while not (contents := layout.read(top, below)).views:
            firsts = {name.partition("/")[0] for name in below}
            if len(firsts) > 1 or "/" not in below[0]:
                break
            top = top / firsts.pop()
            below = [name.partition("/")[2] for name in below]
        else:
            yield layout, contents


def _is_whole(contents: Contents, names: Sequence[str]) -> bool:
    strays = len(contents.strays)
    if strays <= _STRAY_SHARE * len(names):
        return True
    # In a small folder, images beside the database's own show that the names fit by chance.
    own = {s.name.rpartition("/")[0] for samples in contents.views.values() for s in samples}
    is_apart = not any(name.rpartition("/")[0] in own - {""} for name in contents.strays)
    return is_apart and strays <= _FEW_STRAYS and 2 * strays < len(names)


def _merges_subjects(guessed: Contents, known: Contents) -> bool:
    """Whether a guessed subject holds several of a database's subjects."""
    true = {str(sample.source): sample.subject for own in known.views.values() for sample in own}
    for samples in guessed.views.values():
        recognised = (sample for sample in samples if str(sample.source) in true)
        for own in group_by(recognised, lambda sample: sample.subject).values():
            if len({true[str(sample.source)] for sample in own}) > 1:
                return True
    return False


def _among_others(folder: Path, layout: Layout, known: Contents) -> InputError:
    example = next(iter(known.views.values()))[0].name
    reason = (
        f"{folder} holds {layout.name}, as in {example}, and {len(known.strays)} other images, "
        f"such as {known.strays[0]}. Give that database's folder alone; or else"
    )
    return unlabelled(folder, reason)


def _other_modality(folder: Path, layout: Layout) -> InputError:
    return InputError(
        f"{folder} is {layout.name}, a database of another modality: use a config of that "
        f"modality, or the manifest that 'bioml inspect \"{folder}\" --out list.csv' writes"
    )
