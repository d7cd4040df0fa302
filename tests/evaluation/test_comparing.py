import json

import numpy as np
import pytest

from bioml.cli import main
from bioml.evaluation.comparing import ScoreComparison
from bioml.evaluation.scores import read_scores
from bioml.runtime.errors import InputError

HEADER = "probe_template_id,probe_subject_id,bio_ref_template_id,bio_ref_subject_id,score"
CLEAN = f"{HEADER}\np1,007,r1,007,0.9\np1,007,r2,7,0.25\np2,7,r1,007,0.5\np2,7,r2,7,nan\n"
FORMS = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title, case, spaces": f"Run 3\n\n{CLEAN.upper().replace(',', ' , ')}\n,,,,\n".encode(),
    "empty for failed": CLEAN.replace("nan", "").encode(),
    "four columns": b"# bob\n007 007 p1 0.9\n7 007 p1 0.25\n007 7 p2 0.5\n7  7\tp2 nan\n",
    "five columns": b"007 r1 007 p1 0.9\n7 r2 007 p1 .25\n007 r1 7 p2 5e-1\n7 r2 7 p2 nan\n",
    "two columns": b"1 0.9\n-1 0.25\n-1 0.5\n1 nan\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_score_files_as_people_have_them(form, tmp_path):
    (tmp_path / "s[1].csv").write_bytes(FORMS[form])
    rates = read_scores(tmp_path / "s[1].csv").rates
    assert (rates.genuine.tolist(), rates.impostor.tolist()) == ([0.9], [0.25, 0.5])
    assert rates.genuine_count == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a score file"),
        ("path,subject\na,b\n", "not a score file"),
        (HEADER, "both genuine and impostor"),
        (CLEAN.replace("0.25", "high"), "mend the scores"),
        (CLEAN.replace("0.25", "inf"), "infinite"),
        (CLEAN.replace("r2,7", "r2,"), "lacks a subject"),
        (CLEAN.replace(",0.", ",-0."), "negate distances"),
    ],
)
def test_a_bad_score_file_names_the_cause(text, message, tmp_path):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        ScoreComparison.of([tmp_path / "s.csv"])


def test_pairing_shows_a_difference_that_separate_intervals_hide(rng, tmp_path):
    probes, references = np.arange(120) // 3, np.arange(40)
    genuine = probes[:, None] == references[None]
    scores = rng.normal(size=genuine.shape) + genuine * rng.normal(2, 1, 40)[None]
    for name, gain in (("a.csv", 0), ("<b>.csv", 0.5)):
        rows = [
            f"p{p},{probes[p]},r{r},{r},{score}"
            for (p, r), score in np.ndenumerate(scores + gain * genuine)
        ]
        (tmp_path / name).write_text("\n".join([HEADER, *rng.permutation(rows)]))
    files = [str(tmp_path / name) for name in ("a.csv", "<b>.csv")]
    assert main(["evaluate", "--scores", *files, "--out", str(tmp_path / "out")]) == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    first, second = metrics["systems"].values()
    paired = metrics["differences"]["<b>.csv"]["eer"]
    assert first["rank1"] == np.mean(scores.argmax(axis=1) == probes)
    assert paired["difference"] == second["eer"] - first["eer"]
    assert paired["interval"][0] < paired["difference"] < paired["interval"][1] < 0
    assert second["intervals"]["eer"][1] > first["intervals"]["eer"][0]
    assert metrics["remarks"] == []
    assert "<b>.csv" not in (tmp_path / "out/report.html").read_text()
