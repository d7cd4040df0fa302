from pathlib import Path

import numpy as np
import pytest

from bioml.data.samples import Sample
from bioml.evaluation.locating import PORE_METRICS, Case, Counts, LocatingResults
from bioml.evaluation.matching import MatchResults
from bioml.evaluation.rates import ErrorRates
from bioml.evaluation.report import plots
from bioml.evaluation.scores import Scores, make_templates
from bioml.runtime.config import RunConfig

CONFIG = RunConfig(modality="test")
TRAINING = {"data": "<other>.csv", "samples": 1200, "settings": {"Loss": "ArcFace"}}
LOG = [{"step": 1, "loss": 2.0}, {"step": 2, "loss": 1.0, "val_eer": 0.25}]


def match_results():
    samples = [Sample(name, Path(), name) for name in "abc"]
    templates = make_templates(samples)
    return MatchResults(
        trials=[Scores.of_matrix(templates, templates, np.eye(3, dtype=np.float32))],
        defaults=[None],
        dev=None,
        failures={},
        qualities=dict.fromkeys(samples, (80.0, None)),
        chosen=None,
        protocol="",
        remarks=[],
        explain=lambda _: {},
        draw_roi=lambda _: np.zeros((4, 4), np.uint8),
        masks=None,
        log=LOG,
    )


def locating_results():
    cases = [Case(Sample(name, Path(), name), Counts(4, 0, 0, 2, 0, 0), {}) for name in "ab"]
    return LocatingResults("", [], LOG, cases, {}, PORE_METRICS)


@pytest.mark.parametrize("make", [match_results, locating_results])
def test_a_report_names_the_training_data_and_draws_its_curves(make, tmp_path):
    results = make()
    results.write(tmp_path, results.metrics(CONFIG) | {"training": TRAINING}, CONFIG)
    top, rest = (tmp_path / "report.html").read_text().split("<h2>", 1)
    assert "&lt;other&gt;.csv; 1,200 samples" in top
    assert "Loss: ArcFace" in top
    assert 'alt="EER"' in rest


def test_a_value_that_only_some_records_hold_is_drawn_at_their_steps():
    drawn = plots.training_curves({"": match_results().curves()})
    lines = {plot.title: plot.axes.lines[0].get_xydata().tolist() for plot in drawn}
    assert lines == {"Loss": [[1, 2], [2, 1]], "EER": [[2, 0.25]]}


def test_without_detections_rf_is_zero_and_could_be_anything():
    metrics = locating_results().metrics(CONFIG)
    assert (metrics["rf"], metrics["intervals"]["rf"]) == (0, [0, 1])


@pytest.mark.parametrize("genuine", [3, 100, 5000])
def test_the_det_draws_no_errors_at_zero(genuine):
    rates = ErrorRates(np.linspace(2, 3, genuine), np.linspace(0, 1, 400))
    det = plots.trade_offs([("", rates)])[0].axes
    corner = det.lines[-1].get_xydata().min(axis=0)
    for axis, lowest, count in zip((det.xaxis, det.yaxis), corner, (400, genuine), strict=True):
        labels = [label.get_text() for label in axis.get_ticklabels()]
        assert (axis.get_ticklocs()[0], labels[0]) == (lowest, "0")
        assert lowest < 1 / count <= min(map(float, labels[1:])) / 100


def test_failures_get_a_det_of_their_own():
    rates = ErrorRates(np.array([2, 3, 4, np.nan]), np.array([0.0, 1]))
    without, counted, _ = (plot.axes for plot in plots.trade_offs([("", rates)]))
    assert "FNMR" in without.get_ylabel()
    assert without.lines[-1].get_ydata().min() == without.get_yticks()[0]
    assert "FRR" in counted.get_ylabel()
    assert counted.lines[-1].get_ydata().min() == 0.25
