import numpy as np
import pytest

import bioml
from bioml.evaluation.scores import Scores, Template


@pytest.fixture(scope="module")
def manifest(hand_folder):
    _, *rows = (hand_folder / "halves.csv").read_text().splitlines()
    poses = ["front", "front", "<b>up", ""] * 8
    rows = [f"{row},{pose},#N/A" for row, pose in zip(rows, poses, strict=True)]
    file = hand_folder / "poses.csv"
    file.write_text("\n".join(["path,subject,split,Head Pose,notes", *rows]))
    return file


def test_a_group_has_the_metrics_of_its_probes_alone(manifest, tmp_path):
    model = bioml.fit(bioml.load_config("palm/pca", {"data": str(manifest)}))
    found = model.evaluate(overrides={"breakdown": "head pose"}, out=tmp_path / "out")
    empty, up = found.metrics["breakdown"]["groups"]
    assert [(group["value"], group["probes"]) for group in (empty, up)] == [("", 8), ("<b>up", 8)]
    samples = bioml.load_samples(model.config)
    alone = model.evaluate([sample for sample in samples if sample.columns["head_pose"]]).metrics
    assert alone["eer"] > 0
    for name in ("rank1", "eer", "verify_fnmr"):
        assert (up[name], up["intervals"][name]) == (alone[name], alone["intervals"][name])
    assert "<td>&lt;b&gt;up</td>" in (tmp_path / "out/report.html").read_text()
    with pytest.raises(bioml.InputError, match="no probe has a 'sex'"):
        model.evaluate(overrides={"breakdown": "sex"})


def test_of_all_pairs_a_group_meets_every_other_image(rng):
    templates = [Template(str(n), str(n // 2), str(n // 2)) for n in range(6)]
    scores = Scores.of_matrix(templates, templates, rng.random((6, 6)), all_pairs=True)
    chosen = np.arange(6) % 3 == 1
    group = scores.of_probes(chosen)
    np.testing.assert_array_equal(group.scores, scores.scores[chosen])
    np.testing.assert_array_equal(group.searches.ranks, scores.searches.ranks[chosen])
