"""No command replaces or deletes what it did not write."""

import csv
import json
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import bioml
from bioml.jobs.match.experiment import MatchExperiment
from bioml.runtime.outputs import Output
from tests.support import command, contents

STORED = Path(__file__).parent / "stored/format-1"


@pytest.fixture(scope="module")
def run(hand_folder, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("outputs") / "new/run"
    data = hand_folder / "halves.csv"
    assert command("train", "--config", "palm/best", "--data", data, "--workdir", workdir) == 0
    assert command("evaluate", "--workdir", workdir) == 0
    return workdir


@pytest.fixture
def plan(tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "sweep.yaml"
    path.write_text("base: palm/best\nset: {synthetic.subjects: 3}\ngrid: {alignment.shift: [3]}")
    return path


def index(out):
    return list(csv.DictReader((out / "inputs.csv").read_text().splitlines()))


def as_if_unrecorded(folder):
    """As versions up to 0.3.0 left it."""
    for record in folder.rglob(".bioml-*"):
        record.unlink()
    for later in folder.rglob("qualities.csv"):
        later.unlink()


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("evaluate --workdir RUN --out OUT", "scores.csv"),
        ("evaluate --workdir RUN --out OUT", "metrics.json"),
        ("evaluate --workdir RUN --out OUT", "report.html"),
        ("evaluate --workdir RUN --out OUT protocol.repeats=2", "scores-split2.csv"),
        ("evaluate --scores RUN/eval/scores.csv --out OUT", "report.html"),
        ("sweep --config PLAN --workdir OUT", "table.csv"),
        ("sweep --config PLAN --workdir OUT", "plot.png"),
        ("train --config palm/best --workdir OUT", "provenance.json"),
        ("train --config palm/best --workdir OUT", "metrics.jsonl"),
        ("train --config palm/best --workdir OUT", "model"),
        ("predict --workdir RUN --out OUT HAND", "inputs.csv"),
        ("extract --workdir RUN --out OUT", "manifest.csv"),
        ("extract --workdir RUN --out OUT", "templates.npy"),
        ("demo --workdir OUT", "report.html"),
    ],
)
def test_a_users_file_is_refused_before_the_work(
    words, name, run, plan, hand_folder, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(MatchExperiment, "evaluate", None)
    (tmp_path / name).write_text("mine")
    places = {"RUN": run, "OUT": tmp_path, "PLAN": plan, "HAND": hand_folder / "synthetic-000"}
    for word, path in places.items():
        words = words.replace(word, str(path))
    assert command(*words.split()) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_files_of_other_names_stay_beside_an_evaluation(run, tmp_path):
    names = "scores-dev.csv", "scores-split7.csv", "samples.csv", ".lock", ".partial-notes/a.txt"
    (tmp_path / ".partial-notes").mkdir()
    for name in names:
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    for _ in range(2):
        assert command("evaluate", "--workdir", run, "--out", tmp_path) == 0
    assert before.items() <= contents(tmp_path).items()


def test_an_edited_result_is_the_users_in_the_api_too(run, tmp_path):
    evaluation = bioml.load(run).evaluate()
    evaluation.write(tmp_path)
    (tmp_path / "scores.csv").write_text((tmp_path / "scores.csv").read_text() + "my note\n")
    with pytest.raises(bioml.InputError, match="edited since"):
        evaluation.write(tmp_path)
    (tmp_path / "state.safetensors").write_text("mine")
    with pytest.raises(bioml.InputError, match="would overwrite"):
        bioml.load(run).save(tmp_path)


def test_one_command_does_not_replace_anothers_report(run):
    assert command("evaluate", "--scores", run / "eval/scores.csv", "--out", run / "eval") == 2


def test_an_earlier_versions_results_count_as_its_own(run, plan, hand_folder, tmp_path):
    calls = [
        ("evaluate", "--workdir", run, "--out", tmp_path / "a", "protocol.repeats=2"),
        ("evaluate", "--scores", run / "eval/scores.csv", "--out", tmp_path / "b"),
        ("sweep", "--config", plan, "--workdir", tmp_path / "c"),
    ]
    assert [command(*call) for call in calls] == [0] * 3
    shutil.rmtree(tmp_path / "c/scores")
    for newer in (tmp_path / "c/runs.csv", *tmp_path.glob("c/cells/*.npz")):
        newer.unlink()
    as_if_unrecorded(tmp_path)
    shutil.copy(tmp_path / "a/scores.csv", tmp_path / "a/scores-dev.csv")
    calls[0] = calls[0][:-1]
    assert [command(*call) for call in calls] == [0] * 3
    assert {path.name for path in tmp_path.glob("a/scores*")} == {"scores.csv", "scores-dev.csv"}

    hand = hand_folder / "synthetic-000/1.png"
    (tmp_path / "d/1").mkdir(parents=True)
    (tmp_path / "d/inputs.csv").write_text(f"path,folder,failure\n{hand},1,\n")
    for name in ("roi.png", "veins.png", "mask.png", "notes.txt"):
        (tmp_path / "d/1" / name).write_text("old")
    assert command("predict", "--workdir", run, "--out", tmp_path / "d", hand) == 0
    assert {path.name for path in tmp_path.glob("d/*/*")} == {"roi.png", "overlay.png", "notes.txt"}


def test_a_record_reaches_nothing_outside_its_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "mine").write_text("mine")
    lines = [json.dumps([name, "any"]) for name in ("../mine", str(tmp_path / "mine"))]
    (tmp_path / "out/.bioml-evaluate").write_text("\n".join(lines))
    with Output(tmp_path / "out", "evaluate").replacing():
        pass
    assert (tmp_path / "mine").exists()


def test_a_killed_predict_is_repeated_without_duplicates(run, hand_folder, tmp_path):
    words = ["predict", "--workdir", run, "--out", tmp_path, hand_folder / "synthetic-000"]
    script = """
import os, sys
from bioml.cli import main
def hook(event, arguments):
    if event == "os.rename" and "/3/roi" in str(arguments[1]):
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
main(sys.argv[1:])
"""
    assert subprocess.run([sys.executable, "-c", script, *words]).returncode == -9
    assert all("stopped" in row["failure"] for row in index(tmp_path))
    assert command(*words) == 0
    assert sorted(p.name for p in tmp_path.iterdir() if p.is_dir()) == ["1", "2", "3", "4"]
    assert not any(row["failure"] for row in index(tmp_path))


def test_a_second_model_leaves_none_of_the_firsts_pictures(run, hand_folder, tmp_path):
    hand = hand_folder / "synthetic-000/1.png"
    image, ears = tmp_path / "1.png", bioml.load(STORED / "ear-paper").config
    Image.fromarray(bioml.load_samples(ears)[0].pixels()).save(image)
    tmp_path /= "out"
    assert command("predict", "--workdir", STORED / "ear-paper", "--out", tmp_path, image) == 0
    (first,) = index(tmp_path)
    shutil.copy(hand, image)
    assert command("predict", "--workdir", run, "--out", tmp_path, image) == 0
    assert {path.name for path in tmp_path.glob("1/*")} == {"roi.png", "overlay.png"}
    assert index(tmp_path)[0]["model"] != first["model"]


def test_what_it_makes_is_its_owners_alone(run, hand_folder):
    hand = hand_folder / "synthetic-000/1.png"
    assert command("predict", "--workdir", run, "--out", run / "a/b", hand) == 0
    assert command("extract", "--workdir", run, "--out", run / "c") == 0
    network = "--config", "ear/demo", "synthetic.subjects=2", "training.steps=1"
    assert command("train", "--workdir", run / "d", *network) == 0
    made = [run.parent, *run.parent.rglob("*")]
    ours = [path for path in made if "checkpoints" not in path.parent.parts]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in ours} == {0}
