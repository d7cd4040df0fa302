import resource
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from bioml.api.gallery_file import Entry, Store
from bioml.runtime.errors import InputError


def fill(file, rng, count=5000, size=300):
    """Five templates a subject, in an order that splits pages."""
    subjects = rng.permutation(count) // 5
    entries = [Entry(f"person-{n:04}", False, rng.bytes(size)) for n in subjects]
    Store(file, "model").add(entries)
    return entries


def stored(store):
    return [row for tile in store.tiles(1000) for row in tile]


def has_remains(folder, entries, subject):
    left = b"".join(file.read_bytes() for file in folder.iterdir())
    templates = [entry.template for entry in entries if entry.subject == subject]
    pieces = [template[:16] for template in templates] + [template[-16:] for template in templates]
    return any(piece in left for piece in (subject.encode(), *pieces))


@pytest.mark.parametrize("room", [0.1, 0.6, 0.95])
def test_a_full_disk_removes_nothing_until_there_is_room(room, rng, tmp_path):
    entries = fill(tmp_path / "g.db", rng)
    store = Store(tmp_path / "g.db")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (tmp_path / "g.db").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(room * size), limits[1]))
    try:
        with pytest.raises(InputError, match="the disk"):
            store.remove("person-0500")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert stored(store) == entries
    assert store.remove("person-0500") == 5
    assert not has_remains(tmp_path, entries, "person-0500")
    assert stored(store) == [entry for entry in entries if entry.subject != "person-0500"]


def test_a_killed_removal_can_be_repeated(rng, tmp_path):
    entries = fill(tmp_path / "g.db", rng, 200, 70_000)
    script = f"""
import os
from bioml.api import gallery_file
rewrite = gallery_file._rewrite_without
gallery_file._rewrite_without = lambda *args: (rewrite(*args), os.kill(os.getpid(), 9))
gallery_file.Store({str(tmp_path / "g.db")!r}).remove("person-0007")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert (tmp_path / "g.db-journal").stat().st_size > 10**7
    store = Store(tmp_path / "g.db")
    assert stored(store) == entries
    assert store.remove("person-0007") == 5
    assert not has_remains(tmp_path, entries, "person-0007")


@pytest.mark.parametrize("count", [20, 5000])
def test_what_an_unfinished_deletion_left_is_erased(count, rng, tmp_path):
    entries = fill(tmp_path / "g.db", rng, count)
    with closing(sqlite3.connect(tmp_path / "g.db", isolation_level=None)) as database:
        database.execute("PRAGMA secure_delete = OFF")
        database.execute("DELETE FROM templates WHERE subject = 'person-0001'")
    assert has_remains(tmp_path, entries, "person-0001")
    with pytest.raises(InputError, match="no subject"):
        Store(tmp_path / "g.db").remove("person-0001")
    assert not has_remains(tmp_path, entries, "person-0001")
    assert len(stored(Store(tmp_path / "g.db"))) == count - 5


def test_removals_and_enrolments_take_turns(rng, tmp_path):
    fill(tmp_path / "g.db", rng, 30)

    def replace(n):
        store = Store(tmp_path / "g.db", "model")
        return store.remove(f"person-{n:04}"), store.add([Entry(str(n), False, b"new")])

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(replace, range(6))) == [(5, 1)] * 6
    assert Store(tmp_path / "g.db").subjects() == dict.fromkeys("012345", 1)


def test_a_gallery_in_memory_removes_one_after_another():
    store = Store(None, "model")
    store.add(Entry(name, False, b"1") for name in "abc")
    assert [store.remove("a"), store.remove("c")] == [1, 1]
    assert store.subjects() == {"b": 1}


def test_a_windows_share_is_opened(monkeypatch, tmp_path):
    """Its URI names a host, which SQLite refuses on every system."""
    monkeypatch.setattr(type(tmp_path), "as_uri", lambda path: f"file://server{path}")
    store = Store(tmp_path / "a #1?%20.db", "model")
    store.add([Entry("a", False, b"1")])
    assert store.subjects() == {"a": 1}
    assert [file.name for file in tmp_path.iterdir()] == ["a #1?%20.db"]


def test_new_folders_are_their_owners_alone(tmp_path):
    Store(tmp_path / "a/b/g.db", "model").add([Entry("a", False, b"1")])
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
