import gzip
import io
import json
import tarfile

import numpy as np
import pytest

from bioml.cli import main
from bioml.evaluation import score_text
from bioml.evaluation.comparing import ScoreComparison
from bioml.evaluation.score_files import read_scores
from bioml.evaluation.systems import read_systems
from bioml.evaluation.thresholds import Targets
from bioml.runtime.errors import InputError

HEADER = "probe_template_id,probe_subject_id,bio_ref_template_id,bio_ref_subject_id,score"
CLEAN = f"{HEADER}\np1,007,r1,007,0.9\np1,007,r2,7,0.25\np2,7,r1,007,0.5\np2,7,r2,7,nan\n"


def archive(**files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def compare(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return ScoreComparison.of(read_systems([folder / name for name in files]), Targets())


FORMS = {
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "tar": archive(**{"._scores": "a resource fork", "dev/scores": CLEAN}),
    "two spellings": CLEAN.replace("p1,007", "p1,\u00e9").replace(",007", ",e\u0301").encode(),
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
        read_systems([tmp_path / "s.csv"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (archive(dev=CLEAN, eval=CLEAN), "several files, such as dev and eval"),
        (archive(), "holds no file"),
        (archive(dev=CLEAN)[:-40], "cut short"),
        (gzip.compress(CLEAN.encode())[:-20], "cut short"),
        (gzip.compress(100 * CLEAN.encode()), "unpacks to more than"),
        (gzip.compress(CLEAN.replace("p1", "\u00e9").encode("cp1252")), "s.gz, line 2"),
    ],
    ids=range(6),
)
def test_a_bad_archive_names_the_cause(content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(score_text, "MOST_UNPACKED_BYTES", 12_000)
    (tmp_path / "s.gz").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_scores(tmp_path / "s.gz")


def test_attacks_are_left_out_and_counted(tmp_path):
    rows = ["a,a,,0.9", "a,b,None,0.2", "a,a,print,0.1", "a,,replay,0.8"]
    header = "bio_ref_subject_id,probe_subject_id,probe_attack_type,score"
    metrics = compare(tmp_path, {"s.csv": "\n".join([header, *rows])}).metrics
    assert (metrics["eer"], metrics["counts"]) == (0, {"genuine": 1, "impostor": 1, "failed": 0})
    assert "2 rows have an attack type" in metrics["remarks"][0]


@pytest.mark.parametrize(
    ("genuine", "impostor"),
    [
        ("exp1_true.txt", "exp1_false.txt"),
        ("palmGenuine.txt", "Imposters.txt"),
        ("mated/a.txt", "non-mated/a.txt"),
    ],
)
def test_pyeer_lists_are_told_apart_by_name(genuine, impostor, tmp_path):
    comparison = compare(tmp_path, {impostor: "a b 0.25\nc d 0.5\n", genuine: " 0,9\r\n"})
    rates = comparison.systems[genuine].rates
    assert (rates.genuine.tolist(), rates.impostor.tolist()) == ([0.9], [0.25, 0.5])
    assert f"impostors' from {impostor}" in comparison.metrics["remarks"][0]


def test_several_pairs_of_lists_beside_a_table(tmp_path):
    files = {"b_gen": "3", "s.csv": CLEAN, "a_imp": "0.5", "b_imp": "2.5", "a_gen": "1"}
    systems = compare(tmp_path, files).systems
    impostors = [(name, scores.rates.impostor[-1]) for name, scores in systems.items()]
    assert impostors == [("b_gen", 2.5), ("s.csv", 0.5), ("a_gen", 0.5)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "0.9", "b.txt": "0.1"}, "does not say of which kind"),
        ({"true_imp.txt": "0.9", "false_imp.txt": "0.1"}, "does not say of which kind"),
        ({"genuine.txt": "0.9"}, "give the other kind too"),
        ({"a_gen": "0.9", "b_gen": "0.1"}, "both list genuine"),
        ({"a_true": "2\n3", "a_false": "900\n40\n1"}, "histogram"),
    ],
)
def test_lists_are_never_guessed(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        compare(tmp_path, files)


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
