import pytest

from bioml.data.sources import Source
from bioml.runtime.errors import InputError

CLEAN = "path,subject,split\nleft/a 1.png,007,enroll\nleft/掌.png,7,probe\n"


def load_samples(path):
    return Source().read(path)[1]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "left").mkdir()
    for name in ("a 1.png", "掌.png"):
        (tmp_path / "left" / name).touch()
    return tmp_path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").replace("/", "\\").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("path,subject", "Path,SUBJECT").replace("probe", "Probe").encode(),
        ("My palms,,\n\n" + CLEAN.replace(",", " , ").replace("\n", "\n,,\n")).encode(),
        CLEAN.replace("\n", ",note\n").encode(),
    ],
)
def test_manifests_as_people_save_them(content, folder):
    (folder / "m.csv").write_bytes(content)
    rows = [(s.source, s.subject, s.split) for s in load_samples(folder / "m.csv")]
    assert rows == [
        (folder / "left/a 1.png", "007", "enroll"),
        (folder / "left/掌.png", "7", "probe"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,subject\nx,1", "no 'path' column"),
        ("path,subject\n", "lists no images"),
        ("path\nleft/a 1.png", "line 2: no subject"),
        (CLEAN.replace("a 1", "b"), "line 2: no file left/b.png"),
        (CLEAN.replace("probe", "query"), "line 3: split is 'query'"),
        (CLEAN.replace("probe", ""), "line 3: no split"),
        (CLEAN.replace("掌", "a 1"), "also on line 2"),
        (CLEAN.replace("007", "Lee, A"), "line 2: more cells"),
        (CLEAN.replace("split", "subject"), "two 'subject' columns"),
        ("path,subject,template\nleft/a 1.png,1,t\nleft/掌.png,2,t", "template t has subject"),
        ("path,subject,person\nleft/a 1.png,L,ann\nleft/掌.png,L,bo", "subject L has person"),
    ],
)
def test_a_bad_manifest_names_the_cause(text, message, folder):
    (folder / "m.csv").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        load_samples(folder / "m.csv")


def test_a_folder_skips_what_is_not_an_image(folder):
    for name in ("left/Thumbs.db", "left/._a.png", ".DS_Store", "notes.txt", "left/b.JPG"):
        (folder / name).touch()
    assert [s.name for s in load_samples(folder)] == ["left/a 1.png", "left/b.JPG", "left/掌.png"]


def test_sessions_are_not_taken_for_subjects(folder):
    (folder / "left").rename(folder / "session1")
    with pytest.raises(InputError, match="not a subject"):
        load_samples(folder)


def test_accents_stored_either_way_are_one_subject(folder):
    text = CLEAN.replace("007", "Jos\u00e9").replace(",7,", ",Jose\u0301,")
    (folder / "m.csv").write_text(text, encoding="utf-8")
    assert len({sample.subject for sample in load_samples(folder / "m.csv")}) == 1
