import csv
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from bioml.data.samples import Sample
from bioml.evaluation.metrics import choose_threshold, summarize
from bioml.evaluation.rates import ErrorRates
from bioml.evaluation.scores import read_scores, write_scores
from bioml.evaluation.trials import Trials, make_templates


def trials_of(probes, references, scores, all_pairs=False):
    sides = (
        make_templates(
            [Sample(f"{subject}.{n}", Path(), str(subject)) for n, subject in enumerate(side)]
        )
        for side in (probes, references)
    )
    return Trials(*sides, np.asarray(scores, np.float32), all_pairs)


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


def test_ranks_count_subjects_lose_ties_and_skip_strangers():
    scores = [[1, 5, 4, 3, 0], [9, 8, 1, 2, 0], [7, 0, 0, 0, 7], [1, 2, 3, 4, 5]]
    trials = trials_of("abcz", "aabbc", scores)
    np.testing.assert_array_equal(trials.identification[0], [1, 2, 2, np.nan])
    np.testing.assert_allclose(trials.cmc(2), [1 / 3, 1])
    np.testing.assert_allclose(trials.matching_rate(np.array([5.0, 5.5])), [1 / 3, 0])
    assert (
        trials.worst(1, genuine=True).tolist()
        == trials.worst(2, genuine=True)[:1].tolist()
        == [[0, 0]]
    )
    assert trials.worst(1, genuine=False).tolist() == [[1, 0]]


def test_all_pairs_count_once_and_never_find_themselves():
    scores = [[9, 2, 1, 3], [2, 9, 3, 1], [1, 3, 9, 0], [3, 1, 0, 9]]
    trials = trials_of("abab", "abab", scores, all_pairs=True)
    assert (trials.rates.genuine.tolist(), trials.rates.impostor.tolist()) == ([1, 1], [0, 2, 3, 3])
    assert trials.cmc(1) == [0]


def test_intervals_match_a_plain_bootstrap(rng):
    trials = simulated(rng, 40)
    subjects, eers = np.repeat(np.arange(40), 4), []
    for _ in range(400):
        drawn = rng.integers(0, 40, 40)
        rows = (4 * drawn[:, None] + np.arange(4)).ravel()
        scores, copies = trials.scores[np.ix_(rows, rows)], np.equal.outer(subjects, subjects)
        others = np.not_equal.outer(subjects[rows], subjects[rows])
        eers.append(ErrorRates(scores[copies], scores[others]).eer())
    expected = np.percentile(eers, [2.5, 97.5])
    np.testing.assert_allclose(
        summarize([trials], None, 0)["intervals"]["eer"], expected, atol=0.012
    )


def test_intervals_cover_the_true_eer(rng):
    true_eer = 0.1502  # where N(0, 1) and N(2.5, 2) overlap equally
    intervals = [summarize([simulated(rng, 30)], None, 0)["intervals"]["eer"] for _ in range(30)]
    assert sum(low <= true_eer <= high for low, high in intervals) >= 25


def test_a_threshold_from_a_score_file_applies_to_another_set(rng, tmp_path):
    chosen_on, applied_to = simulated(rng, 30), simulated(rng, 30)
    write_scores(tmp_path / "s.csv", chosen_on)
    chosen = choose_threshold(read_scores(tmp_path / "s.csv", np.float32).rates, 0.01, "s.csv")
    assert np.sum(chosen_on.rates.impostor >= chosen.value) == 139  # of 13,920
    metrics = summarize([applied_to], chosen, 0)
    accepted = applied_to.scores >= chosen.value
    assert metrics["fmr"] == pytest.approx(accepted[~applied_to.same_subject].mean())
    assert metrics["fnmr"] == pytest.approx(1 - accepted[applied_to.same_subject].mean())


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
