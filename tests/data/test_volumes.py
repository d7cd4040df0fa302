import hashlib
from itertools import permutations

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from bioml.data import volumes
from bioml.data.samples import Sample
from bioml.data.tables import read_points
from bioml.data.volumes import find_volumes, open_volume
from bioml.runtime.errors import AcquisitionError


def folder_of_images(path, array):
    path.mkdir()
    (path / "Thumbs.db").touch()
    for n, plane in enumerate(array, 1):
        Image.fromarray(plane).save(path / f"{n}.png")


SAVERS = {
    "scans": folder_of_images,
    "a.TIF": lambda path, array: tifffile.imwrite(path, array, photometric="minisblack"),
    "b.tiff": lambda path, a: tifffile.imwrite(
        path, a, compression="zlib", byteorder=">", photometric="minisblack"
    ),
    "bb.tif": lambda path, a: tifffile.imwrite(path, a, imagej=True, truncate=True),
    "c.nii": lambda path, array: nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), path),
    "d.nii.gz": lambda path, array: nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), path),
    "e.npy": lambda path, array: np.save(path, np.ascontiguousarray(array)),
    "f.npy": lambda path, array: np.save(path, np.asfortranarray(array)),
}


def read(path, axes="yzx"):
    with open_volume(path, axes) as volume:
        array = np.stack(list(volume.bscans))
    assert array.shape == volume.shape
    return array


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("axes", ["".join(order) for order in permutations("yzx")])
def test_every_format_and_axis_order_gives_the_same_bscans(name, axes, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(volumes, "_VOXELS_AT_ONCE", 100)
    volume = rng.integers(0, 2**16, (12, 5, 7), np.uint16)
    SAVERS[name](tmp_path / name, np.einsum(f"yzx->{axes}", volume))
    np.testing.assert_array_equal(read(tmp_path / name, axes), volume)


def test_a_folder_of_volumes_is_not_a_folder_of_bscans(tmp_path):
    for name, save in SAVERS.items():
        save(tmp_path / name, np.zeros((2, 5, 7), np.uint8))
    assert find_volumes(tmp_path) == [tmp_path / name for name in sorted(SAVERS)]


@pytest.mark.parametrize("name", list(SAVERS)[1:])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_truncated_volume_is_a_failure(name, kept, rng, tmp_path):
    path = tmp_path / name
    SAVERS[name](path, rng.integers(0, 256, (12, 30, 40), np.uint8))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(AcquisitionError, match="unreadable"):
        read(path)


def test_a_huge_volume_is_refused_before_reading(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((1, 1, 20_000), np.uint8))
    with pytest.raises(AcquisitionError, match="over the limit"):
        read(tmp_path / "a.npy")


def test_points_as_a_spreadsheet_saves_them(tmp_path):
    (tmp_path / "p.csv").write_bytes("Y;X\r\n2,5;10\r\n".encode("utf-8-sig"))
    assert read_points(tmp_path / "p.csv").tolist() == [[10, 2.5]]


def test_masks_among_the_bscans_are_not_taken_for_bscans(tmp_path):
    for name in ("1.png", "1_mask.png"):
        Image.new("L", (9, 9)).save(tmp_path / name)
    with pytest.raises(AcquisitionError, match="not of one series"):
        read(tmp_path)


def tiff(change, **options):
    return lambda path, volume: tifffile.imwrite(path, change(volume), **options)


def nifti(change, kind=nibabel.Nifti1Image):
    return lambda path, volume: nibabel.save(kind(change(volume), np.eye(4)), path)


def rgb(volume, axis=-1):
    return np.stack([volume] * 3, axis)


def page_by_page(path, volume):
    with tifffile.TiffWriter(path) as file:
        for plane in volume:
            file.write(plane)
        file.write(volume[0, ::2, ::2], subfiletype=1)


GREYS = np.stack([np.arange(256, dtype="u2") * 257] * 3)
VOLUMETRIC = {"volumetric": True, "tile": (16, 16, 16)}
OTHER_FORMS = {
    "white.tif": tiff(np.invert, photometric="miniswhite"),
    "palette.tif": tiff(np.invert, photometric="palette", colormap=GREYS[:, ::-1]),
    "false-colour.tif": tiff(np.array, imagej=True, colormap=GREYS * np.uint16([[1], [0], [0]])),
    "rgb.tif": tiff(rgb, photometric="rgb"),
    "planar.tif": tiff(lambda v: rgb(v, 1), photometric="rgb", planarconfig="separate"),
    "rgba.tif": tiff(lambda v: np.stack([v, v, v, v | 255], -1), photometric="rgb"),
    "cmyk.tif": tiff(lambda v: np.stack([0 * v] * 3 + [~v], -1), photometric="separated"),
    "ycbcr.tif": tiff(
        lambda v: np.stack([v, 0 * v + 128, 0 * v + 128], -1),
        photometric="ycbcr",
        subsampling=(1, 1),
    ),
    "one-channel.tif": tiff(lambda v: v[None, :, None], imagej=True),
    "composite.tif": tiff(lambda v: rgb(v, 1), imagej=True, metadata={"axes": "ZCYX"}),
    "last-axis.tif": tiff(lambda v: v[..., None], photometric="minisblack"),
    "a.ome.tif": tiff(np.array, metadata={"axes": "ZYX"}),
    "volumetric.tif": tiff(np.array, photometric="minisblack", compression="zlib", **VOLUMETRIC),
    "volumetric-rgb.tif": tiff(rgb, photometric="rgb", **VOLUMETRIC),
    "turned.tif": tiff(lambda v: np.rot90(v, axes=(1, 2)), extratags=[(274, "H", 1, 6)]),
    "pages.tif": page_by_page,
    "second.nii": nifti(np.array, nibabel.Nifti2Image),
    "second.nii.gz": nifti(lambda v: v[..., None, None], nibabel.Nifti2Image),
    "rgb.nii": nifti(rgb),
    "records.nii": nifti(lambda v: rgb(v).view([(c, "u1") for c in "RGB"])[..., 0]),
    "batch.npy": lambda path, v: np.save(path, v[None, ..., None]),
    "rgb.npy": lambda path, v: np.save(path, np.asfortranarray(rgb(v))),
}


@pytest.mark.parametrize("name", OTHER_FORMS)
def test_every_form_gives_the_same_volume(name, rng, tmp_path):
    volume = rng.integers(0, 256, (6, 9, 11), np.uint8)
    OTHER_FORMS[name](tmp_path / name, volume)
    np.testing.assert_array_equal(read(tmp_path / name), volume)
    np.testing.assert_array_equal(read(tmp_path / name, "xzy"), volume.T)
    assert find_volumes(tmp_path) == [tmp_path / name]


@pytest.mark.parametrize("form", [rgb, lambda v: v[..., None], lambda v: v[None]])
def test_arrays_have_the_same_forms(form, rng):
    volume = rng.random((6, 9, 11))
    np.testing.assert_array_equal(read(form(volume.transpose(1, 2, 0)), "zxy"), volume)


def test_three_bscans_that_tifffile_took_for_colours(rng, tmp_path):
    volume = rng.integers(0, 256, (3, 9, 11), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", volume, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), volume)


@pytest.mark.parametrize("form", [np.array, np.invert, lambda m: np.uint8(m) * 255])
def test_a_white_is_zero_mask_marks_its_minority(form, rng, tmp_path):
    mask = rng.random((6, 9, 11)) < 0.1
    tifffile.imwrite(tmp_path / "a.tif", form(mask), photometric="miniswhite")
    np.testing.assert_array_equal(read(tmp_path / "a.tif") != 0, mask)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.tif", tiff(np.array, imagej=True, metadata={"axes": "ZCYX"})),
        ("a.tif", tiff(np.array, imagej=True, metadata={"axes": "TZYX"})),
        ("a.ome.tif", tiff(np.array, metadata={"axes": "CZYX"})),
        ("a.nii", nifti(np.array)),
        ("a.npy", lambda path, v: np.save(path, v[..., :3])),
    ],
)
def test_a_fourth_axis_is_not_mixed_into_the_bscans(name, save, rng, tmp_path):
    save(tmp_path / name, rng.integers(0, 256, (6, 2, 9, 11), np.uint8))
    with pytest.raises(AcquisitionError, match=r"one channel|only one"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("a.mha", "Slicer"),
        ("a.raw", "file.shape="),
        ("a.npz", "numpy.load"),
        ("a.tar.gz", "unpack"),
        ("a.npy.gz", "unpack"),
        ("a.unheard-of", "NIfTI"),
    ],
)
def test_another_format_gets_advice_that_fits(name, cure, tmp_path):
    (tmp_path / name).write_bytes(bytes(600))
    with pytest.raises(AcquisitionError, match=cure):
        read(tmp_path / name)


def test_previews_and_other_formats_beside_volumes_are_named(tmp_path, caplog):
    np.save(tmp_path / "a.npy", np.zeros((2, 9, 9)))
    Image.new("L", (9, 9)).save(tmp_path / "a.png")
    (tmp_path / "b.mha").touch()
    assert find_volumes(tmp_path) == [tmp_path / "a.npy"]
    assert "2 files" in caplog.text
    assert "b.mha, a.png" in caplog.text


def test_a_folders_hash_covers_its_bscans_but_no_animation_of_them(rng, tmp_path):
    folder = tmp_path / "scan"
    volume = rng.integers(0, 256, (3, 9, 11), np.uint8)
    folder_of_images(folder, volume)
    hashes = [hashlib.sha256((folder / f"{n}.png").read_bytes()).hexdigest() for n in (1, 2, 3)]
    Image.new("L", (9, 9)).save(folder / "preview.gif")
    before = Sample("a", folder).digest
    assert before == hashlib.sha256("".join(hashes).encode()).hexdigest()
    np.testing.assert_array_equal(read(folder), volume)
    Image.fromarray(volume[0]).save(folder / "4.jp2")
    assert Sample("a", folder).digest != before
    np.testing.assert_array_equal(read(folder), volume[[0, 1, 2, 0]])
