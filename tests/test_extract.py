import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import bioml
from bioml.api.inspection import inspect
from tests.support import command


def rows(folder):
    return list(csv.DictReader((folder / "manifest.csv").read_text().splitlines()))


@pytest.fixture(scope="module", params=["palm/best", "vein/best", "ear/demo"])
def run(request, tmp_path_factory):
    run = tmp_path_factory.mktemp("extract")
    keys = "synthetic.subjects=4", "synthetic.images=2"
    assert command("train", "--config", request.param, "--workdir", run, *keys) == 0
    assert command("extract", "--workdir", run, "--out", run / "out") == 0
    return run


def test_it_writes_what_the_features_see_and_make(run):
    model = bioml.load(run)
    samples = bioml.load_samples(model.config)
    seen = []
    spy = bioml.fit(model.config, plugin=lambda roi: seen.append(np.asarray(roi)) or roi)
    spy.templates(samples[:1])
    rois = np.load(run / "out/rois.npy")
    np.testing.assert_array_equal(rois[0], seen[-1])
    np.testing.assert_array_equal(np.load(run / "out/templates.npy"), model.templates(samples))
    listed = rows(run / "out")
    assert [(r["source"], r["subject"]) for r in listed] == [(s.name, s.subject) for s in samples]
    picture = np.asarray(Image.open(run / "out" / listed[-1]["path"]))
    np.testing.assert_allclose(picture / 255, rois[-1], atol=1 / 255)


def test_its_manifest_loads_again_with_the_same_scores(run):
    model = bioml.load(run)
    again = bioml.load_samples(model.adjusted({"data": str(run / "out/manifest.csv")}).config)
    first, second = np.load(run / "out/templates.npy"), model.templates(again)
    np.testing.assert_allclose(
        model.compare(second, second), model.compare(first, first), atol=0.05
    )
    assert model.evaluate(again).metrics["synthetic"]
    assert (
        command(
            "extract", "--workdir", run, "--data", run / "out/manifest.csv", "--out", run / "out"
        )
        == 2
    )


@pytest.mark.parametrize("run", ["palm/best", "vein/best"], indirect=True)
def test_another_size_shows_the_place_that_the_landmarks_give(run, tmp_path):
    assert command("extract", "--workdir", run, "--out", tmp_path, "--size", "200x240") == 0
    np.testing.assert_array_equal(*(np.load(f / "templates.npy") for f in (tmp_path, run / "out")))
    samples = bioml.load_samples(bioml.load(run).config)
    for sample, row, roi in zip(
        samples, rows(tmp_path), np.load(tmp_path / "rois.npy"), strict=True
    ):
        assert roi.shape == (200, 240)
        top, bottom = (
            np.array(
                [[row[f"{edge}_{side}_{axis}"] for axis in "yx"] for side in ("left", "right")],
                float,
            )
            for edge in ("top", "bottom")
        )
        middle_row = np.linspace(*(top + bottom) / 2, 240)
        expected = ndimage.map_coordinates(sample.read(), middle_row.T, order=1, mode="nearest")
        shown = roi[100] > 0
        assert np.corrcoef(expected[shown], roi[100, shown])[0, 1] > 0.9


@pytest.mark.parametrize("run", ["palm/best"], indirect=True)
def test_labels_splits_and_failures_are_kept(run, hand_folder, tmp_path):
    data = shutil.copytree(hand_folder, tmp_path / "data")
    (data / "synthetic-000/2.png").write_bytes(b"")
    extract = "extract", "--workdir", run, "--out", tmp_path / "out", "--data"
    assert command(*extract, data / "halves.csv") == 0
    assert [row["split"] for row in rows(tmp_path / "out")[:3]] == ["enroll", "probe", "probe"]
    assert len(np.load(tmp_path / "out/templates.npy")) == 31
    assert 'synthetic-000/2.png,"unreadable' in (tmp_path / "out/failures.csv").read_text()
    evaluate = "evaluate", "--workdir", run, "--out", tmp_path / "eval"
    assert command(*evaluate, "--data", tmp_path / "out/manifest.csv") == 0
    assert json.loads((tmp_path / "eval/metrics.json").read_text())["rank1"] == 1

    assert command(*extract, data / "synthetic-001") == 0  # without labels
    assert len(list((tmp_path / "out/rois").iterdir())) == 4
    assert not (tmp_path / "out/failures.csv").exists()


@pytest.mark.parametrize("run", ["palm/best"], indirect=True)
def test_copies_stay_copies_and_results_are_not_data(run, hand_folder, tmp_path):
    data = shutil.copytree(hand_folder, tmp_path / "data")
    Image.open(data / "synthetic-000/1.png").save(data / "synthetic-000/copy.jpg", quality=80)
    assert command("extract", "--workdir", run, "--data", data, "--out", data / "out") == 0
    assert command("predict", "--workdir", run, "--out", data / "seen", data / "synthetic-001") == 0
    assert inspect(str(data))["samples"] == 33
    assert len(inspect(str(data / "out/manifest.csv"))["duplicates"]) == 1
