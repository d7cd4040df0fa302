import json
import resource
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bioml
from bioml.api.gallery_file import Entry, Store
from bioml.cli import main

STORED = Path(__file__).parents[1] / "stored"
FIELDS = ["subject", "score", "threshold", "accepted", "quality", "quality_reason"]
NAME = "Zoë '); DROP TABLE templates;--"


@pytest.fixture(scope="module")
def run(hand_folder, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    command = ["--config", "palm/best", "--data", hand_folder / "halves.csv", "--workdir", workdir]
    assert main(["train", *map(str, command)]) == 0
    return workdir


@pytest.fixture
def call(run, tmp_path, capsys):
    def call(command, *arguments, workdir=run):
        model = [] if command in ("subjects", "remove") else ["--workdir", workdir]
        status = main([command, *map(str, [*model, "--gallery", tmp_path / "g.db", *arguments])])
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def hand(hand_folder):
    return lambda subject, n: hand_folder / f"synthetic-{subject:03}/{n}.png"


def test_enrol_verify_identify_and_remove(call, hand, tmp_path):
    assert call("enroll", "--subject", NAME, hand(0, 1), hand(0, 2))[0] == 0
    assert call("enroll", "--subject", "=007", hand(1, 1), hand(1, 1))[0] == 0
    assert (tmp_path / "g.db").stat().st_mode & 0o777 == 0o600
    assert call("subjects")[1] == f"subject,templates\n'=007,1\n{NAME},2\n"

    status, out, _ = call("verify", "--subject", NAME, hand(0, 3), "--json")
    verdict = json.loads(out)
    assert (status, list(verdict)) == (0, FIELDS)
    assert verdict["accepted"] is True
    assert call("verify", "--subject", NAME, hand(1, 3))[0] == 1
    assert call("verify", "--subject", NAME, hand(0, 3), "--threshold", "1")[0] == 1

    found = json.loads(call("identify", hand(0, 3), hand(1, 4), hand(2, 3), "--json")[1])
    assert [one["subject"] for one in found] == [NAME, "=007", None]
    assert found[0] == {"path": str(hand(0, 3)), "subject": NAME, "score": verdict["score"]}

    assert call("remove", "--subject", NAME)[0] == 0
    assert json.loads(call("identify", hand(0, 3), "--json")[1])[0]["subject"] is None


@pytest.mark.parametrize("other", ["blank", "noise", "vein", "ear", "fingerprint"])
def test_other_images_are_never_accepted(other, call, hand_folder, rng, tmp_path):
    images = {"blank": np.zeros((128, 128)), "noise": rng.integers(256, size=(128, 128))}
    if other not in images:
        small = {"synthetic.subjects": 2} if other != "fingerprint" else {}
        images[other] = bioml.load_samples(bioml.load_config(f"{other}/demo", small))[0].pixels()
    Image.fromarray(images[other].astype(np.uint8)).save(file := tmp_path / "other.png")
    assert call("enroll", "--data", hand_folder / "halves.csv")[0] == 0
    status, out, _ = call("verify", "--subject", "synthetic-000", file, "--json")
    assert (status, json.loads(out)["score"]) == (1, None)
    assert json.loads(call("identify", file, "--json")[1])[0]["subject"] is None
    assert call("enroll", "--subject", "x", file)[0] == 2


def test_one_bad_image_enrols_nothing(call, hand, tmp_path):
    (tmp_path / "empty.png").touch()
    status, _, error = call("enroll", "--subject", "a", hand(0, 1), tmp_path / "empty.png")
    assert (status, "empty.png" in error, (tmp_path / "g.db").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify", "--subject", "b", "HAND"], "no subject 'b'"),
        (["verify", "--subject", "a", "missing.png"], "does not exist"),
        (["verify", "--subject", "a", "HAND", "--rate", "2"], "rate cannot be"),
        (["verify", "--subject", "a", "HAND", "--threshold", "nan"], "invalid number"),
        (["verify", "--subject", "a", __file__], "unreadable"),
        (["enroll", "--subject", " ", "HAND"], "cannot be named"),
        (["enroll", "HAND"], "either --subject"),
        (["remove", "--subject", "b"], "no subject 'b'"),
    ],
)
def test_bad_input_gives_one_line_and_loses_nothing(arguments, message, call, hand, tmp_path):
    call("enroll", "--subject", "a", hand(0, 1))
    before = (tmp_path / "g.db").read_bytes()
    status, _, error = call(*[hand(0, 2) if word == "HAND" else word for word in arguments])
    assert (status, error.count("\n"), message in error) == (2, 1, True)
    assert (tmp_path / "g.db").read_bytes() == before


def test_it_is_tied_to_its_model_wherever_that_lies(call, run, hand, tmp_path):
    call("enroll", "--subject", "a", hand(0, 1))
    moved = shutil.copytree(run / "model", tmp_path / "moved")
    assert call("verify", "--subject", "a", hand(0, 3), workdir=moved)[0] == 0
    for command in (["enroll", "--subject", "a"], ["verify", "--subject", "a"], ["identify"]):
        status, _, error = call(*command, hand(0, 3), workdir=STORED / "format-1/palm-lle")
        assert (status, "another model" in error) == (2, True)
    assert "no templates" in call("identify", hand(0, 3), workdir="builtin:fingerprint")[2]


@pytest.mark.parametrize(
    ("script", "message"),
    [("CREATE TABLE mine (x)", "not a gallery"), (None, "not a database")],
)
def test_other_files_are_left_alone(script, message, call, hand, tmp_path):
    if script:
        sqlite3.connect(tmp_path / "g.db").executescript(script).connection.close()
    else:
        (tmp_path / "g.db").write_text("my notes " * 20)
    before = (tmp_path / "g.db").read_bytes()
    assert message in call("enroll", "--subject", "a", hand(0, 1))[2]
    assert (tmp_path / "g.db").read_bytes() == before


def test_a_later_format_is_refused(tmp_path):
    Store(tmp_path / "g.db", "model").add([Entry("a", False, b"1")])
    sqlite3.connect(tmp_path / "g.db").execute("PRAGMA user_version = 3").connection.close()
    with pytest.raises(bioml.InputError, match="upgrade bioml"):
        Store(tmp_path / "g.db").subjects()


def test_a_removed_subject_leaves_no_bytes(rng, tmp_path):
    store = Store(tmp_path / "g.db", "model")
    entries = [Entry(f"person-{n % 1000:04}", False, rng.bytes(300)) for n in range(5000)]
    store.add(entries)
    store.remove("person-0500")
    left = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"person-0500" not in left
    assert not any(entry.template[:16] in left for entry in entries[500::1000])
    assert all(entry.template in left for entry in entries[501::1000])


def test_a_killed_enrolment_adds_nothing(tmp_path):
    store = Store(tmp_path / "g.db", "model")
    store.add([Entry("a", False, b"1")])
    script = f"""
import os
from bioml.api.gallery_file import Store
def entries():
    yield from ((str(n), False, os.urandom(20_000), None) for n in range(1000))
    os.kill(os.getpid(), 9)
Store({str(tmp_path / "g.db")!r}, "model").add(entries())
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert (tmp_path / "g.db").stat().st_size > 10**7  # It had begun to write.
    assert {file.stat().st_mode & 0o077 for file in tmp_path.iterdir()} == {0}
    assert store.subjects() == {"a": 1}


def test_a_full_disk_adds_nothing(tmp_path):
    store, limits = Store(tmp_path / "g.db", "model"), resource.getrlimit(resource.RLIMIT_FSIZE)
    store.add([Entry("a", False, b"1")])
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(bioml.InputError, match="the disk"):
            store.add(Entry(str(n), False, bytes(20_000)) for n in range(200))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert store.subjects() == {"a": 1}


def test_writers_take_turns(tmp_path):
    def enrol(name):
        entries = (Entry(name, False, n.to_bytes(500)) for n in range(200))
        return Store(tmp_path / "g.db", "model").add(entries)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(enrol, "abcdef")) == [200] * 6
    assert Store(tmp_path / "g.db").subjects() == dict.fromkeys("abcdef", 200)


def test_a_search_over_many_tiles_finds_what_compare_does(run, hands, rng):
    model, images = bioml.load(run), [sample.source for sample in hands[:6]]
    probes, gallery = model.templates(images), bioml.Gallery(model)
    references = rng.integers(0, 32, (700, *probes.shape[1:]), np.uint8)
    references[[3, 699]] = probes[[0, 5]]
    gallery._store.add(Entry(str(n), False, row.tobytes()) for n, row in enumerate(references))
    scores = model.compare(probes, references)
    for count in (1, 6):
        found = gallery.identify(images[:count], threshold=-1)
        assert [int(one.subject) for one in found] == scores.argmax(axis=1).tolist()[:count]
        assert [one.score for one in found] == scores.max(axis=1).tolist()[:count]


def test_a_run_without_thresholds_gains_them_and_keeps_its_weights(call, hand, tmp_path):
    old = shutil.copytree(STORED / "format-1/palm-code", tmp_path / "old")
    call("enroll", "--subject", "a", hand(0, 1), workdir=old)
    assert "train command again" in call("verify", "--subject", "a", hand(0, 2), workdir=old)[2]
    assert main(["train", "--config", str(old / "config.yaml"), "--workdir", str(old)]) == 0
    assert call("verify", "--subject", "a", hand(0, 1), workdir=old)[0] == 0


@pytest.mark.parametrize("stored", sorted(STORED.glob("gallery-*/*")), ids=lambda path: path.name)
def test_stored_galleries_give_their_decisions(stored):
    model, expected = bioml.load(stored), json.loads((stored / "expected.json").read_text())
    keys = {"synthetic.subjects": 3, "synthetic.images": 2, "seed": 1}
    probes = bioml.load_samples(bioml.load_config(f"{model.config.modality}/demo", keys))[1::2]
    found = bioml.Gallery(model, stored / "gallery.db").identify(probes)
    assert [one.subject for one in found] == expected["subjects"]
    assert [one.score for one in found] == pytest.approx(expected["scores"], abs=0.01)


def test_a_gallery_of_format_1_is_migrated_by_its_first_enrolment(hands, tmp_path):
    folder = shutil.copytree(STORED / "gallery-1/palm-code", tmp_path / "old")
    file = folder / "gallery.db"
    gallery, store = bioml.Gallery(bioml.load(folder), file), Store(file)
    released, (entries,) = file.read_bytes(), store.tiles(100)
    assert list(store.details(entries[0].subject)) == []
    assert file.read_bytes() == released
    gallery.enroll("new", hands[-1:], force=True)
    assert next(store.tiles(100))[:-1] == entries
    assert [len(list(store.details(name))) for name in (entries[0].subject, "new")] == [0, 1]
    (detail,) = sqlite3.connect(file).execute("SELECT max(detail) FROM templates").fetchone()
    assert detail in file.read_bytes()
    gallery.remove("new")
    assert detail not in file.read_bytes()
    assert list(store.tiles(100)) == [entries]
