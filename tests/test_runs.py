import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bioml
from bioml.api import runs
from bioml.api.experiments import experiment_on
from bioml.modalities.fingerprint.synthetic import Print
from bioml.runtime.errors import InputError
from tests.stored import parts
from tests.support import evaluate

# Runs on synthetic data, as each released format stored them. They are never regenerated.
STORED = Path(__file__).parent / "stored"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "format-1/palm-lle", tmp_path / "run")


@pytest.mark.parametrize("stored", sorted(STORED.glob("format-*/*")), ids=lambda path: path.name)
def test_stored_runs_give_their_figures(stored, tmp_path):
    expected = json.loads((stored / "expected.json").read_text())
    metrics = evaluate(stored, {"seed": 1}, out=tmp_path)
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
    experiment = experiment_on(runs.load_run(run)[0])
    record = json.loads((run / "provenance.json").read_text())
    for digest in (experiment.data_sha256, "other"):
        (run / "provenance.json").write_text(json.dumps(record | {"data_sha256": digest}))
        if digest == "other":
            with pytest.raises(InputError, match="data has changed"):
                runs.needs_training(runs.output_of(run), experiment)
        else:
            assert not runs.needs_training(runs.output_of(run), experiment)


@pytest.mark.parametrize(
    "stored", sorted(STORED.glob("format-*/*/logits.json")), ids=lambda path: path.parent.name
)
def test_stored_classifiers_give_their_logits(stored):
    model = bioml.load(stored.parent)
    prints = [Print(label=label, finger=(9,)).render() for label in "ALW"]
    logits = [model.apply(model.state, roi)["logits"] for roi in model.rois(prints)]
    np.testing.assert_allclose(logits, json.loads(stored.read_text()), atol=2e-3)


@pytest.mark.parametrize("name", ["function", "module"])
def test_stored_plugins_open_with_their_galleries(name):
    folder = STORED / "plugins-1" / name
    plugin = {"function": parts.slopes, "module": parts.Net()}[name]
    model = bioml.load(folder, plugin=plugin)
    probes = bioml.load_samples(bioml.load_config("palm/best", parts.FEW))[1::2]
    found = bioml.Gallery(model, folder / "gallery.db").identify(probes, threshold=0)
    expected = json.loads((folder / "expected.json").read_text())
    assert [one.score for one in found] == pytest.approx(expected, abs=1e-3)
