import csv
import json
import shutil
import subprocess
import sys
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bioml
from bioml.api.inspection import describe, inspect
from bioml.api.train import train
from bioml.cli import main
from bioml.data.protocols import Protocol, make_splits
from bioml.data.sources import Source
from tests.support import evaluate


def touch(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def data(hand_folder, tmp_path):
    return shutil.copytree(hand_folder, tmp_path / "data")


@pytest.fixture
def with_a_copy(data):
    """One probe is an enrolled picture again, in sixteen bits."""
    pixels = np.asarray(Image.open(data / "synthetic-000/1.png"))
    Image.fromarray(pixels.astype("u2") * 257).save(data / "synthetic-000/3.png")
    for name in ("synthetic-001/1.png", "synthetic-002/3.png"):
        (data / name).write_bytes(b"")
    return data


def test_a_duplicate_across_a_marked_split_is_refused_before_training(with_a_copy, tmp_path):
    config = bioml.load_config("palm/paper", {"data": str(with_a_copy / "halves.csv")})
    with pytest.raises(bioml.InputError, match=r"000/3.png \(probe\) is the same image as .*000/1"):
        train(config, tmp_path / "run")
    assert not (tmp_path / "run/config.yaml").exists()


def test_a_drawn_split_leaves_duplicates_out(with_a_copy):
    model = bioml.fit(bioml.load_config("palm/best", {"protocol.repeats": 6}), with_a_copy)
    evaluation = model.evaluate()
    assert any("duplicate of" in remark for remark in evaluation.metrics["remarks"])
    for trials in evaluation.results.trials:
        sides = [{t.name for t in side} for side in (trials.probes, trials.references)]
        assert not all(side & {"synthetic-000/1.png", "synthetic-000/3.png"} for side in sides)


def test_inspect_finds_what_is_wrong_and_writes_a_manifest(with_a_copy, tmp_path, capsys):
    facts = inspect(str(with_a_copy / "halves.csv"))
    assert (facts["subjects"], facts["sizes"]) == (8, {"340 x 300": 30})
    assert facts["on_both_sides"] == [["synthetic-000/3.png", "synthetic-000/1.png"]]
    command = ["inspect", str(with_a_copy), "--out", str(tmp_path / "lists/m.csv")]
    assert main(command) == 0
    assert "synthetic-002/3.png: unreadable" in capsys.readouterr().out
    samples = Source().read(tmp_path / "lists/m.csv")[1]
    assert [s.subject for s in samples] == [s.source.parent.name for s in samples]
    assert len(samples) == 30
    assert main(command) == 2


def test_inspect_lists_images_without_labels_for_filling_in(data, tmp_path):
    assert inspect(str(data / "synthetic-000"), out=tmp_path / "m.csv")["subjects"] == 0
    assert (tmp_path / "m.csv").read_text().startswith("path,subject\ndata/synthetic-000/1.png,\n")


def test_inspect_lists_skipped_files_and_dates_of_unknown_order(data, tmp_path):
    folder = tmp_path / "dated"
    for number, date in enumerate(("05-01-2024", "28-12-2023"), 1):
        touch(folder, {f"ann/{date}/notes.doc": ""})
        shutil.copy(data / f"synthetic-000/{number}.png", folder / "ann" / date)
    facts = inspect(str(folder))
    assert facts["skipped"] == ["ann/05-01-2024/notes.doc", "ann/28-12-2023/notes.doc"]
    assert "05-01-2024, 28-12-2023: write dates as YYYY-MM-DD" in describe(facts)
    assert "ann/28-12-2023/notes.doc" in describe(facts)


@pytest.fixture
def bob(data):
    def rows(people, images):
        return "path,subject_id,template_id\n" + "".join(
            f"synthetic-00{p}/{n},{p},{f'e{p}' if n in '12' else f'p{p}{n}'}\n"
            for p in people
            for n in images
        )

    files = {"train/for_background_model.csv": rows("01", "1234")}
    for group, people in (("dev", "234"), ("eval", "567")):
        files[f"{group}/for_enrolling.csv"] = rows(people, "12")
        files[f"{group}/for_probing.csv"] = rows(people, "34")
    files["eval/for_matching.csv"] = (
        "enroll_template_id,probe_template_id\ne5,p53\ne6,p53\ne7,p64\n"
    )
    touch(data / "protocols/full", files)
    return data / "protocols/full"


def test_a_bob_protocol_with_groups_and_pairs(bob, tmp_path):
    train(bioml.load_config("palm/best", {"data": str(bob)}), tmp_path / "run")
    metrics = evaluate(tmp_path / "run")
    tested, dev = (
        list(csv.reader((tmp_path / "run/eval" / name).read_text().splitlines()))[1:]
        for name in ("scores.csv", "scores-dev.csv")
    )
    assert [row[:3:2] for row in tested] == [["p53", "e5"], ["p53", "e6"], ["p64", "e7"]]
    assert len(dev) == 6 * 3
    assert metrics["threshold"]["value"] == metrics["dev"]["eer_threshold"]
    assert (metrics["fmr"], metrics["rank1"]) == (0, 1)


def test_a_bob_protocol_names_what_it_lacks(bob, data, tmp_path):
    shutil.copytree(bob, bob.with_name("other"))
    with pytest.raises(bioml.InputError, match="name one"):
        Source().read(bob.parent)
    assert Source().open(bob.parent, view="other").other_views == ["full"]
    away = shutil.copytree(bob, tmp_path / "away")
    with pytest.raises(bioml.InputError, match="set data_root"):
        Source().read(away)
    assert len(Source().read(away, str(data))[1]) == 8 + 12 + 6 + 2


def test_a_bob_archive_is_read_in_place(bob, data):
    def rows(samples):
        return [(s.source, s.subject, s.split, s.template, s.dev, s.pairs) for s in samples]

    archive = data / "protocols.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(bob, "hands/full")
        tar.add(bob / "dev", "hands/small/dev")
        tar.add(bob / "dev/for_enrolling.csv", "hands/broken/dev/for_enrolling.csv")
    before = set(data.rglob("*"))
    assert rows(Source().read(archive, view="full")[1]) == rows(Source().read(bob)[1])
    assert len(Source().read(archive, view="small")[1]) == 12
    assert set(data.rglob("*")) == before
    with pytest.raises(bioml.InputError, match="holds broken, full, small: name one"):
        Source().read(archive)
    with pytest.raises(bioml.InputError, match=r"protocols.tar.gz/hands/broken/dev has no for_pro"):
        Source().read(archive, view="broken")
    archive.write_bytes(archive.read_bytes()[:-200])
    with pytest.raises(bioml.InputError, match="damaged"):
        Source().read(archive, view="full")
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(data / "synthetic-000")
    with pytest.raises(bioml.InputError, match="unpack it"):
        Source().read(archive)


def test_attacks_are_no_trials(bob, caplog):
    before = [sample.name for sample in Source().read(bob)[1]]
    header, *lines = (bob / "eval/for_probing.csv").read_text().splitlines()
    lines = [f"{header},attack_type", *(f"{line}," for line in lines), "printed/1,5,fake,print"]
    (bob / "eval/for_probing.csv").write_text("\n".join(lines))
    with (bob / "eval/for_matching.csv").open("a") as file:
        file.write("e5,fake\n")
    assert [sample.name for sample in Source().read(bob)[1]] == before
    assert "attacks are left out: 1 rows" in caplog.text


def all_against_all(folder, names):
    lines = ["path,subject_id,template_id", *(f"{n},{n.partition('/')[0]},{n}" for n in names)]
    touch(folder, {f"dev/for_{side}.csv": "\n".join(lines) for side in ("enrolling", "probing")})
    return folder


@pytest.fixture
def full(data):
    names = [f"synthetic-00{person}/{n}" for person in range(8) for n in (1, 2, 3)]
    return all_against_all(data / "full", names)


def test_no_image_is_compared_with_itself(full, tmp_path):
    train(bioml.load_config("palm/best", {"data": str(full)}), tmp_path / "run")
    evaluate(tmp_path / "run")
    rows = list(csv.reader((tmp_path / "run/eval/scores.csv").read_text().splitlines()))[1:]
    assert len({(row[0], row[2]) for row in rows}) == len(rows) == 24 * 23
    assert all(row[0] != row[2] for row in rows)
    facts = inspect(str(full))
    assert facts["duplicates"] == facts["on_both_sides"] == []


def test_a_copy_is_still_a_leak_where_self_pairs_are_left_out(full, data):
    shutil.copy(data / "synthetic-000/1.png", data / "synthetic-000/2.png")
    with pytest.raises(bioml.InputError, match="is the same image as"):
        bioml.fit(bioml.load_config("palm/best"), full)


def test_no_recipe_learns_from_images_that_probe(full):
    with pytest.raises(bioml.InputError, match="nothing to train on"):
        bioml.fit(bioml.load_config("palm/paper"), full)
    for fold in make_splits(Source().read(full)[1], Protocol(folds=2), 0):
        assert len(fold.training) == len(fold.enroll) == len(fold.probe) == 12
        assert not {s.subject for s in fold.training} & {s.subject for s in fold.probe}


def test_all_against_all_is_read_in_little_memory(tmp_path):
    names = [f"{finger}/{n}.png" for finger in range(360) for n in range(4)]
    touch(tmp_path, dict.fromkeys(names, ""))
    folder = all_against_all(tmp_path / "full", names)
    tracemalloc.start()
    samples = Source().read(folder)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {len(sample.pairs) for sample in samples if sample.split == "probe"} == {1439}
    assert peak < 10 * 2**20  # A set for each probe would take ten times that.


@pytest.mark.slow
def test_tfds_sets_are_built_and_read_without_tensorflow(hand_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    few = {"synthetic.subjects": 2, "synthetic.images": 2}
    configs = {
        "palm/best": {"data": str(hand_folder / "halves.csv")},
        "vein/demo": few,
        "ear/demo": few,
        "fingerprint/demo": {"synthetic": {"train": 5, "val": 0, "test": 5}},
        "oct/demo": {"synthetic": {"train": 1, "val": 0, "test": 1, "shape": [16, 160, 64]}},
    }
    command = [sys.executable, Path(__file__).with_name("tfds_script.py"), json.dumps(configs)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["theirs"] == [[s, *row] for s in ("test", "train") for row in (["a", 0], ["b", 1])]
    assert all(found[name][2] for name in configs)
    assert (found["palm/best"][1], found["oct/demo"][1]) == (
        {"340 x 300": 32},
        {"16 x 160 x 64": 2},
    )
    assert found["eers"][0] == found["eers"][1]
    assert (found["vein"], found["ear"]) == ([240, 320, 1], [144, 96, 3])
    assert not found["tensorflow"]


def test_a_set_that_is_not_prepared_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    assert main(["inspect", "tfds:nope"]) == 2
    assert "not prepared" in capsys.readouterr().err
