import json

import numpy as np
import pytest

from bioml import InputError
from bioml.api.score_files import evaluate_scores
from tests.evaluation.score_sets import genuine_pairs, write_matrix
from tests.support import command

PEOPLE = 24  # of whom 12 are enrolled
GENUINE = genuine_pairs(probes=240, references=12, people=PEOPLE)


@pytest.fixture
def scores(rng):
    return {group: rng.normal(size=GENUINE.shape) + 3 * GENUINE for group in ("test", "dev")}


@pytest.fixture
def files(scores, tmp_path):
    return [write_matrix(tmp_path / f"{g}.csv", own, g, PEOPLE) for g, own in scores.items()]


def test_thresholds_from_development_scores_match_a_count_by_hand(scores, files, tmp_path):
    test, dev = files
    keys = "threshold.fmr=0.01", "threshold.fpir=0.1"
    assert command("evaluate", "--scores", test, "--dev", dev, *keys, "--out", tmp_path) == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())

    impostors = np.sort(scores["dev"][~GENUINE])[::-1]
    accepted = scores["test"] > impostors[len(impostors) // 100]
    assert metrics["fmr"] == pytest.approx(accepted[~GENUINE].mean())
    assert metrics["fnmr"] == pytest.approx(1 - accepted[GENUINE].mean())

    best_impostors = np.sort(np.where(GENUINE, -np.inf, scores["dev"]).max(axis=1))[::-1]
    accepted = scores["test"].max(axis=1) > best_impostors[24]
    mated = GENUINE.any(axis=1)
    first = scores["test"].argmax(axis=1) == GENUINE.argmax(axis=1)
    assert metrics["fpir"] == pytest.approx(accepted[~mated].mean())
    assert metrics["fnir"] == pytest.approx(1 - (accepted & first)[mated].mean())
    assert metrics["cmc"][0] == pytest.approx(first[mated].mean())
    assert metrics["intervals"].keys() >= {"fpir", "fnir", "hter", "fnir_at_fpir_0.01"}
    assert 'alt="FNIR against FPIR"' in (tmp_path / "report.html").read_text()


def test_a_models_key_names_the_development_scores_too(files):
    test, dev = files
    metrics = evaluate_scores(test, None, overrides={"threshold.scores": str(dev)}, llrs=True)
    assert metrics["threshold"]["value"] == evaluate_scores(dev, None)["eer_threshold"]
    assert metrics["min_cllr"] < metrics["cllr"]
    assert not any("Cllr above 1" in remark for remark in metrics["remarks"])


def test_thresholds_that_cannot_be_set(files):
    test, dev = files
    for dev_files, overrides, message in (
        ([], {"threshold.fmr": 0.01}, "give --dev"),
        ([test], {}, "overlap"),
        ([dev], {"threshold.fmr": 1e-5}, "too few"),
        ([dev], {"threshold.fpir": 1e-3}, "too few searches"),
        ([dev], {"protocol.folds": 2}, "unknown key protocol"),
    ):
        with pytest.raises(InputError, match=message):
            evaluate_scores(test, None, dev=dev_files, overrides=overrides)


def test_development_scores_of_another_system_are_noticed(scores, files, tmp_path):
    (tmp_path / "other").mkdir()
    shifted = write_matrix(tmp_path / "other/dev.csv", scores["dev"] + 50, "dev", PEOPLE)
    assert "outside the range" in evaluate_scores(files[0], None, dev=shifted)["remarks"][0]
    assert "Cllr above 1" in evaluate_scores(shifted, None, llrs=True)["remarks"][0]
    for path, model in ((files[0], "a"), (shifted, "b")):
        path.with_name("metrics.json").write_text(json.dumps({"model_sha256": model}))
    with pytest.raises(InputError, match="another model's"):
        evaluate_scores(files[0], None, dev=shifted)
