import csv
import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bioml
from bioml.api import commands
from bioml.api.inspection import inspect
from bioml.cli import main
from bioml.data.sources import Source
from bioml.modalities import layouts_of


def touch(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("modality", "name", "labels", "others"),
    [
        ("palm", "PolyU_07_2.bmp", {"subject": "07"}, {"Thumbs.db": ""}),
        ("palm", "PolyU_123_S_10.bmp", {"subject": "123", "session": "2"}, {}),
        ("palm", "session2/00011.tiff", {"subject": "001", "session": "2"}, {}),
        ("palm", "0042/1_06.jpg", {"subject": "0042", "session": "1"}, {}),
        ("palm", "Left  Hand/030_1.bmp", {"subject": "030-left", "person": "030"}, {}),
        ("vein", "005/left/ring_2.bmp", {"subject": "005-left-ring", "person": "005"}, {}),
        ("vein", "001_3/04.jpg", {"subject": "001_3", "person": "001"}, {}),
        ("ear", "012_up_ear.jpg", {"subject": "012"}, {"012_back_ear.jpg": ""}),
        ("ear", "002/03.png", {"split": "probe"}, {"train.txt": "3", "test.txt": "7 13"}),
        ("ear", "test/1.png", {"split": "test"}, {"testannot_rect/1.png": ""}),
        (
            "fingerprint",
            "W/W_ (1).png",
            {"subject": "0009", "label": "W"},
            {"sd04_md5.lst": f"{hashlib.md5(b'').hexdigest()}  figs_0/s0009_01.png"},
        ),
    ],
)
def test_databases_load_from_their_own_layouts(modality, name, labels, others, tmp_path):
    touch(tmp_path, {name: "", **others})
    (sample,) = Source(layouts_of(modality)).read(tmp_path)[1]
    assert {key: getattr(sample, key) for key in ("name", *labels)} == {"name": name, **labels}


def test_zjut_s_marked_scan(tmp_path):
    names = ["source_data/DA-1F/150.bmp", "sweat_gland/150.bmp", "stratum_corneum/150.bmp"]
    touch(tmp_path / "manual_label", dict.fromkeys(names, ""))
    (sample,) = Source(layouts_of("oct"), "path", volumes=True).read(tmp_path)[1]
    assert (sample.source.name, sample.mask.name) == ("DA-1F", "sweat_gland")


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
        commands.train(config, tmp_path / "run")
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
    commands.train(bioml.load_config("palm/best", {"data": str(bob)}), tmp_path / "run")
    metrics = commands.evaluate(tmp_path / "run")
    tested, dev = (
        list(csv.reader((tmp_path / "run/eval" / name).read_text().splitlines()))[1:]
        for name in ("scores.csv", "scores-dev.csv")
    )
    assert [row[:3:2] for row in tested] == [["p53", "e5"], ["p53", "e6"], ["p64", "e7"]]
    assert len(dev) == 6 * 3
    assert metrics["threshold"]["value"] == metrics["dev"]["eer_threshold"]
    assert (metrics["fmr"], metrics["rank1"]) == (0, 1)


def test_a_bob_protocol_names_what_it_lacks(bob, data, tmp_path):
    with pytest.raises(bioml.InputError, match="name one"):
        Source().read(bob.parent)
    away = shutil.copytree(bob, tmp_path / "away")
    with pytest.raises(bioml.InputError, match="set data_root"):
        Source().read(away)
    assert len(Source().read(away, str(data))[1]) == 8 + 12 + 6 + 2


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


def test_folders_that_would_be_one_subject_are_refused(tmp_path):
    touch(tmp_path, {"ann/1.png": "", "ann /1.png": ""})
    with pytest.raises(bioml.InputError, match="join or rename"):
        Source().read(tmp_path)
