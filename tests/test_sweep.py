import csv
from statistics import mean, stdev

import pytest

from bioml import load_config
from bioml.api import sweep
from bioml.api.experiments import experiment_on
from bioml.api.train import train
from bioml.evaluation.score_files import read_scores
from bioml.jobs.experiment import Experiment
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


def test_seeds_other_data_a_rival_and_kept_scores(plan, hand_folder, tmp_path, monkeypatch):
    header, *lines = (hand_folder / "halves.csv").read_text().splitlines()
    first, other = tmp_path / "first.csv", tmp_path / "other.csv"
    for path, own in ((first, lines[:16]), (other, lines[16:])):
        path.write_text("\n".join([header, *(f"{hand_folder}/{line}" for line in own)]))
    plan.write_text("base: palm/pca\ngrid:\n  projection.dimensions: [1, 4]\nnames: {1: <one>}")
    keys = {"data": str(first), "protocol.repeats": 1, "seeds": [0, 1]}
    keys |= {"test_data": [str(first), str(other)], "against.projection.dimensions": 1}
    fits, fit = [], Experiment.train
    monkeypatch.setattr(Experiment, "train", lambda *a: fits.append(a) or fit(*a))
    out = tmp_path / "out"
    *_, rival, row = sweep.sweep(plan, out, keys)
    assert len(fits) == 4
    assert "<one>" not in (page := (out / "report.html").read_text())
    assert "Each less &lt;one&gt;" in page

    runs = list(csv.DictReader((out / "runs.csv").read_text().splitlines()))[-2:]
    eers = [read_scores(out / "scores" / run["run"] / "scores.csv").rates.eer() for run in runs]
    assert (row["eer"], row["eer_deviation"]) == pytest.approx((mean(eers), stdev(eers)))
    assert row["eer_difference"] == pytest.approx(row["eer"] - rival["eer"])
    assert row["eer_difference_low"] < row["eer_difference"] < row["eer_difference_high"]
    assert rival["eer_difference"] is None

    own = {"data": str(first), "protocol.repeats": 1, "projection.dimensions": 4, "seed": 1}
    config = load_config("palm/pca", own)
    alone = experiment_on(config, other).evaluate(experiment_on(config).train(None), None)
    assert alone.trials[0].rates.eer() == eers[1]

    swapped = first.read_text().replace(",enroll", ",test").replace(",probe", ",enroll")
    other.write_text(swapped)
    with pytest.raises(InputError, match="tests images that the model learned from"):
        sweep.sweep(plan, out, {"data": str(first), "test_data": str(other)})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seeds": [1, 1]}, "one twice"),
        ({"seeds": [1, 2], "seed": 3}, "no effect beside seeds"),
        ({"against.base": "palm/best"}, "cannot name base"),
        ({"against.projection.dimensions": 3}, "cannot be 3: use 2, 9"),
        ({"names": {"palm/bset": "Ours"}}, "names has palm/bset"),
    ],
)
def test_a_protocol_that_cannot_be_meant(keys, message, plan, tmp_path):
    with pytest.raises(InputError, match=message):
        sweep.sweep(plan, tmp_path / "out", keys)
    assert not (tmp_path / "out").exists()
