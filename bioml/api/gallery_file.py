"""A gallery's file: SQLite, holding subjects' names and their templates as raw bytes."""

import os
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bioml.runtime.errors import InputError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"BIOM")
_PATIENCE = 120  # seconds to wait for another process
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE model (sha256 TEXT NOT NULL)",
    "CREATE TABLE templates (subject TEXT, seen INTEGER, template BLOB NOT NULL)",
    "CREATE INDEX by_subject ON templates (subject)",
)


class Entry(NamedTuple):
    subject: str
    seen: bool  # whether the model has learned from the image
    template: bytes


def subject_name(text: str) -> str:
    """As a manifest would give it."""
    name = unicodedata.normalize("NFC", str(text)).strip()
    if not name or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError(f"a subject cannot be named {text!r}: give one line of text")
    return name


class Store:
    """It refuses a file that another `model` filled. Without a path it lives in memory."""

    def __init__(self, path: str | Path | None, model: str | None = None) -> None:
        self._path, self._model = Path(path) if path is not None else None, model
        self._memory = None if self._path else sqlite3.connect(":memory:", isolation_level=None)

    def __str__(self) -> str:
        return str(self._path or "the gallery")

    def check(self) -> None:
        """That an enrolment would be accepted."""
        if self._path and self._path.exists():
            with self._transaction() as database:
                self._is_filled(database)

    def subjects(self) -> dict[str, int]:
        """How many templates each has."""
        with self._opened() as database:
            return dict(
                database.execute("SELECT subject, count(*) FROM templates GROUP BY subject")
            )

    def add(self, entries: Iterable[Entry]) -> int:
        """All or none. Return how many templates their subjects did not have yet."""
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not self._path.exists():
                # Closing a descriptor of the file would drop this process's locks on it.
                os.close(os.open(self._path, os.O_CREAT, 0o600))
        with self._transaction("IMMEDIATE") as database:
            filled = self._is_filled(database)
            if self._path:
                self._path.chmod(0o600)
            if not filled:
                for statement in _SCHEMA:
                    database.execute(statement)
                database.execute("INSERT INTO model VALUES (?)", (self._model,))
            return database.executemany(
                "INSERT INTO templates SELECT ?1, ?2, ?3 WHERE NOT EXISTS "
                "(SELECT 1 FROM templates WHERE subject = ?1 AND template = ?3)",
                entries,
            ).rowcount

    def remove(self, subject: str) -> int:
        with self._opened("IMMEDIATE") as database:
            count = database.execute("DELETE FROM templates WHERE subject = ?", (subject,)).rowcount
            if not count:
                raise self.unknown(subject)
            database.execute("COMMIT")
            # Deleting zeroes the rows, but not the copies that splitting a page once left.
            database.execute("VACUUM")
        return count

    def tiles(
        self, size: int, subject: str | None = None
    ) -> Iterator[list[tuple[str, bool, bytes]]]:
        """Entries, that many at a time: all, or one subject's."""
        with self._opened() as database:
            everyone = "SELECT subject, seen, template FROM templates"
            rows = (
                database.execute(everyone)
                if subject is None
                else database.execute(f"{everyone} WHERE subject = ?", (subject,))
            )
            while tile := rows.fetchmany(size):
                yield tile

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
                address = f"{self._path.absolute().as_uri()}?mode=rw"
                database = sqlite3.connect(
                    address, timeout=_PATIENCE, isolation_level=None, uri=True
                )
            assert database
            # Pages of 64 KB read large templates twice as fast.
            for setting in ("trusted_schema = OFF", "secure_delete = ON", "page_size = 65536"):
                database.execute(f"PRAGMA {setting}")
            with database:
                database.execute(f"BEGIN {kind}")
                yield database
        except sqlite3.Error as error:
            cure = {
                sqlite3.SQLITE_BUSY: "another job is using it, so try again",
                sqlite3.SQLITE_NOTADB: "give a gallery, or a new file",
                sqlite3.SQLITE_CORRUPT: "restore it",
            }.get(getattr(error, "sqlite_errorcode", 0), "check the file, its folder and the disk")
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
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self} has format version {version}, not {FORMAT_VERSION}: upgrade bioml"
            )
        if self._model and database.execute("SELECT * FROM model").fetchall() != [(self._model,)]:
            raise InputError(
                f"{self} was filled by another model: use that one, or enrol into a new gallery"
            )
        return True
