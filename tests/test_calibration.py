from dataclasses import replace

import pytest
from scipy import stats

import bioml
from bioml.data.looks import fit_look
from bioml.jobs.extractor import Extractor
from bioml.jobs.match.impostors import fit_impostors

LAWS = {
    "normal": stats.norm(0.2, 0.03),
    "skewed": stats.gumbel_r(0.15, 0.015),
    "near the best": stats.beta(8, 4),
}

UNSHIPPED = {"alignment.shift": 4}  # so that palm/best's thresholds come from the test's own hands


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("rate", [1e-2, 1e-3, 1e-5])
def test_thresholds_hold_beyond_what_was_measured(law, rate, rng):
    impostors = fit_impostors(LAWS[law].rvs(20_000, random_state=rng), people=50, best=1.0)
    assert LAWS[law].sf(impostors.threshold(rate)) <= rate
    assert impostors.threshold(rate) < impostors.threshold(rate / 100) < 1


def test_the_margin_is_modest_and_wrong_labels_do_not_widen_it(rng):
    scores = LAWS["normal"].rvs(40_000, random_state=rng)
    scores[:5] = 0.95
    assert LAWS["normal"].sf(fit_impostors(scores, 100, 1.0).threshold(1e-3)) > 1e-4
    assert fit_impostors(scores, 100, 1.0).threshold(1e-6) < 0.45


@pytest.mark.parametrize(("name", "keys"), [("best", UNSHIPPED), ("gabor_pca", {})])
def test_impostors_come_from_training_people_that_the_judge_has_not_seen(
    name, keys, hands, monkeypatch
):
    marked = [replace(s, split="enroll" if s.name[-1] in "12" else "probe") for s in hands]
    calls = []
    process = Extractor.process
    monkeypatch.setattr(
        Extractor, "process", lambda e, s: calls.append((e._fitted, s)) or process(e, s)
    )
    model = bioml.fit(bioml.load_config(f"palm/{name}", keys), marked)
    assert {sample.split for _, samples in calls for sample in samples} == {"enroll"}
    judge, strangers = calls[0]
    trained = {s.subject for s in marked if s.digest in judge.trained_on}
    assert not trained & {sample.subject for sample in strangers}
    assert model.fitted.calibration.unseen.people == 8 - len(trained)


def test_both_rates_hold_on_new_people():
    model = bioml.fit(bioml.load_config("palm/best", {"synthetic.subjects": 12}))
    keys = {"seed": 1, "synthetic.subjects": 24, "synthetic.images": 2, "protocol.strangers": 0.5}
    metrics = model.evaluate(overrides=keys).metrics
    assert metrics["splits"][0]["strangers"] == 24
    assert (metrics["verify_fmr"], metrics["fpir"]) == (0, 0)
    assert metrics["fnir"] <= 1 / 12


def test_a_look_admits_its_like_and_their_mirror_images(hands, rng):
    model = bioml.fit(bioml.load_config("palm/best"), hands)
    rois = list(model.rois(hands))
    look = fit_look(rois[:24])
    for roi in rois[24:]:
        look.check(roi)
        look.check(roi[:, ::-1])
    with pytest.raises(bioml.AcquisitionError, match="any_sensor"):
        look.check(rng.random((128, 128)))


def test_strangers_have_no_say_in_the_thresholds_that_they_meet(hands):
    model = bioml.fit(bioml.load_config("palm/best", UNSHIPPED), hands)
    metrics = model.evaluate(overrides={"protocol.strangers": 0.3}).metrics
    assert "set afresh" in metrics["remarks"][0]
    assert metrics["default_thresholds"]["verify"] != model.threshold(0.001)
