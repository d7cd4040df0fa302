import csv
import json

import numpy as np
import pytest
from PIL import Image

from bioml import load, load_config, load_samples
from bioml.api import runs
from bioml.api.experiments import experiment_on
from bioml.api.train import train
from bioml.jobs.fitted import Fitted
from bioml.jobs.outcome import Processed
from bioml.modalities.fingerprint.protocols import with_label_noise
from bioml.modalities.fingerprint.roi import acquire
from bioml.modalities.fingerprint.synthetic import Print
from bioml.runtime.errors import InputError
from tests.support import command, evaluate, predict

BUILTIN = "builtin:fingerprint"
SMALL = {
    "scan": {"side": 96, "crop": 80, "five_crops": True},
    "network.widths": [8] * 5,
    "training": {"steps": 3, "batch": 6},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Twenty fingers, numbered so that folds of two hold every class."""
    folder = tmp_path_factory.mktemp("prints")
    rows = ["path,subject,label"]
    for n, label in enumerate("ATLRW" * 4):
        Image.fromarray(Print(label=label, finger=(77, n)).render()).save(folder / f"{n}.png")
        rows.append(f"{n}.png,{n},{label}")
    (folder / "all.csv").write_text("\n".join(rows))
    return {"data": str(folder / "all.csv")}


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_shipped_model_is_small_and_classifies_unseen_prints(data, tmp_path):
    assert sum(path.stat().st_size for path in runs.locate(BUILTIN).iterdir()) < 3_000_000
    metrics = evaluate(BUILTIN, data, tmp_path)
    assert metrics["counts"]["images"] == 20
    assert metrics["accuracy"] >= 0.8


def test_extract_writes_upright_prints_that_load_again(data, tmp_path):
    model = load(BUILTIN)
    prints = load_samples(model.adjusted(data).config)[:5]
    lines = ["path,label,split"]
    for n, sample in enumerate(prints):
        Image.fromarray(sample.pixels()).rotate(50 * n, expand=True).save(tmp_path / f"{n}.png")
        lines.append(f"{n}.png,{sample.label},{'test' if n else 'train'}")
    (tmp_path / "turned.csv").write_text("\n".join(lines))
    extract = "extract", "--workdir", BUILTIN, "--data", tmp_path / "turned.csv", "--out"
    assert command(*extract, tmp_path / "out") == 0
    assert command(*extract, tmp_path / "sized", "--size", "64") == 2
    sources = [tmp_path / f"{n}.png" for n in range(5)]
    fields = np.load(tmp_path / "out/rois.npy")
    np.testing.assert_array_equal(fields, model.rois(sources))
    assert not (tmp_path / "out/templates.npy").exists()
    rows = read(tmp_path / "out/manifest.csv")
    assert [float(row["quality"]) for row in rows] == [q.value for q in model.qualities(sources)]
    again = load_samples(model.adjusted({"data": str(tmp_path / "out/manifest.csv")}).config)
    assert [s.label for s in again] == list("ATLRW")
    assert [s.split for s in again] == ["train"] + ["test"] * 4
    assert np.abs(model.rois(again) - fields).mean() < 0.01
    with pytest.raises(InputError, match="float16"):
        model.apply(model.state, fields[0].astype(np.uint8))


def test_a_mirror_swaps_loops_and_size_and_margins_change_nothing(tmp_path):
    image = Image.fromarray(Print(label="L", finger=(5,)).render())
    image.save(tmp_path / "plain.png")
    image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "mirrored.bmp")
    image.resize((200, 200)).save(tmp_path / "small.tif")
    image.resize((1000, 1000)).save(tmp_path / "large.jpg")
    Image.fromarray(np.pad(image, ((30, 400), (250, 9)), constant_values=255)).save(
        tmp_path / "margins.png"
    )
    (tmp_path / "empty.png").touch()
    out = tmp_path / "out"
    predict(BUILTIN, [tmp_path / "plain.png"], out)
    assert [path.name for path in predict(BUILTIN, [tmp_path], out)] == ["empty.png"]
    rows = {row["path"].rpartition("/")[2]: row for row in read(out / "predictions.csv")}
    assert {name: row["predicted"] for name, row in rows.items()} == dict.fromkeys(
        ["plain.png", "small.tif", "large.jpg", "margins.png"], "L"
    ) | {"mirrored.bmp": "R"}
    assert float(rows["plain.png"]["L"]) == pytest.approx(
        float(rows["mirrored.bmp"]["R"]), abs=0.02
    )
    assert (out / "plain/overlay.png").exists()
    (out / "predictions.csv").write_text("path,label,predicted,A,T,L,R,W\nmine,,,,,,,")
    with pytest.raises(InputError, match="would overwrite"):
        predict(BUILTIN, [tmp_path / "plain.png"], out)


def test_best_fine_tunes_to_four_classes(data, tmp_path):
    keys = {"classes": 4, "training.steps": 2, "training.batch": 16, "network.members": 2}
    train(load_config("fingerprint/best", data | keys), tmp_path)
    metrics = evaluate(tmp_path)
    assert list(metrics["classes"]) == ["A", "L", "R", "W"]
    assert metrics["counts"]["images"] == 4
    assert metrics["accuracy"] >= 0.75


@pytest.mark.slow
def test_folds_test_each_print_once_and_noise_is_reported(data, tmp_path):
    keys = {"protocol.folds": 2, "loss.label_noise": 0.2, "network.attention": 80}
    train(load_config("fingerprint/paper", data | SMALL | keys), tmp_path)
    metrics = evaluate(tmp_path)
    assert sorted(row["path"] for row in read(tmp_path / "eval/predictions.csv")) == sorted(
        f"{n}.png" for n in range(20)
    )
    assert metrics["counts"]["fic"] == metrics["counts"]["tii"] == 4
    assert 0 < metrics["attention_share"] < 1
    assert "afresh for 1 of 2" in metrics["remarks"][-1]
    folds = data | {"protocol.folds": 2}
    alone = evaluate(tmp_path / "model", folds, tmp_path / "other")
    assert alone["calibration_error"] == metrics["calibration_error"]  # It knows its training keys.
    description = json.loads((tmp_path / "model/model.json").read_text())
    (tmp_path / "model/model.json").write_text(json.dumps(description | {"training": None}))
    with pytest.raises(InputError, match="cannot be trained again"):
        evaluate(tmp_path / "model", folds, tmp_path / "other")


def test_init_from_needs_the_same_network(data, tmp_path):
    config = load_config("fingerprint/paper", data | SMALL | {"init_from": BUILTIN})
    with pytest.raises(InputError, match="another network"):
        train(config, tmp_path)


@pytest.mark.parametrize(("repeats", "fic", "tii"), [(True, 1, 0), (False, 0, 1)])
def test_fic_and_tii_tell_a_repeated_wrong_label_from_a_mended_one(
    repeats, fic, tii, data, monkeypatch
):
    config = load_config("fingerprint/paper", data | SMALL | {"loss.label_noise": 0.25})
    experiment = experiment_on(config)
    true = experiment.splits[0].probe
    told = dict(zip(true, with_label_noise(true, config), strict=True))

    def classify(_, samples, model):
        labels = [told.get(s, s).label if repeats else s.label for s in samples]
        one_hot = np.equal.outer(labels, config.names).astype(float)
        return Processed(
            {s: {"probabilities": p} for s, p in zip(samples, one_hot, strict=True)}, {}, {}
        )

    monkeypatch.setattr(type(experiment), "classify", classify)
    model = Fitted(trained_on=tuple(sample.digest for sample in experiment.splits[0].training))
    metrics = experiment.evaluate(model, None).metrics(config)
    assert (metrics["fic"], metrics["tii"], metrics["counts"]["fic"]) == (fic, tii, len(true) // 4)


def test_a_noisy_border_leaves_the_middle_as_it_is():
    image = Print(label="W", finger=(0, 0, 0)).render() / 255
    clean, noisy, again = (
        acquire(load_config("fingerprint/paper", {"scan.noisy_border": share}), image).value
        for share in (0, 0.25, 0.25)
    )
    np.testing.assert_array_equal(noisy, again)
    np.testing.assert_array_equal(noisy[128:-128, 128:-128], clean[128:-128, 128:-128])
    assert abs(np.corrcoef(noisy[:128].ravel(), clean[:128].ravel())[0, 1]) < 0.02
