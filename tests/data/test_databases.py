import hashlib
import itertools
import logging
from collections import Counter

import pytest

from bioml import InputError
from bioml.data.sources import Source
from bioml.modalities import MODALITIES, layouts_of


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def source(modality, needs="subject"):
    foreign = [layout for name in MODALITIES if name != modality for layout in layouts_of(name)]
    return Source(layouts_of(modality), needs, foreign=foreign)


def download(folder, *patterns):
    """Three people `p`, with two hands or fingers `f`, two sessions `t` and two images `n`."""
    truth = {}
    for pattern, p, f, t, n in itertools.product(patterns, (1, 2, 3), (1, 2), (1, 2), (1, 2)):
        words = {"side": ("Left", "Right")[f - 1], "s": "lr"[f - 1], "nth": ("1st", "2nd")[t - 1]}
        palm = 2 * p + f - 2
        numbers = {"palm": palm, "of4": 2 * t + n - 2, "of6": 3 * t + n - 3, "run": 10 * palm - n}
        name = pattern.format(p=p, f=f, t=t, n=n, **words, **numbers)
        truth[folder / name] = (p, f, t)
    touch(folder, [path.relative_to(folder) for path in truth])
    return truth


def assert_tells_apart(samples, label, truth):
    pairs = {(getattr(sample, label), truth(sample.source)) for sample in samples}
    assert len(pairs) == len(dict(pairs)) == len({true for _, true in pairs})


# By modality: what the names hold beside the subject, and each view's paths, the default first.
DOWNLOADS = {
    "FV-USM": ("vein", "person session", {
        "raw": "{nth}_session/raw_data/{p:03}_{f}/0{n}.jpg",
        "roi": "{nth}_session/extractedvein/vein{p:03}_{f}/0{n}.jpg",
    }),
    "MMCBNU_6000": ("vein", "person", {
        "raw": "Captured images/{p:03}/{side[0]}_Fore/0{of4}.bmp",
        "roi": "ROIs/{p:03}/{side[0]}_Fore/0{of4}.bmp",
    }),
    "SDUMLA-HMT": ("vein", "person", {"": "Finger Vein Database/{p:03}/{side}/ring_{of4}.bmp"}),
    "UTFVP": ("vein", "person session", {"": "data/{p:04}/{p:04}_{f}_{of4}_120509-1605{n}{f}.png"}),
    "VERA Fingervein": ("vein", "person", {
        "raw": "full/bf/{p:03}-M/{p:03}_{side[0]}_{n}.png",
        "roi": "cropped/bf/{p:03}-M/{p:03}_{side[0]}_{n}.png",
    }),
    "PolyU Finger Image": ("vein", "person session", {
        "vein": "FingerVein/Original/{p}/f{f}/{t}/{p}_{n}_f{f}_{t}.bmp",
        "texture": "FingerTexture/Original/{p}/f{f}/{t}/{p}_{n}_f{f}_{t}.bmp",
        "vein-roi": "FingerVein/Processed/ROI/{p}_{n}_f{f}_{t}.bmp",
    }),
    "IIT Delhi Touchless Palmprint": ("palm", "person", {
        "raw": "{side} Hand/{p:03}_{of4}.JPG",
        "roi": "Segmented/{side}/{p:03}_{of4}.bmp",
    }),
    "PolyU Multispectral Palmprint": ("palm", "session", {
        "red": "Red/{palm:04}/{t}_0{n}.jpg",
        "nir": "NIR/{palm:04}/{t}_0{n}.jpg",
        "blue-roi": "Multispectral_B/{palm:03}/{t}_0{n}_s.bmp",
    }),
    "Tongji Contactless Palmprint": ("palm", "session", {
        "raw": "session{t}/{run:05}.tiff",
        "roi": "ROI/session{t}/{run:05}.bmp",
    }),
    "CASIA Palmprint": ("palm", "person", {"": "{p:04}/{p:04}_f_{s}_0{of4}.jpg"}),
    "CASIA Multi-Spectral Palmprint": ("palm", "person session", {
        "460": "images/{p:03}_{s}_460_0{of6}.jpg",
        "wht": "images/{p:03}_{s}_WHT_0{of6}.jpg",
    }),
    "FVC": ("fingerprint", "", {
        "2002-db1": "FVC2002/Dbs/Db1_a/{palm}_{of4}.tif",
        "2002-db2": "FVC2002/Dbs/Db2_a/{palm}_{of4}.tif",
    }),
    "CASIA-FingerprintV5": ("fingerprint", "person", {
        "": "{p:03}/{side[0]}/{p:03}_{side[0]}0_{of4}.bmp",
    }),
}  # fmt: skip


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_whole_download_from_its_top_and_from_above(name, tmp_path):
    modality, labels, views = DOWNLOADS[name]
    top = tmp_path / "unpacked"
    truths = {view: download(top, pattern) for view, pattern in views.items()}
    touch(top, ["readme.pdf", "sample.png", "docs/sensor.jpg"])
    default = next(iter(views))
    for folder, view in itertools.product((top, tmp_path), (None, *filter(None, views))):
        reading = source(modality).open(folder, view=view)
        truth = truths[view or default]
        assert (reading.kind, reading.view) == (name, view or default)
        assert {reading.view, *reading.other_views} == set(views)
        assert {sample.source for sample in reading.samples} == set(truth)
        assert len(reading.skipped) == 3
        assert_tells_apart(reading.samples, "subject", lambda path, truth=truth: truth[path][:2])
        for label in labels.split():
            place = {"person": 0, "session": 2}[label]
            assert_tells_apart(reading.samples, label, lambda p, t=truth, n=place: t[p][n])


@pytest.mark.parametrize("name", DOWNLOADS)
def test_any_folder_within_a_download(name, tmp_path):
    modality, _, views = DOWNLOADS[name]
    download(tmp_path, *views.values())
    for view in views:
        whole = source(modality).open(tmp_path, view=view or None).samples
        subjects = {sample.source: sample.subject for sample in whole}
        for below in whole[0].source.relative_to(tmp_path).parents[:-1]:
            part = source(modality).open(tmp_path / below).samples
            if whole[0].source not in {sample.source for sample in part}:
                part = source(modality).open(tmp_path / below, view=view).samples
            assert all(sample.subject == subjects[sample.source] for sample in part)


@pytest.mark.parametrize("name", DOWNLOADS)
def test_another_modality_s_download_is_refused_or_rightly_read(name, tmp_path, caplog):
    truth = download(tmp_path, *DOWNLOADS[name][2].values())
    try:
        samples = source("ear").open(tmp_path).samples
    except InputError as error:
        said = str(error)
    else:
        said = caplog.text
        assert_tells_apart(samples, "subject", lambda path: truth[path][:2])
    assert name in said
    assert "of another modality" in said


def test_the_view_is_told_and_a_wrong_or_useless_one_refused(tmp_path, caplog):
    download(tmp_path / "fvc", *DOWNLOADS["FVC"][2].values())
    with caplog.at_level(logging.INFO, "bioml"):
        source("fingerprint").read(tmp_path / "fvc", view="DB2")
    assert "FVC, view=2002-db2 (it also has 2002-db1): subjects 6, images 24" in caplog.text
    for view in ("db3", "2002"):
        with pytest.raises(InputError, match="name one of 2002-db1, 2002-db2"):
            source("fingerprint").read(tmp_path / "fvc", view=view)
    with pytest.raises(InputError, match="FVC, without classes"):
        source("fingerprint", "label").read(tmp_path / "fvc")
    touch(tmp_path, ["own/ann/1.png", "list.csv"])
    for data in (tmp_path / "own", tmp_path / "list.csv", "tfds:palms"):
        with pytest.raises(InputError, match="no views"):
            Source().read(data, view="roi")


def test_two_copies_of_a_database_are_never_mixed(tmp_path):
    download(tmp_path, *(f"{copy}/{{p:04}}_m_{{s}}_0{{n}}.jpg" for copy in ("first", "sharpened")))
    with pytest.raises(InputError, match="holds first, sharpened: name one"):
        source("palm").read(tmp_path)
    assert len(source("palm").read(tmp_path, view="sharpened")[1]) == 12


def test_attacks_and_masks_are_no_samples(tmp_path):
    download(tmp_path / "vera", *(f"full/{s}/001-M/001_L_{{n}}.png" for s in ("bf", "pa")))
    download(tmp_path / "polyu", "Original/1/f1/1/1_{n}_f1_1.bmp", "Processed/Mask/1_{n}_f1_1.bmp")
    for name, kept in (("vera", "full/bf/"), ("polyu", "Original/")):
        reading = source("vein").open(tmp_path / name)
        assert [sample.name.startswith(kept) for sample in reading.samples] == [True, True]
        assert not reading.other_views


def test_a_database_among_many_other_images_is_refused(tmp_path):
    download(tmp_path, "casia/{p:04}_m_{s}_0{n}.jpg", "holiday/{p}{f}{n}.jpg")
    with pytest.raises(InputError, match=r"holds CASIA Palmprint.*folder alone"):
        source("palm").read(tmp_path)


def test_a_user_s_own_folders_outrank_a_database_s_names(tmp_path):
    download(tmp_path / "sorted", "palm {palm}/PolyU_0{palm}_{n}.bmp")
    download(tmp_path / "own", "palm {palm}/session{t}/0000{n}.png")
    for name in ("sorted", "own"):
        subjects = {sample.subject for sample in source("palm").read(tmp_path / name)[1]}
        assert subjects == {f"palm {n}" for n in range(1, 7)}
    download(tmp_path / "split", "train/PolyU_0{palm}_{n}.bmp", "test/PolyU_0{palm}_3.bmp")
    samples = source("palm").read(tmp_path / "split")[1]
    assert Counter(sample.split for sample in samples) == {"enroll": 12, "probe": 6}


@pytest.mark.parametrize(
    ("modality", "name", "labels", "others"),
    [
        ("palm", "PolyU_07_2.bmp", {"subject": "07"}, {"Thumbs.db": ""}),
        ("palm", "PolyU_123_S_10.bmp", {"subject": "123", "session": "2"}, {}),
        ("palm", "session2/00011.tiff", {"subject": "001", "session": "2"}, {}),
        ("palm", "0042/1_06.jpg", {"subject": "0042", "session": "1"}, {}),
        ("palm", "Left  Hand/030_1.bmp", {"subject": "030-left", "person": "030"}, {}),
        ("vein", "005/left/ring_2.bmp", {"subject": "005-left-ring", "person": "005"}, {}),
        ("vein", "001_3/04.jpg", {"subject": "001_3", "person": "001", "session": ""}, {}),
        ("ear", "012_up_ear.jpg", {"subject": "012"}, {"012_back_ear.jpg": ""}),
        ("ear", "002/03.png", {"split": "probe"}, {"train.txt": "3", "test.txt": "7 13"}),
        ("ear", "test/1.png", {"split": "test"}, {"testannot_rect/1.png": ""}),
        (
            "fingerprint",
            "W/W_ (1).png",
            {"subject": "0009", "label": "W"},
            {"sd04_md5.lst": f"{hashlib.md5(b'').hexdigest()}  figs_0/s0009_01.png"},
        ),
    ],
)
def test_the_labels_that_stored_runs_have_hashed(modality, name, labels, others, tmp_path):
    top = tmp_path / "unpacked"
    touch(top, [name, *others])
    for other, text in others.items():
        (top / other).write_text(text)
    (sample,) = source(modality).read(top)[1]
    assert {key: getattr(sample, key) for key in ("name", *labels)} == {"name": name, **labels}
    (from_above,) = source(modality).read(tmp_path)[1]
    assert {key: getattr(from_above, key) for key in labels} == labels


def test_zjut_s_marked_scan(tmp_path):
    names = ["source_data/DA-1F/150.bmp", "sweat_gland/150.bmp", "stratum_corneum/150.bmp"]
    touch(tmp_path / "manual_label", names)
    (sample,) = Source(layouts_of("oct"), "path", volumes=True).read(tmp_path)[1]
    assert (sample.source.name, sample.mask.name) == ("DA-1F", "sweat_gland")


@pytest.mark.parametrize(
    ("pattern", "labels"),
    [
        ("palm {palm}/session{t}/{n}.png", "session"),
        ("palm {palm}/{t}/{n}.png", "session"),
        ("s{palm}/s{t}/{n}.png", "session"),
        ("{palm}/2024-0{t}-01/{n}.png", "session"),
        ("{palm}/{nth} try/{n}.png", "session"),
        ("session {t}/{palm}/{n}.png", "session"),
        ("day{t}/{p}/{side}/{n}.png", "person session"),
        ("{p}/{side} Hand/{of4}.png", "person"),
        ("{p}/left/finger{f}/visit_{t}/{n}.png", "person session"),
        ("{p}/{side[0]}_Index/{of4}.png", "person"),
        ("{p}/R{f}/{of4}.png", "person"),
        ("{side}/{p}/{of4}.png", "person"),
        ("{p}/{side}Thumb{of4}.png", "person"),
        ("{p}/{p}_{s}_{of4}.png", "person"),
        ("{p}/session{t}/f{f}_{n}.png", "person session"),
        ("{palm}/f{of4}.png", ""),
        ("{palm}/images/{of4}.png", ""),
        ("{palm}/IMG_2024010{t}_12000{n}.jpg", ""),
    ],
)
def test_unknown_layouts(pattern, labels, tmp_path):
    truth = download(tmp_path, pattern)
    samples = source("palm").read(tmp_path)[1]
    assert len(samples) == len(truth)
    assert_tells_apart(samples, "subject", lambda path: truth[path][:2])
    for label, place in (("person", 0), ("session", 2)):
        if label in labels:
            assert_tells_apart(samples, label, lambda path, place=place: truth[path][place])
        else:
            assert not any(getattr(sample, label) for sample in samples)


@pytest.mark.parametrize(
    ("patterns", "reason"),
    [
        (["{palm}_{of4}.png"], "has no subject"),
        (["palms/{palm}/{n}.png"], "If those are the subjects, give"),
        (["camera {t}/{p:03}/{n}.png"], "may be subjects or sessions"),
        (["camera {t}/who {palm}/{n}.png"], "may be subjects or sessions"),
        (["{p}/{f}/session{t}/{n}.png"], "may be fingers or sessions"),
        (["day{t}/{palm}_{n}.png"], "is a session or split"),
        (["train/{palm}.png", "test/{palm}.png"], "is a session or split"),
        (["raw/{palm}.png", "roi/{palm}.png"], "views or bands"),
        (["{side}/who{p}_{n}.png"], "different subjects"),
        (["camera {t}/{p}{f}{n}_{k}.png".replace("{k}", k) for k in "12"], "different subjects"),
        (["{p}/{side}/{n}.png", "{p}/3.png"], "but 1/3.png does not"),
        (["{p}/{side}_{n}.png", "{p}/3.png"], "3.png does not"),
    ],
)
def test_an_implausible_reading_is_refused(patterns, reason, tmp_path):
    download(tmp_path, *patterns)
    with pytest.raises(InputError, match=f"{reason}.*bioml inspect .* --out"):
        source("palm").read(tmp_path)


def test_folders_of_splits(tmp_path):
    def splits(name, *patterns, needs="subject"):
        download(tmp_path / name, *patterns)
        return Counter(sample.split for sample in Source(needs=needs).read(tmp_path / name)[1])

    same = "train/{p}/{n}.png", "test/{p}/3.png"
    assert splits("closed", *same) == {"enroll": 6, "probe": 3}
    assert splits("classes", *same, needs="label") == {"train": 6, "test": 3}
    assert splits("unseen", "train/a{p}/{n}.png", "test/b{p}/{n}.png") == {"train": 6, "test": 6}
    assert splits("inner", "{p}/gallery/1.png", "{p}/probe/{n}.png") == {"enroll": 3, "probe": 6}


def test_an_unknown_layout_is_told_with_its_bands(tmp_path, caplog):
    download(tmp_path, *(band + "/who {palm}/visit{t}/{n}.png" for band in ("Blue", "NIR")))
    with caplog.at_level(logging.INFO, "bioml"):
        Source().read(tmp_path)
    assert "view=blue (it also has nir): subjects 6, sessions 2, images 24" in caplog.text


def test_poses_and_loose_subfolders_leave_a_subject_whole(tmp_path):
    poses = [f"{who}/{pose}.png" for who in "ab" for pose in ("left", "right", "up", "down")]
    touch(tmp_path, [*poses, "a/more/1.png"])
    samples = Source().read(tmp_path)[1]
    assert {(sample.subject, sample.session) for sample in samples} == {("a", ""), ("b", "")}


def test_folders_that_differ_in_their_accents_or_spaces(tmp_path):
    touch(tmp_path, ["Jos\u00e9/1.png", "Jose\u0301/2.png"])
    assert [sample.subject for sample in Source().read(tmp_path)[1]] == ["Jos\u00e9"] * 2
    touch(tmp_path, ["Jos\u00e9 /3.png"])
    with pytest.raises(InputError, match="join or rename"):
        Source().read(tmp_path)
