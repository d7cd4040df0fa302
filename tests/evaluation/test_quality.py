import numpy as np
import pytest

from bioml.data.samples import Sample
from bioml.evaluation.quality import error_against_discard
from bioml.evaluation.scores import Scores, make_templates
from bioml.jobs.quality import Quality, ramp, rated
from bioml.runtime.errors import AcquisitionError


def test_the_curve_is_the_fnmr_of_what_is_kept(rng):
    probes, references = (
        [Sample(f"{side}{n}", np.zeros((1, 1)), str(n % 50)) for n in range(100)] for side in "pr"
    )
    values = rng.permutation(200) / 2
    qualities = {s: (v, None) for s, v in zip(probes + references, values, strict=True)}
    worse = np.minimum.outer(values[:100], values[100:])
    mated = np.equal.outer(np.arange(100) % 50, np.arange(100) % 50)
    matrix = (rng.normal(size=(100, 100)) + mated * (2 + worse / 10)).astype(np.float32)
    scores = Scores.of_matrix(make_templates(probes), make_templates(references), matrix)
    curve = error_against_discard(scores, qualities)
    assert np.sum(matrix[~mated] >= curve["threshold"]) == 9
    for share in (0, 10, 30):
        kept = mated & (worse >= np.sort(values)[2 * share])
        expected = np.mean(matrix[kept] < curve["threshold"])
        assert curve["fnmr"][share] == pytest.approx(expected)


def test_factors_multiply_and_the_worst_is_named():
    assert rated({}) == Quality(100, None)
    assert rated({"dark": 0.9, "blurred": 0.8}) == Quality(72, None)
    assert rated({"dark": 0.9, "blurred": ramp(3, fatal=4, perfect=2)}) == Quality(45, "blurred")
    with pytest.raises(AcquisitionError, match="blurred"):
        rated({"dark": 0.2, "blurred": ramp(5, fatal=4, perfect=2)})
