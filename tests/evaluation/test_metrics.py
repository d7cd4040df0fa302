import csv
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from bioml.data.samples import Sample
from bioml.evaluation import tiles
from bioml.evaluation.metrics import Chosen, Defaults, choose_threshold, summarize
from bioml.evaluation.rates import ErrorRates
from bioml.evaluation.score_files import read_scores, write_scores
from bioml.evaluation.scores import Scores, make_templates


def trials_of(probes, references, scores, all_pairs=False):
    sides = (
        make_templates(
            [Sample(f"{subject}.{n}", Path(), str(subject)) for n, subject in enumerate(side)]
        )
        for side in (probes, references)
    )
    return Scores.of_matrix(*sides, np.asarray(scores, np.float32), all_pairs)


def simulated(rng, people, each=4, gap=2.5):
    """Scores in which one person's genuine pairs rise and fall together."""
    subjects = np.repeat(np.arange(people), each)
    own = (gap + rng.normal(0, 1, people))[subjects, None] * np.equal.outer(subjects, subjects)
    return trials_of(subjects, subjects, rng.standard_normal(own.shape) + own)


@pytest.mark.parametrize("seed", range(20))
def test_rates_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    scores = np.r_[rng.normal(1.5, 1, 64), rng.normal(0, 1, 512)].round(seed % 4).astype("f")
    fmr, tmr, _ = roc_curve(np.arange(576) < 64, scores, drop_intermediate=False)
    closest = np.abs(fmr + tmr - 1)[::-1].argmin()
    rates = ErrorRates(scores[:64], scores[64:])
    assert rates.eer() == pytest.approx((fmr + 1 - tmr)[::-1][closest] / 2)
    assert rates.fnmr_at_fmr(0.01) == pytest.approx(1 - tmr[fmr <= 0.01].max())
    assert rates.fnmr_at_fmr(0.001) is None


def test_a_failure_is_a_rejection():
    nan = np.nan
    scores = [[9, 1, 1, 1], [1, 9, 1, 1], [1, 1, 9, 1], [nan, nan, nan, nan]]
    metrics = summarize([trials_of("abcd", "abcd", scores)], None, 0)
    assert (metrics["eer"], metrics["eer_acquired"], metrics["cmc"]) == (0.125, 0, [0.75] * 4)


def test_fmr_and_fnmr_leave_failures_out_and_far_and_frr_follow_iso_19795(rng):
    subjects = np.arange(40)
    scores = rng.normal(size=(40, 40)) + 3 * np.eye(40)
    scores[:10] = np.nan
    tested = (Chosen(1.5, ""), 0, [Defaults(1.5, 2)])
    metrics = summarize([trials_of(subjects, subjects, scores)], *tested)
    acquired = summarize([trials_of(subjects[10:], subjects, scores[10:])], *tested)
    for name in ("fmr", "fnmr", "verify_fmr", "verify_fnmr", "fnmr_at_fmr_0.01", "eer_acquired"):
        assert metrics[name] == acquired[name] > 0
    assert metrics["hter_acquired"] == acquired["hter"]
    assert metrics["far"] == metrics["verify_far"] == pytest.approx(0.75 * metrics["fmr"])
    assert metrics["frr"] == metrics["verify_frr"] == pytest.approx(0.25 + 0.75 * metrics["fnmr"])
    assert metrics["frr_at_far_0.01"] > 0.25 > metrics["fnmr_at_fmr_0.01"]


def test_a_threshold_for_an_fmr_is_not_loosened_by_failures():
    rates = ErrorRates(np.array([200.0]), np.r_[np.arange(100.0), np.full(100, np.nan)])
    assert rates.fmr(choose_threshold(rates, 0.05, "").value) == 0.05


def test_ranks_count_subjects_lose_ties_and_skip_non_mated_probes():
    scores = [[1, 5, 4, 3, 0], [9, 8, 1, 2, 0], [7, 0, 0, 0, 7], [1, 2, 3, 4, 5]]
    trials = trials_of("abcz", "aabbc", scores)
    np.testing.assert_array_equal(trials.searches.ranks, [1, 2, 2, np.nan])
    np.testing.assert_allclose(trials.cmc(2), [1 / 3, 1])
    matched = [summarize([trials], Chosen(t, ""), 0)["matching_rate"] for t in (5.0, 5.5)]
    assert matched == [1 / 3, 0]
    worst = [trials.worst(1, genuine=genuine)[0] for genuine in (True, False)]
    assert [(a.name, b.name, score) for a, b, score in worst] == [
        ("a.0", "a.0", 1),
        ("b.1", "a.0", 9),
    ]


def test_open_set_rates_by_hand():
    scores = [[5, 1], [1, 3], [6, 5], [4, 0], [0, 2]]
    metrics = summarize([trials_of("abbyz", "ab", scores)], None, 0, [Defaults(4, 4)])
    assert (metrics["fpir"], metrics["fnir"]) == (1 / 2, 2 / 3)


@pytest.mark.parametrize("all_pairs", [False, True])
def test_no_metric_depends_on_the_tiles(all_pairs, rng, monkeypatch):
    subjects = np.arange(30) // 3
    scores = rng.normal(size=(30, 30)).round(1) + np.equal.outer(subjects, subjects)
    scores[4] = np.nan

    def metrics():
        return summarize([trials_of(subjects, subjects, scores, all_pairs)], Chosen(1.0, ""), 0)

    whole = metrics()
    monkeypatch.setattr(tiles, "PAIRS_AT_ONCE", 70)
    assert metrics() == whole


def test_all_pairs_count_once_and_never_find_themselves():
    scores = [[9, 2, 1, 3], [2, 9, 3, 1], [1, 3, 9, 0], [3, 1, 0, 9]]
    trials = trials_of("abab", "abab", scores, all_pairs=True)
    assert (trials.rates.genuine.tolist(), trials.rates.impostor.tolist()) == ([1, 1], [0, 2, 3, 3])
    assert trials.cmc(1) == [0]


def test_intervals_cover_the_true_eer(rng):
    true_eer = 0.1502  # where N(0, 1) and N(2.5, 2) overlap equally
    intervals = [summarize([simulated(rng, 30)], None, 0)["intervals"]["eer"] for _ in range(30)]
    assert sum(low <= true_eer <= high for low, high in intervals) >= 28


def test_a_threshold_from_a_score_file_applies_to_another_set(rng, tmp_path):
    chosen_on, applied_to = simulated(rng, 30), simulated(rng, 30)
    write_scores(tmp_path / "s.csv", chosen_on)
    chosen = choose_threshold(read_scores(tmp_path / "s.csv", np.float32).rates, 0.01, "s.csv")
    assert np.sum(chosen_on.rates.impostor >= chosen.value) == 139  # of 13,920
    metrics = summarize([applied_to], chosen, 0)
    accepted = applied_to.scores >= chosen.value
    genuine = np.equal.outer(np.arange(120) // 4, np.arange(120) // 4)
    assert metrics["fmr"] == pytest.approx(accepted[~genuine].mean())
    assert metrics["fnmr"] == pytest.approx(1 - accepted[genuine].mean())


def test_score_files_keep_text_as_text(tmp_path):
    write_scores(tmp_path / "s.csv", trials_of(["=1+1"], ["007", 'a,"b"'], [[-0.5, np.nan]]))
    assert list(csv.reader((tmp_path / "s.csv").read_text().splitlines())) == [
        [
            "probe_template_id",
            "probe_subject_id",
            "bio_ref_template_id",
            "bio_ref_subject_id",
            "score",
        ],
        ["'=1+1.0", "'=1+1", "007.0", "007", "-0.5"],
        ["'=1+1.0", "'=1+1", 'a,"b".1', 'a,"b"', "nan"],
    ]
