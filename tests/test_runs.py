import json
import shutil
from pathlib import Path

import pytest

from bioml.api import commands, runs
from bioml.runtime.errors import InputError

# Runs on synthetic data, as each released format stored them. They are never regenerated.
STORED = Path(__file__).parent / "stored"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "format-1/palm-lle", tmp_path / "run")


@pytest.mark.parametrize("stored", sorted(STORED.glob("format-*/*")), ids=lambda path: path.name)
def test_stored_runs_give_their_figures(stored, tmp_path):
    expected = json.loads((stored / "expected.json").read_text())
    metrics = commands.evaluate(stored, {"seed": 1}, out=tmp_path)
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=0.02)
    assert not any("afresh" in remark for remark in metrics["remarks"])


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("model/model.json", b'"format_version": 1', b'"format_version": 2', "upgrade bioml"),
        ("model/model.json", b"{", b"", "damaged"),
        ("model/state.safetensors", b"{", b"", "damaged"),
        ("config.yaml", b"gamma: 0.2", b"gamma: 0.3", "no longer describes"),
    ],
)
def test_a_changed_run_is_refused(file, old, new, message, run):
    (run / file).write_bytes((run / file).read_bytes().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        runs.load_run(run)


def test_training_again_needs_the_same_data(run):
    config, _ = runs.load_run(run)
    digest = json.loads((run / "provenance.json").read_text())["data_sha256"]
    assert not runs.needs_training(run, config, digest)
    with pytest.raises(InputError, match="data has changed"):
        runs.needs_training(run, config, "other")
