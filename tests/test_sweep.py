import pytest

from bioml import load_config
from bioml.api import sweep
from bioml.api.train import train
from bioml.jobs.recipe import Acquisition
from bioml.runtime.errors import InputError
from tests.support import evaluate


@pytest.fixture
def plan(tmp_path):
    path = tmp_path / "sweep.yaml"
    path.write_text(
        "base: palm/paper\ngrid:\n  lighting.enabled: [true]\n  projection.dimensions: [2, 9]"
    )
    return path


def test_a_sweep_shares_stages_resumes_and_agrees_with_a_run(
    plan, hand_folder, tmp_path, monkeypatch
):
    data, acquired, acquire = {"data": str(hand_folder)}, [], Acquisition.__call__
    monkeypatch.setattr(Acquisition, "__call__", lambda *a: acquired.append(a) or acquire(*a))
    rows = sweep.sweep(plan, tmp_path / "out", data)
    assert len(acquired) == 32
    assert sweep.sweep(plan, tmp_path / "out", data) == rows
    assert len(acquired) == 32
    assert len((tmp_path / "out/table.csv").read_text().splitlines()) == 3

    train(load_config("palm/paper", data | {"projection.dimensions": 9}), tmp_path / "run")
    assert evaluate(tmp_path / "run")["eer"] == rows[1]["eer"] != rows[0]["eer"]

    sweep.sweep(plan, tmp_path / "out", data | {"seed": 1})
    assert len(list((tmp_path / "out/cells").glob("*.json"))) == 4


def test_a_bad_cell_stops_the_sweep_before_it_starts(plan, tmp_path):
    plan.write_text(plan.read_text().replace("9", "-9"))
    with pytest.raises(InputError, match="dimensions cannot be -9"):
        sweep.sweep(plan, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["thresholds", "methods"])
def test_synthetic_sweeps_say_so(name, tmp_path):
    small = {"synthetic.subjects": 8, "synthetic.images": 4, "protocol.repeats": 1}
    sweep.sweep(f"palm/sweeps/{name}", tmp_path, small)
    page = (tmp_path / "report.html").read_text()
    assert "Synthetic data" in page
    assert "100.00% to 100.00%" not in page
    assert (tmp_path / "table.csv").read_text().endswith("True\n")


@pytest.mark.slow
def test_a_sweep_of_networks_shows_their_costs_and_curves(tmp_path):
    plan = tmp_path / "sweep.yaml"
    plan.write_text("base: oct/best\ngrid:\n  network.kind: [dense, frangi]")
    small = {
        "synthetic": {"train": 2, "val": 0, "test": 1, "shape": [24, 96, 96]},
        "training": {"steps": 2, "batch": 1, "bfloat16": False},
        "network.width": 2,
        "blocks.side": 16,
    }
    dense, frangi = sweep.sweep(plan, tmp_path / "out", small)
    assert (dense["weights"], frangi["weights"]) == (5564, None)
    assert (tmp_path / "out/report.html").read_text().count("<img") == 3
