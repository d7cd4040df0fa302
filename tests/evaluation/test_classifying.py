import csv

import numpy as np
import pytest
from sklearn import metrics as reference

from bioml.data.samples import Sample
from bioml.evaluation.classifying import ClassResults
from bioml.runtime.config import RunConfig

CLASSES, CONFIG = ("a", "b", "c"), RunConfig(modality="test")


def results(samples, probabilities, failures=None):
    coarser = {"accuracy_4": {"b": "a"}}
    picture = np.zeros((8, 8), np.uint8)
    return ClassResults(
        "",
        [],
        [],
        samples,
        CLASSES,
        np.array(probabilities),
        failures or {},
        coarser,
        {},
        lambda _: picture,
    )


def test_figures_agree_with_scikit_learn(rng):
    probabilities = rng.dirichlet([0.4] * 3, 3000)
    labels = [str(rng.choice(CLASSES, p=p)) for p in probabilities]
    samples = [Sample(str(n), np.zeros(1), str(n), label=label) for n, label in enumerate(labels)]
    found, predicted = (
        results(samples, probabilities).metrics(CONFIG),
        np.take(CLASSES, probabilities.argmax(1)),
    )
    accuracy = reference.accuracy_score(labels, predicted)
    assert found["accuracy"] == pytest.approx(accuracy)
    assert found["confusion"] == reference.confusion_matrix(labels, predicted).tolist()
    precision, recall, *_ = reference.precision_recall_fscore_support(labels, predicted)
    assert [[c["precision"], c["recall"]] for c in found["classes"].values()] == pytest.approx(
        np.c_[precision, recall]
    )
    binomial = 1.96 * np.sqrt(accuracy * (1 - accuracy) / 3000)
    assert np.ptp(found["intervals"]["accuracy"]) == pytest.approx(2 * binomial, rel=0.15)
    surest = np.argsort(-probabilities.max(axis=1))[:1500]
    assert found["rejection"]["accuracy"][-1] == pytest.approx(
        np.mean((predicted == labels)[surest])
    )
    sharpened = probabilities**4 / np.sum(probabilities**4, axis=1, keepdims=True)
    assert (
        found["calibration_error"]
        < 0.03
        < 0.1
        < results(samples, sharpened).metrics(CONFIG)["calibration_error"]
    )
    assert "accuracy_either" not in found


def test_second_labels_merged_classes_failures_and_names(tmp_path):
    rows = [("=1+1", "a", "b"), ("<b>", "c", ""), ("pooled", "b", ""), ("broken", "a", "")]
    samples = [
        Sample(n, np.zeros(1), n, label=first, second_label=second) for n, first, second in rows
    ]
    outcome = results(
        samples, [[0, 1, 0], [0.95, 0, 0.05], [0.3, 0.3, 0.4], [np.nan] * 3], {samples[3]: "empty"}
    )
    found = outcome.metrics(CONFIG)
    assert [found[n] for n in ("accuracy", "accuracy_either", "accuracy_4", "fta")] == [
        0,
        0.25,
        0.5,
        0.25,
    ]
    assert [suspect["path"] for suspect in found["suspect_labels"]] == ["<b>"]
    outcome.write(tmp_path, found, CONFIG)
    table = list(csv.reader((tmp_path / "predictions.csv").read_text().splitlines()))
    assert table[:2] == [
        ["path", "label", "predicted", *CLASSES],
        ["'=1+1", "a", "b", "0.0", "1.0", "0.0"],
    ]
    assert table[4] == ["broken", "a", "", "nan", "nan", "nan"]
    assert "&lt;b&gt;" in (tmp_path / "report.html").read_text()
