import csv
import datetime
import unicodedata
import zipfile

import openpyxl
import pytest

from bioml.data.manifests import read_manifest, write_manifest
from bioml.data.samples import Sample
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


@pytest.mark.parametrize(("on_disk", "listed"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_path_finds_its_file_however_accents_are_stored(on_disk, listed, tmp_path):
    file = tmp_path / unicodedata.normalize(on_disk, "José/é.png")
    file.parent.mkdir()
    file.touch()
    text = unicodedata.normalize(listed, "path,subject\nJosé/é.png,1\n")
    (tmp_path / "m.csv").write_text(text, encoding="utf-8")
    assert load_samples(tmp_path / "m.csv")[0].source.samefile(file)


@pytest.mark.parametrize(("other", "count"), [("Al\u00a0Li", 1), ("Al Li\u200b", 1), ("AL LI", 2)])
def test_names_that_look_alike_are_one_or_are_reported(other, count, folder, caplog):
    text = CLEAN.replace("007", "Al Li").replace(",7,", f",{other},")
    (folder / "m.csv").write_text(text, encoding="utf-8")
    assert len({sample.subject for sample in load_samples(folder / "m.csv")}) == count
    assert ("count as two" in caplog.text) == (count == 2)


def with_sessions(folder, *sessions):
    text = 'path,subject,session\nleft/a 1.png,1,"{}"\nleft/掌.png,1,"{}"\n'.format(*sessions)
    (folder / "m.csv").write_text(text, encoding="utf-8")
    return [sample.session for sample in load_samples(folder / "m.csv")]


@pytest.mark.parametrize(
    "dates",
    [("25.12.2023", "02.03.2024"), ("12/25/23", "3/2/24"), ("25-Dec-23", "2-Mar-24")],
)
def test_dates_in_a_local_style_keep_their_order(dates, folder):
    assert with_sessions(folder, *dates) == ["2023-12-25", "2024-03-02"]


def test_dates_whose_order_is_in_doubt_are_refused(folder):
    assert with_sessions(folder, "1/2/2024", "3/4/2024") == ["1/2/2024", "3/4/2024"]
    with pytest.raises(InputError, match="YYYY-MM-DD"):
        with_sessions(folder, "1/2/2024", "2/1/2024")


@pytest.fixture
def workbook():
    """Notes on the first sheet, and a manifest under a title on the second."""
    book = openpyxl.Workbook()
    book.active.append(["Collected in spring"])
    sheet = book.create_sheet("palms")
    sheet.append(["My palms"])
    sheet.append([None, "Path", "Subject", "Session"])
    sheet.append([None, "left/a 1.png", "007", datetime.date(2024, 3, 2), "=1/0"])
    sheet.append([None, "left/掌.png", 7, 2.0])
    return book


def load_workbook(book, folder):
    book.save(folder / "m.xlsx")
    return [(s.subject, s.session) for s in load_samples(folder / "m.xlsx")]


def test_a_workbook_reads_as_it_looks(workbook, folder):
    assert load_workbook(workbook, folder) == [("007", "2024-03-02"), ("7", "2")]
    workbook["palms"]["C4"].number_format = "000"
    assert load_workbook(workbook, folder) == [("007", "2024-03-02"), ("007", "2")]


def test_two_manifests_in_a_workbook_are_refused_unless_one_is_hidden(workbook, folder):
    copy = workbook.copy_worksheet(workbook["palms"])
    with pytest.raises(InputError, match="'palms' and 'palms Copy'"):
        load_workbook(workbook, folder)
    copy.sheet_state = "hidden"
    assert len(load_workbook(workbook, folder)) == 2


def test_a_formula_gives_its_result_if_it_has_one(workbook, folder):
    workbook["palms"]["C4"] = "#REF!"
    with pytest.raises(InputError, match="line 4: subject is #REF!"):
        load_workbook(workbook, folder)
    workbook["palms"]["C4"] = "=6*7"
    with pytest.raises(InputError, match="line 4: subject is a formula that was never calculated"):
        load_workbook(workbook, folder)
    with zipfile.ZipFile(folder / "m.xlsx") as old, zipfile.ZipFile(folder / "n.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"6*7</f>", b"6*7</f><v>42</v>"))
    assert load_samples(folder / "n.xlsx")[1].subject == "42"


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("m.xls", "save it as .xlsx"),
        ("m.ods", "save it as .xlsx"),
        ("m.xlsx", "damaged"),
        ("m.zip", "unpack"),
        ("m.csv", "unpack"),
        ("m.mat", "loadmat"),
        ("m.nii.gz", "list it in a manifest"),
        ("m.jpg", "list it in a manifest"),
    ],
)
def test_what_is_no_manifest_gets_advice(name, cure, folder):
    (folder / name).write_bytes(b"PK\3\4\xff")
    with pytest.raises(InputError, match=cure):
        read_manifest(folder / name)


def test_a_written_manifest_loads_with_the_same_labels(tmp_path):
    names = ["=1+1", "+a", "-7", "@b", "'=1+1", "''-c", "'t Hooft", 'a,"b";c', "007", "Şükrü"]
    samples = [Sample(name, tmp_path / f"{name}.png", name, person=name) for name in names]
    samples.append(Sample("x", tmp_path / " x.png", "y"))
    for sample in samples:
        sample.source.touch()
    extra = [{"x": -n, "note": "=2"} for n in range(len(samples))]
    write_manifest(tmp_path / "m.csv", samples, tmp_path, extra)
    loaded = load_samples(tmp_path / "m.csv")
    assert [(s.source, s.subject, s.person) for s in loaded] == [
        (s.source, s.subject, s.person) for s in samples
    ]
    rows = list(csv.DictReader((tmp_path / "m.csv").read_text(encoding="utf-8").splitlines()))
    assert rows[1] == {
        "path": "./+a.png",
        "subject": "'+a",
        "person": "'+a",
        "x": "-1",
        "note": "'=2",
    }
