"""The one rule for every output: replace or delete only what the same command wrote there.

Each command keeps a hidden record in its output folder, with a line for each file that it wrote:
the name, and a hash of the content. A file that a user has edited since is the user's.
"""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from bioml.runtime.errors import InputError
from bioml.runtime.files import OWNER_ONLY_FILE, file_sha256, make_folder, scratch_folder

_RECORD = ".bioml-"
_ANY_CONTENT = "any"  # in place of a hash, for working files that change as a job runs


def recorded_files(folder: Path, entries: Iterable[str]) -> set[Path]:
    """What any command has written in and under a folder that has these entries."""
    commands = [name.removeprefix(_RECORD) for name in entries if name.startswith(_RECORD)]
    return {folder / name for command in commands for name in Output(folder, command).names()}


def require_folder(out: str | Path | None, for_print: bool) -> None:
    if for_print and out is None:
        raise InputError("the files for print need a folder: give --out, or in Python out=")


class Output:
    """What one command has written in a folder. Names are POSIX paths from that folder.

    Args:
        folder: It is made when the first file is written.
        command: Who writes. Another command's files count as a user's.
        unrecorded: Names the command's files in a folder from before there were records.
        option: How the user names another folder.
    """

    def __init__(
        self,
        folder: Path,
        command: str,
        unrecorded: Callable[[Path], Iterable[str]] = lambda _: (),
        option: str = "--out",
    ) -> None:
        self.folder = folder
        self._command = command
        self._unrecorded = unrecorded
        self._option = option
        self._record = folder / f"{_RECORD}{command}"
        self._hashes = self._read_record()

    def claim(self, names: Iterable[str], inputs: Iterable[str | Path | None] = ()) -> None:
        """Refuse, before the work starts, if writing these would lose a file or an input."""
        kept = {Path(path).resolve() for path in inputs if path}
        for name in names:
            path = self.folder / name
            if os.path.lexists(path) and not self.owns(name):
                raise self._refusal(path, "which it did not write, or which was edited since")
            if kept and path.resolve() in kept:
                raise self._refusal(path, "which is one of its inputs")
            for parent in PurePosixPath(name).parents[:-1]:
                if (self.folder / parent).is_file():
                    raise self._refusal(self.folder / parent, "where it needs a folder")

    def owns(self, name: str) -> bool:
        path = self.folder / name
        hashes = self._hashes.get(name)
        if not hashes:
            return False
        if _ANY_CONTENT in hashes:
            return True
        return path.is_file() and not path.is_symlink() and file_sha256(path) in hashes

    def names(self) -> list[str]:
        """Of the files that it has written and that are still there, edited or not."""
        return [name for name in self._hashes if os.path.lexists(self.folder / name)]

    def reserve(self, names: Iterable[str]) -> None:
        """Claim working files and folders, such as checkpoints, that other code will write."""
        reserved = dict.fromkeys(names, _ANY_CONTENT)
        self.claim(reserved)
        self._append(reserved)

    def scratch(self) -> AbstractContextManager[Path]:
        return scratch_folder(self.folder, f"{self._record.name}.partial-")

    def publish(self, scratch: Path, into: str = "") -> list[str]:
        """Move a scratch folder's files into place, or into a subfolder. Return their names."""
        files = {
            PurePosixPath(into, *file.relative_to(scratch).parts).as_posix(): file
            for file in sorted(scratch.rglob("*"))
            if file.is_file()
        }
        self.claim(files)
        # The record goes first. After a kill, both the old and the new content are then ours.
        self._append({name: file_sha256(file) for name, file in files.items()})
        for name, file in files.items():
            make_folder((self.folder / name).parent)
            file.chmod(OWNER_ONLY_FILE)
            file.replace(self.folder / name)
        return list(files)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a scratch folder, whose files are published once all of them are written."""
        with self.scratch() as scratch:
            yield scratch
            self.publish(scratch)

    @contextmanager
    def replacing(self, inputs: Iterable[str | Path | None] = ()) -> Iterator[Path]:
        """As `writing`; then delete what an earlier call wrote and this one did not."""
        kept = {Path(path).resolve() for path in inputs if path}
        with self.scratch() as scratch:
            yield scratch
            stale = set(self.names()).difference(self.publish(scratch))
        self.delete(name for name in stale if (self.folder / name).resolve() not in kept)

    def delete(self, names: Iterable[str]) -> None:
        """Those that are its own; and the subfolders that this leaves empty."""
        for name in filter(self.owns, names):
            (self.folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                for parent in PurePosixPath(name).parents[:-1]:
                    (self.folder / parent).rmdir()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out a second job of this command, and clear what a killed one left half-written."""
        make_folder(self.folder)
        lock = FileLock(f"{self._record}.lock", blocking=False, mode=OWNER_ONLY_FILE)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another job is writing to {self.folder}: wait, or use another folder"
            ) from None
        try:
            for leftover in self.folder.glob(f"{self._record.name}.partial-*"):
                shutil.rmtree(leftover)
            self._hashes = self._read_record()  # Another job may just have ended.
            yield
        finally:
            lock.release()

    def _refusal(self, path: Path, why: str) -> InputError:
        return InputError(
            f"{self._command} would overwrite {path}, {why}: "
            f"move it, or give another {self._option}"
        )

    def _read_record(self) -> dict[str, set[str]]:
        hashes = defaultdict(set)
        if self._record.is_file():
            for line in self._record.read_bytes().splitlines():
                with suppress(ValueError):  # A full disk may have cut a line short.
                    name, content = json.loads(line)
                    hashes[name].add(content)
        elif self.folder.is_dir():
            for name in self._unrecorded(self.folder):
                path = self.folder / name
                hashes[name].add(file_sha256(path) if path.is_file() else _ANY_CONTENT)
        return {name: own for name, own in hashes.items() if self._lies_inside(name)}

    def _lies_inside(self, name: str) -> bool:
        """A folder from someone else must not make us delete files outside it."""
        return not Path(name).anchor and ".." not in Path(name).parts

    def _append(self, hashes: dict[str, str]) -> None:
        entries = [
            entry for entry in hashes.items() if entry[1] not in self._hashes.get(entry[0], ())
        ]
        if not self._record.exists():
            entries += [(name, content) for name, own in self._hashes.items() for content in own]
            make_folder(self.folder)
            self._record.touch(OWNER_ONLY_FILE)
        with self._record.open("a", encoding="utf-8") as record:
            record.write("".join("\n" + json.dumps(entry) for entry in entries))
        for name, content in entries:
            self._hashes.setdefault(name, set()).add(content)
