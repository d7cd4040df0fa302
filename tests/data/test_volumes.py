from itertools import permutations

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from bioml.data import volumes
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
