"""Thresholds that hold on other sensors, and enrolments that are checked."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats

import bioml
from bioml.api.verification import explain_rejection
from bioml.cli import main
from bioml.jobs.match.cohort import Enrolled, checked_by
from bioml.jobs.match.comparisons import COSINE
from bioml.jobs.match.impostors import fit_impostors
from bioml.jobs.match.thresholds import Calibration
from bioml.jobs.patterns import decoded, detail_of, encoded, shared_detail
from bioml.modalities.palm.synthetic import make_identity, render_hand


@pytest.fixture(scope="module")
def model(hands):
    return bioml.fit(bioml.load_config("palm/best"), hands)


def vectors(rng, count, *, shared=0.0, dimensions=200):
    """Strangers' unit templates, with that share of their energy in common."""
    rows = np.zeros((count, 200), np.float32)
    rows[:, 1:dimensions] = rng.normal(size=(count, dimensions - 1))
    rows *= np.sqrt(1 - shared) / np.linalg.norm(rows, axis=1, keepdims=True)
    rows[:, 0] = np.sqrt(shared)
    return rows


def impostor_scores(rows):
    return (rows @ rows.T)[np.triu_indices(len(rows), 1)]


def checked(rows, rng):
    impostors = fit_impostors(impostor_scores(vectors(rng, 200)), 200, 1.0)
    calibration = Calibration(unseen=impostors, seen=None, synthetic=False, look=None)
    cohort = [Enrolled(str(n), False, row) for n, row in enumerate(rows)]
    return calibration, checked_by(cohort, calibration, COSINE)


@pytest.mark.parametrize(
    ("subjects", "sensor"),
    [(3, {"shared": 0.3}), (10, {"shared": 0.1}), (50, {"shared": 0.8}), (50, {"dimensions": 40})],
)
def test_a_gallery_raises_its_threshold_to_its_sensor(subjects, sensor, rng):
    own, raised = checked(vectors(rng, subjects, **sensor), rng)
    strangers = impostor_scores(vectors(rng, 600, **sensor))
    assert np.mean(strangers >= own.threshold(0.001)) > 0.01
    assert np.mean(strangers >= raised.threshold(0.001)) < 0.002
    assert raised.threshold(0.001) < strangers.max() + 3 * strangers.std()


def test_a_gallery_like_the_training_set_keeps_its_threshold_with_a_double_in_it(rng):
    rows = vectors(rng, 40)
    rows[1] = rows[0]
    for count in (2, 40):
        own, kept = checked(rows[:count], rng)
        assert kept == own


def test_a_gallery_of_more_people_replaces_a_cautious_calibration(rng):
    impostors = fit_impostors(impostor_scores(vectors(rng, 20, dimensions=30)), 20, 1.0)
    cautious = Calibration(unseen=impostors, seen=None, synthetic=False, look=None)
    cohort = [Enrolled(str(n), False, row) for n, row in enumerate(vectors(rng, 50))]
    assert checked_by(cohort[:25], cautious, COSINE) == cautious
    threshold = checked_by(cohort, cautious, COSINE).threshold(0.001)
    assert 0.0001 < np.mean(impostor_scores(vectors(rng, 600)) >= threshold) < 0.002


@pytest.mark.parametrize("subjects", [15, 50])
def test_a_weak_calibration_model_does_not_hold_a_gallery_of_new_people_back(subjects, rng):
    weak = fit_impostors(impostor_scores(vectors(rng, 20, dimensions=12)), 20, 1.0)
    calibration = Calibration(unseen=weak, seen=weak, synthetic=False, look=None)
    cohort = [Enrolled(str(n), False, row) for n, row in enumerate(vectors(rng, subjects))]
    own = checked_by(cohort, calibration, COSINE)
    assert own.threshold(0.001) < 0.4 < weak.threshold(0.001)
    assert np.mean(impostor_scores(vectors(rng, 600)) >= own.threshold(0.001)) < 0.002
    assert own.threshold_among(0.001, 1, [False, True]) == weak.threshold(0.001)


def test_raising_covers_rates_beyond_the_sample(rng):
    impostors = fit_impostors(stats.norm(0.2, 0.03).rvs(20_000, random_state=rng), 100, 1.0)
    other = stats.norm(0.3, 0.05)
    raised = impostors.raised_to(other.rvs(5000, random_state=rng), 32)
    assert all(other.sf(raised.threshold(rate)) <= rate for rate in (1e-2, 1e-3, 1e-6))


def test_evaluate_and_a_gallery_agree_on_a_sensor_that_adds_a_pattern(hands, rng):
    def slopes(roi):
        return np.diff(roi[::2, ::2], axis=0)

    config = bioml.load_config("palm/best", {"any_sensor": True})
    model = bioml.fit(config, hands, plugin=slopes)
    pattern = rng.normal(0, 0.03, (128, 128))
    marked = [
        replace(s, source=(roi + pattern).clip(0, 1), is_roi=True, split=split)
        for s, roi, split in zip(hands, model.rois(hands), ["enroll", "probe"] * 16, strict=True)
    ]
    metrics = model.evaluate(marked).metrics
    gallery = bioml.Gallery(model)
    gallery.enroll_samples(marked[::2])
    verdict = gallery.verify(marked[0].subject, marked[-1])
    assert verdict.score > model.threshold(0.001, 2)
    assert not verdict.accepted
    assert metrics["verify_fmr"] == 0
    assert gallery._calibration().threshold(0.001) == metrics["default_thresholds"]["verify"]


def test_evaluate_says_when_a_threshold_misses_and_lists_the_wrong_label(model, hands):
    splits = ["enroll", "enroll", "probe", "probe"] * 8
    marked = [replace(s, split=split) for s, split in zip(hands, splits, strict=True)]
    clean = model.evaluate(marked).metrics
    assert (clean["suspect_labels"], clean["remarks"]) == ([], [])
    best_probe = np.argmax(model.evaluate(marked).results.trials[0].searches.best)
    number = [n for n, split in enumerate(splits) if split == "probe"][best_probe]
    true, marked[number] = (
        marked[number],
        replace(marked[number], subject=hands[number - 4].subject),
    )
    metrics = model.evaluate(marked).metrics
    assert [(row["path"], row["predicted"]) for row in metrics["suspect_labels"]] == [
        (true.name, true.subject)
    ]
    assert "verify misses its rate" in metrics["remarks"][0]


def test_one_palm_is_not_enrolled_under_two_names(model, hands):
    gallery = bioml.Gallery(model)
    gallery.enroll("a", hands[:1])
    with pytest.raises(bioml.InputError, match="matches the enrolled subject 'a'"):
        gallery.enroll("b", [hands[4], hands[1]])
    assert gallery.subjects() == {"a": 1}
    assert gallery.enroll("b", hands[1:2], force=True) == 1


def test_enrolling_many_names_the_doubtful(model, hands, caplog):
    gallery = bioml.Gallery(model)
    gallery.enroll("a", hands[:1])
    labels = {1: "not a", 4: "b", 5: "also b", 8: "c", 9: "c", 12: "c"}
    added, failures = gallery.enroll_samples(
        [replace(hands[n], subject=subject) for n, subject in labels.items()]
    )
    assert (added, list(failures)) == (5, [hands[1].name])
    assert [message.split()[0].rstrip(",") for message in caplog.messages] == [
        hands[n].name for n in (4, 5, 12)
    ]
    assert "plainly matches 'also b'" in caplog.messages[0]
    assert "does not match the other images of 'c'" in caplog.messages[2]


def test_a_model_of_synthetic_images_refuses_other_looks(rng):
    model = bioml.fit(bioml.load_config("palm/gabor_pca", {"synthetic.subjects": 6}))
    with pytest.raises(bioml.AcquisitionError, match="any_sensor"):
        model.fitted.calibration.look.check(rng.random((128, 128)))


def test_compare_needs_no_gallery(model, hand_folder, tmp_path, capsys):
    model.save(tmp_path / "model")
    (tmp_path / "text.png").write_text("no image")
    Image.new("L", (200, 200)).save(tmp_path / "blank.png")
    first = hand_folder / "synthetic-000/1.png"

    def compare(*others):
        words = ["--workdir", tmp_path / "model", "--json", first, *others]
        return main(["compare", *map(str, words)]), *capsys.readouterr()

    status, out, _ = compare(mate := hand_folder / "synthetic-000/2.png")
    templates = model.templates([first, mate])
    verdict = json.loads(out)
    assert (status, verdict["threshold"]) == (0, model.threshold(0.001))
    assert verdict["score"] == model.compare(templates[1:], templates[:1])[0, 0]
    assert verdict["quality"] == min(q.value for q in model.qualities([first, mate]))
    assert compare(hand_folder / "synthetic-001/2.png")[0] == 1
    status, out, error = compare(tmp_path / "blank.png")
    assert (status, json.loads(out)["score"], "blank.png: " in error) == (1, None, True)
    assert compare(tmp_path / "text.png")[0] == compare()[0] == 2


@pytest.mark.parametrize("subjects", [1, 2, 4])
def test_few_ears_cannot_vouch_for_their_camera(subjects, rng):
    own, _ = checked(vectors(rng, 1), rng)
    calibration = own.allowing_for(bioml.load_config("ear/best").other_sensor())
    cohort = [Enrolled(str(n), False, row) for n, row in enumerate(vectors(rng, 5))]
    strangers = impostor_scores(vectors(rng, 600, shared=0.55, dimensions=30))
    few = checked_by(cohort[:subjects], calibration, COSINE)
    assert np.mean(strangers >= few.threshold(0.001)) < 0.002
    assert checked_by(cohort, calibration, COSINE).threshold(0.001) == own.threshold(0.001)


def test_a_stored_ear_model_allows_for_other_cameras_and_says_so(tmp_path, rng, caplog):
    model = bioml.load(Path(__file__).parents[1] / "stored/format-1/ear-embedding")
    own, _ = checked(vectors(rng, 1), rng)
    replace(model, fitted=replace(model.fitted, calibration=own)).save(tmp_path / "model")
    model = bioml.load(tmp_path / "model")
    assert own.threshold(0.001) < 0.5 < 0.83 < model.threshold(0.001)
    explain_rejection(0.1, model.fitted.calibration, 0.001)
    assert not caplog.text
    explain_rejection(0.5, model.fitted.calibration, 0.001)
    assert f"give a threshold of {own.threshold(0.001):.3f}" in caplog.text


def test_no_stranger_is_matched_by_the_dirt_on_the_sensor(model, hands, rng):
    images = [render_hand(make_identity(rng), rng, angle=0.0).image for _ in range(5)]
    mottle = ndimage.gaussian_filter(rng.normal(size=images[0].shape), 2)
    dirty = [image * (0.8 + 0.04 * mottle / mottle.std()) / 255 for image in images]
    pairs = list(itertools.combinations(dirty, 2))
    unchecked = [model.verify(*pair, threshold=model.threshold(0.02)) for pair in pairs]
    fooled = [pair for pair, found in zip(pairs, unchecked, strict=True) if found.accepted]
    assert fooled
    for pair in fooled:
        assert "the same marks" in str(model.verify(*pair, rate=0.02).failure)
        gallery = bioml.Gallery(model)
        gallery.enroll("a", pair[:1])
        (found,) = gallery.identify(pair[1:], rate=0.02)
        verdict = gallery.verify("a", pair[1], rate=0.02)
        assert (found.subject, verdict.accepted) == (None, False)
        assert all("the same marks" in str(one.failure) for one in (found, verdict))
        assert gallery.verify("a", pair[0]).accepted
    assert model.verify(images[0], images[0]).accepted
    assert model.verify(hands[0], hands[1]).accepted


def test_shared_detail_is_the_agreement_of_two_images_signs(rng):
    pattern, first, second = rng.normal(size=(3, 180, 180))
    # Sheppard's formula, for Gaussians whose correlation is a half.
    expected = 2 / np.pi * np.arcsin(0.5)
    marked = [detail_of(image + pattern, []) for image in (first, second)]
    assert shared_detail(*marked) == pytest.approx(expected, abs=0.05)
    assert shared_detail(marked[0], decoded(encoded(marked[1]))) == shared_detail(*marked)
    assert shared_detail(detail_of(first, []), detail_of(second, [])) < 0.05
    assert shared_detail(detail_of(first, []), detail_of(first[2:], [])) == 0
    left, right = (detail_of(first, [(x, 0), (x + 90, 180)]) for x in (0, 90))
    assert shared_detail(left, right) == 0
    assert shared_detail(left, left) > 0.9
