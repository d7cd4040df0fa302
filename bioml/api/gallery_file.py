"""A gallery's file: SQLite, holding subjects' names, templates and their images' detail."""

import os
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from bioml.jobs.patterns import Detail, decoded
from bioml.runtime.errors import InputError
from bioml.runtime.files import make_folder

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"BIOM")
_PATIENCE = 120  # seconds to wait for another process
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE model (sha256 TEXT NOT NULL)",
    "CREATE TABLE templates (subject TEXT, seen INTEGER, template BLOB NOT NULL, detail BLOB)",
    "CREATE INDEX by_subject ON templates (subject)",
)
# Format 1 has no detail. It is read as it is, and migrated by the first enrolment.
_FROM_FORMAT_1 = ("ALTER TABLE templates ADD COLUMN detail BLOB", "PRAGMA user_version = 2")
_SETTINGS = (
    "trusted_schema = OFF",
    "secure_delete = ON",
    "page_size = 65536",  # Large templates are read twice as fast.
)
_CURES = {
    sqlite3.SQLITE_BUSY: "another job is using it, so try again",
    sqlite3.SQLITE_CORRUPT: "restore it",
    sqlite3.SQLITE_FULL: "make room on the disk and in the temporary folder, and try again",
    sqlite3.SQLITE_NOTADB: "give a gallery, or a new file",
}
_EVERYONE = "SELECT subject, seen, template FROM templates"
_FEW_TEMPLATES = 200  # Their names fit in one page of the index.


class Entry(NamedTuple):
    subject: str
    seen: bool  # whether the model has learned from the image
    template: bytes
    detail: bytes | None = None  # A search does not read it.


def subject_name(text: str) -> str:
    """As a manifest would give it."""
    name = unicodedata.normalize("NFC", str(text)).strip()
    if not name or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError(f"a subject cannot be named {text!r}: give one line of text")
    return name


class Store:
    """It refuses a file that another `model` filled. Without a path it lives in memory."""

    def __init__(self, path: str | Path | None, model: str | None = None) -> None:
        self._path = None if path is None else Path(path)
        self._model = model
        self._memory = None if self._path else sqlite3.connect(":memory:", isolation_level=None)

    def __str__(self) -> str:
        return str(self._path or "the gallery")

    def size(self) -> int:
        """The number of the last entry. It refuses a file that could not be added to."""
        if self._path and not self._path.exists():
            return 0
        with self._transaction() as database:
            if not self._is_filled(database):
                return 0
            return database.execute("SELECT ifnull(max(rowid), 0) FROM templates").fetchone()[0]

    def subjects(self) -> dict[str, int]:
        """The number of templates of each subject."""
        with self._opened() as database:
            return dict(
                database.execute("SELECT subject, count(*) FROM templates GROUP BY subject")
            )

    def add(self, entries: Iterable[Entry]) -> int:
        """All or none. Return how many templates their subjects did not have yet."""
        if self._path:
            make_folder(self._path.parent)
            # Only a new file is opened: closing it drops all of this process's locks on it.
            with suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        with self._transaction("IMMEDIATE") as database:
            filled = self._is_filled(database)
            if self._path:
                self._path.chmod(0o600)
            if not filled:
                for statement in _SCHEMA:
                    database.execute(statement)
                database.execute("INSERT INTO model VALUES (?)", (self._model,))
            if _version(database) == 1:
                for statement in _FROM_FORMAT_1:
                    database.execute(statement)
            return database.executemany(
                "INSERT INTO templates SELECT ?1, ?2, ?3, ?4 WHERE NOT EXISTS "
                "(SELECT 1 FROM templates WHERE subject = ?1 AND template = ?3)",
                entries,
            ).rowcount

    def remove(self, subject: str) -> int:
        """Erase every byte of a subject, or change nothing. Return how many templates they had."""
        with self._opened("IMMEDIATE") as database:
            (count,) = database.execute(
                "SELECT count(*) FROM templates WHERE subject = ?", (subject,)
            ).fetchone()
            if count:
                _rewrite_without(database, subject)
                return count
            if _may_hold_remains(database):
                database.execute("COMMIT")
                database.execute("VACUUM")
        raise self.unknown(subject)

    def entries(self, numbers: Sequence[int]) -> list[Entry]:
        """By their numbers from 0."""
        with self._opened() as database:
            query = f"{_EVERYONE} WHERE rowid IN ({','.join('?' * len(numbers))}) ORDER BY rowid"
            return list(starmap(Entry, database.execute(query, [n + 1 for n in numbers])))

    def tiles(self, size: int, subject: str | None = None) -> Iterator[list[Entry]]:
        """Entries, that many at a time: all, or one subject's."""
        with self._opened() as database:
            rows = (
                database.execute(_EVERYONE)
                if subject is None
                else database.execute(f"{_EVERYONE} WHERE subject = ?", (subject,))
            )
            while tile := rows.fetchmany(size):
                yield list(starmap(Entry, tile))

    def details(self, subject: str) -> Iterator[Detail]:
        """Of those of a subject's images that have one."""
        with self._opened() as database:
            query = "SELECT detail FROM templates WHERE subject = ? AND detail NOT NULL"
            rows = database.execute(query, (subject,)).fetchall() if _version(database) > 1 else []
        try:
            yield from (decoded(stored) for (stored,) in rows)
        except (OSError, SyntaxError, TypeError, ValueError):
            raise InputError(f"{self} is damaged: restore it") from None

    def unknown(self, subject: str) -> InputError:
        return InputError(f"{self} has no subject '{subject}': 'bioml subjects' lists them")

    @contextmanager
    def _opened(self, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        if self._path is None or self._path.exists():
            with self._transaction(kind) as database:
                if self._is_filled(database):
                    yield database
                    return
        raise InputError(f"{self} does not exist or is empty: enrol someone in it first")

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        database = self._memory
        try:
            if self._path:
                # Not a URI: SQLite refuses those that name a host, as a Windows share's does.
                file = self._path.absolute()
                database = sqlite3.connect(file, timeout=_PATIENCE, isolation_level=None)
            assert database
            for setting in _SETTINGS:
                database.execute(f"PRAGMA {setting}")
            with database:
                database.execute(f"BEGIN {kind}")
                yield database
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0)
            cure = _CURES.get(code, "check the file, its folder and the disk")
            raise InputError(f"cannot use {self}: {error}: {cure}") from None
        finally:
            if database and self._path:
                database.close()

    def _is_filled(self, database: sqlite3.Connection) -> bool:
        application, version, tables = database.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or version or tables):
            return False
        if application != _APPLICATION_ID:
            raise InputError(f"{self} is not a gallery: give one, or a new file")
        if not 1 <= version <= FORMAT_VERSION:
            raise InputError(
                f"{self} has format version {version}, not {FORMAT_VERSION}: upgrade bioml"
            )
        if self._model and database.execute("SELECT * FROM model").fetchall() != [(self._model,)]:
            raise InputError(
                f"{self} was filled by another model: use that one, or enrol into a new gallery"
            )
        return True


def _version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def _rewrite_without(database: sqlite3.Connection, subject: str) -> None:
    """Deleting rows zeroes them, but not the copies that splitting a page once left.

    Emptying the table zeroes all its pages, and unlike VACUUM it can be part of a transaction.
    """
    database.execute("PRAGMA temp.page_size = 65536")
    database.execute("PRAGMA temp.secure_delete = OFF")  # It holds only those who stay.
    database.execute(
        "CREATE TEMP TABLE others AS SELECT * FROM templates WHERE subject != ? ORDER BY rowid",
        (subject,),
    )
    database.execute("DELETE FROM templates")
    database.execute("INSERT INTO templates SELECT * FROM others")
    database.execute("DROP TABLE others")


def _may_hold_remains(database: sqlite3.Connection) -> bool:
    """Whether rows may have been deleted without a rewrite, as 0.3.0 did on a full disk."""
    count, last_row, free_pages = database.execute(
        "SELECT count(*), ifnull(max(rowid), 0), (SELECT * FROM pragma_freelist_count) "
        "FROM templates"
    ).fetchone()
    return count != last_row or free_pages > 0 or count > _FEW_TEMPLATES
