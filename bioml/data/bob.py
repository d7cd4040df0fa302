"""Protocols of the Bob toolkit, in folders or in its archives."""

import tarfile
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from bioml.data.images import SUFFIXES
from bioml.data.manifests import check_groups
from bioml.data.protocols import group_by
from bioml.data.samples import Sample
from bioml.data.tables import read_rows
from bioml.runtime.errors import InputError
from bioml.runtime.progress import log

_GROUPS = ("dev", "eval")
_BACKGROUND = "train/for_background_model.csv"
_ENROLLING = "for_enrolling.csv"
_PROBING = "for_probing.csv"
_MATCHING = "for_matching.csv"
_LISTS = (
    _BACKGROUND,
    *(f"{group}/{name}" for group in _GROUPS for name in (_ENROLLING, _PROBING, _MATCHING)),
)
_OLD_ENROLLING = "for_models.csv"
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_MOST_UNPACKED_BYTES = 2**30
_BONA_FIDE = ("", "none")  # as an `attack_type`
_FOLDERS_ABOVE = 3  # that are searched for the images, beside the protocol's own


@dataclass(frozen=True, eq=False)
class AllBut(Set[str]):
    """A probe's references, as a few taken from a shared set: lists would grow with the square."""

    everything: Set[str]
    left_out: frozenset[str]

    def __contains__(self, template: object) -> bool:
        return template in self.everything and template not in self.left_out

    def __iter__(self) -> Iterator[str]:
        return iter(self.everything - self.left_out)

    def __len__(self) -> int:
        return len(self.everything) - len(self.left_out & self.everything)


def find_protocols(path: Path) -> dict[str, PurePosixPath]:
    """The protocols in a folder or an archive: where each lies within it, by its name.

    A folder that is itself a protocol gives the name "".
    """
    if path.is_dir():
        patterns = [f"{above}{group}/for_*.csv" for above in ("", "*/") for group in _GROUPS]
        files = [file.relative_to(path).as_posix() for p in patterns for file in path.glob(p)]
    elif path.name.lower().endswith(_ARCHIVES):
        files = [member.name for _, member in _members(path)]
    else:
        return {}
    lists = [file for file in map(PurePosixPath, files) if file.parent.name in _GROUPS]
    places = sorted({file.parent.parent for file in lists if file.name == _ENROLLING})
    if not places and any(file.name == _OLD_ENROLLING for file in lists):
        raise InputError(
            f"{path} has Bob's older lists, such as {_OLD_ENROLLING}: give the newer ones, "
            f"{_ENROLLING} and {_PROBING}, with the columns path, subject_id and template_id"
        )
    if not places and not path.is_dir():
        raise InputError(f"{path} holds no Bob protocol: unpack it, and give its folder")
    if PurePosixPath() in places:
        return {"": PurePosixPath()}
    are_names_unique = len({place.name for place in places}) == len(places)
    return {place.name if are_names_unique else str(place): place for place in places}


def read_protocol(path: Path, place: PurePosixPath, root: Path | None) -> list[Sample]:
    """The samples of one of `find_protocols(path)`, whose images lie in `root` or nearby.

    Where there is an `eval` group it is the one tested, and the other's samples are `dev`.
    """
    home = path / place if path.is_dir() else path.parent
    images = _Images([root] if root else [home, *home.parents[:_FOLDERS_ABOVE]])
    if path.is_dir():
        return _read_folder(home, images)
    with _unpacked(path, place) as folder:
        return _read_folder(folder, images)


def _members(archive: Path) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    unpacked = 0
    with _refusing_damage(archive), tarfile.open(archive) as tar:
        for member in tar:
            unpacked += member.size
            if unpacked > _MOST_UNPACKED_BYTES:
                raise InputError(
                    f"{archive} holds over {_MOST_UNPACKED_BYTES >> 30} GiB: "
                    "unpack it, and give its folder"
                )
            if member.isfile() or member.islnk() or member.issym():
                yield tar, member


@contextmanager
def _refusing_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, KeyError):  # The last is a link to nothing.
        raise InputError(f"{archive} is damaged or cut short: download it again") from None


@contextmanager
def _unpacked(archive: Path, place: PurePosixPath) -> Iterator[Path]:
    """A private folder with one protocol's lists, under names that the archive has no say in."""
    wanted = {place / name: name for name in _LISTS}
    with tempfile.TemporaryDirectory() as scratch:
        with _refusing_damage(archive):
            for tar, member in _members(archive):
                name = wanted.get(PurePosixPath(member.name))
                if name and (content := tar.extractfile(member)):
                    Path(scratch, name).parent.mkdir(exist_ok=True)
                    Path(scratch, name).write_bytes(content.read())
        try:
            yield Path(scratch)
        except InputError as error:
            raise InputError(str(error).replace(scratch, str(archive / place))) from None


class _Images:
    """Finds files: a protocol does not say where its images are, nor as a rule their suffix."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._suffixes = ["", *sorted(SUFFIXES), *sorted(map(str.upper, SUFFIXES))]
        self._found: dict[str, Path] = {}

    def find(self, name: str) -> Path | None:
        if name in self._found:
            return self._found[name]
        for folder in self._folders:
            for suffix in self._suffixes:
                if (file := folder / f"{name}{suffix}").is_file():
                    self._folders = [folder]
                    self._suffixes.sort(key=lambda other: other != suffix)  # The next is alike.
                    self._found[name] = file
                    return file
        return None


def _read_folder(folder: Path, images: _Images) -> list[Sample]:
    samples = []
    if (folder / _BACKGROUND).is_file():
        background, _ = _read_list(folder / _BACKGROUND, "train", images)
        samples += [replace(sample, template="") for sample in background]
    groups = [folder / name for name in _GROUPS if (folder / name / _ENROLLING).is_file()]
    for group in groups:
        samples += [replace(s, dev=group != groups[-1]) for s in _read_group(group, images)]
    return samples


def _read_group(group: Path, images: _Images) -> list[Sample]:
    if not (group / _PROBING).is_file():
        raise InputError(f"{group} has no {_PROBING}: add that list of the probes")
    enroll, enrolled_attacks = _read_list(group / _ENROLLING, "enroll", images)
    probe, probing_attacks = _read_list(group / _PROBING, "probe", images)
    for side in (enroll, probe):
        check_groups(str(group), side)
    if (group / _MATCHING).is_file():
        known = {
            "enroll_template_id": enrolled_attacks | {sample.template for sample in enroll},
            "probe_template_id": probing_attacks | {sample.template for sample in probe},
        }
        pairs = _read_pairs(group / _MATCHING, known)
        probe = [replace(s, pairs=pairs[s.template]) for s in probe if s.template in pairs]
    return enroll + _without_self_pairs(enroll, probe)


def _read_list(path: Path, split: str, images: _Images) -> tuple[list[Sample], set[str]]:
    """The bona fide samples, and the templates of the presentation attacks."""
    samples = []
    attacks = []
    for line, row in read_rows(path, ("subject_id", "template_id", "path", "key", "attack_type")):
        name = (row.get("path") or row.get("key", "")).replace("\\", "/")
        template = row.get("template_id") or name
        if row.get("attack_type", "").lower() not in _BONA_FIDE:
            attacks.append(template)
            continue
        if not (name and row.get("subject_id")):
            raise InputError(f"{path}, line {line}: every row needs a path and a subject_id")
        if not (file := images.find(name)):
            raise InputError(
                f"{path}, line {line}: no file {name}: set data_root to the images' folder"
            )
        samples.append(Sample(name, file, row["subject_id"], split=split, template=template))
    if attacks:
        where = f"{path.parent.name}/{path.name}"
        log.warning(f"Presentation attacks are left out: {len(attacks)} rows of {where}")
    return samples, set(attacks)


def _read_pairs(path: Path, known: dict[str, set[str]]) -> dict[str, frozenset[str]]:
    """The references of each probe. `known` holds the templates that each column may name."""
    pairs = defaultdict(set)
    for line, row in read_rows(path, list(known)):
        for column, templates in known.items():
            if row.get(column) not in templates:
                raise InputError(
                    f"{path}, line {line}: no {column} '{row.get(column, '')}' is in the lists"
                )
        pairs[row["probe_template_id"]].add(row["enroll_template_id"])
    return {template: frozenset(references) for template, references in pairs.items()}


def _without_self_pairs(enroll: list[Sample], probe: list[Sample]) -> list[Sample]:
    """No probe is compared with a reference that was made from one of its own files.

    A file that is listed under two subjects is a mistake, and is left for the check of leaks.
    """
    enrolled = group_by(enroll, lambda sample: str(sample.source))
    own_references: dict[str, set[str]] = defaultdict(set)
    for sample in probe:
        for reference in enrolled.get(str(sample.source), ()):
            if reference.subject == sample.subject and sample.is_compared_with(reference):
                own_references[sample.template].add(reference.template)
    if count := sum(map(len, own_references.values())):
        log.info(f"Comparisons of an image with itself are left out: {count}")
    everything = frozenset(sample.template for sample in enroll)
    samples = []
    for sample in probe:
        if own := own_references.get(sample.template):
            pairs = AllBut(sample.pairs or everything, frozenset(own))
            if pairs:
                samples.append(replace(sample, pairs=pairs))
        else:
            samples.append(sample)
    return samples
