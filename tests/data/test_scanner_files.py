"""Volumes in DICOM, HDF5, MATLAB, NRRD and raw files, each written by its own library."""

import sys
from contextlib import ExitStack

import h5py
import nrrd
import numpy as np
import pydicom
import pytest
import scipy.io

from bioml.data.raw import FileLayout
from bioml.data.samples import Sample
from bioml.data.volume_outputs import VolumeOutput
from bioml.data.volumes import find_volumes, open_planes, open_volume
from bioml.runtime.errors import AcquisitionError

SHAPE = 12, 9, 11
MILLIMETRES = [0.02, 0.004, 0.012]
DIRECTIONS = np.array([[0, 0.02, 0], [0, 0, -0.004], [0.012, 0, 0]])


@pytest.fixture
def volume(rng):
    return rng.integers(0, 2**16, SHAPE, np.uint16)


def read(path, axes="yzx", **layout):
    with open_volume(path, axes, FileLayout(**layout)) as volume:
        return np.stack(list(volume.bscans))


def dataset(**tags):
    own = pydicom.Dataset()
    own.update(tags)
    return own


def save_dicom(path, pixels, grey="MONOCHROME2", compressed=False, **tags):
    file = dataset(SOPClassUID=pydicom.uid.OphthalmicTomographyImageStorage, **tags)
    file.set_pixel_data(pixels, grey, 16)
    if compressed:
        file.compress(pydicom.uid.RLELossless)
    file.save_as(path, enforce_file_format=True)


def frames(path, volume, **options):
    measures = dataset(PixelSpacing=MILLIMETRES[1:], SpacingBetweenSlices=MILLIMETRES[0])
    shared = [dataset(PixelMeasuresSequence=[measures])]
    save_dicom(path, volume, SharedFunctionalGroupsSequence=shared, **options)


def series(path, volume):
    """The names are out of order, and the positions fall."""
    path.mkdir()
    for n, plane in enumerate(volume):
        place = {"ImagePositionPatient": [1, round(-n * MILLIMETRES[0], 6), 0], "InstanceNumber": n}
        save_dicom(path / f"IM{5 * n % 12}", plane, PixelSpacing=MILLIMETRES[1:], **place)


def hdf5(path, volume):
    with h5py.File(path, "w") as file:
        file["preview"] = np.zeros((20, 20, 3))
        scan = file.create_dataset("oct/scan", data=volume, chunks=(4, 4, 4), compression="gzip")
        scan.attrs["element_size_um"] = np.multiply(MILLIMETRES, 1000)


def matlab_73(path, volume):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["scan"] = volume.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def nrrd_with(**header):
    header |= {"space": "left-posterior-superior", "space directions": DIRECTIONS}
    return lambda path, volume: nrrd.write(str(path), volume.astype(">u2"), dict(header))


SAVERS = {
    "a.dcm": frames,
    "IM0001": lambda path, volume: frames(path, volume, compressed=True),
    "series": series,
    "b.h5": hdf5,
    "c.mat": lambda path, volume: scipy.io.savemat(path, {"n": 1, "study": {"scan": volume}}),
    "d.mat": matlab_73,
    "e.nrrd": nrrd_with(encoding="gzip"),
    "f.nrrd": nrrd_with(encoding="ascii"),
    "g.nhdr": nrrd_with(encoding="raw"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_format_gives_the_volume_and_its_spacing(name, volume, tmp_path):
    SAVERS[name](tmp_path / name, volume)
    np.testing.assert_array_equal(read(tmp_path / name), volume)
    np.testing.assert_array_equal(read(tmp_path / name, "xzy"), volume.T)
    assert find_volumes(tmp_path) == [tmp_path / name]
    with ExitStack() as files:
        spacing = open_planes(tmp_path / name, files).spacing
    np.testing.assert_allclose(spacing, np.nan if name.endswith(".mat") else [20, 4, 12])


@pytest.mark.parametrize("name", SAVERS)
def test_a_hash_covers_the_voxels(name, volume, tmp_path):
    hashes = set()
    for folder, own in ((tmp_path / "one", volume), (tmp_path / "other", ~volume)):
        folder.mkdir()
        SAVERS[name](folder / name, own)
        hashes.add(Sample("a", folder / name).digest)
    assert len(hashes) == 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAVERS)
def test_a_truncated_file_is_a_failure(name, volume, tmp_path):
    SAVERS[name](tmp_path / name, volume)
    files = filter(lambda path: path.is_file(), tmp_path.rglob("*"))
    largest = max(files, key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: int(0.8 * largest.stat().st_size)])
    with pytest.raises(AcquisitionError, match="unreadable"):
        read(tmp_path / name)


def test_raw_data_must_fit_its_layout(volume, tmp_path):
    path = tmp_path / "a.raw"
    path.write_bytes(b"header" + volume.astype(">u2").tobytes())
    np.testing.assert_array_equal(read(path, shape=SHAPE, dtype=">u2", offset=6), volume)
    with pytest.raises(AcquisitionError, match=r"2,382 bytes, but .* need 1,188"):
        read(path, shape=SHAPE)
    (volume > 9).tofile(path)
    layout = FileLayout(shape=SHAPE, dtype=">u2", offset=6).for_mask(path)
    np.testing.assert_array_equal(read(path, **layout.model_dump()), volume > 9)


def test_one_of_several_volumes_must_be_named(volume, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["oct/scan"], file["flow"] = volume, ~volume
    np.testing.assert_array_equal(read(tmp_path / "a.h5", dataset="/oct/scan"), volume)
    for name in (None, "missing"):
        with pytest.raises(AcquisitionError, match="name one of flow, oct/scan"):
            read(tmp_path / "a.h5", dataset=name)


def test_dicom_levels_are_as_a_viewer_shows_them(volume, tmp_path):
    save_dicom(tmp_path / "a.dcm", volume, "MONOCHROME1", RescaleSlope=2, RescaleIntercept=-5)
    np.testing.assert_array_equal(read(tmp_path / "a.dcm"), 5 - 2.0 * volume)


def test_a_series_with_a_gap_or_a_stranger_is_refused(volume, tmp_path):
    series(tmp_path / "a", volume)
    (tmp_path / "a/IM3").unlink()
    with pytest.raises(AcquisitionError, match="missing"):
        read(tmp_path / "a")
    save_dicom(tmp_path / "a/IM3", volume[0], SeriesInstanceUID="1.2.3")
    with pytest.raises(AcquisitionError, match="one series"):
        read(tmp_path / "a")


def test_a_mask_keeps_an_nrrd_files_geometry(volume, tmp_path):
    nrrd_with(**{"space origin": [1, 2, 3]})(tmp_path / "a.nrrd", volume)
    with ExitStack() as files:
        header = open_planes(tmp_path / "a.nrrd", files).header
    VolumeOutput(volume.T > 999, SHAPE[::-1], "xzy", header).write(tmp_path, "mask")
    mask, fields = nrrd.read(str(tmp_path / "mask.nrrd"))
    np.testing.assert_array_equal(mask, volume > 999)
    np.testing.assert_array_equal(fields["space directions"], DIRECTIONS)
    np.testing.assert_array_equal(fields["space origin"], [1, 2, 3])


def test_a_missing_reader_is_named(volume, tmp_path, monkeypatch):
    hdf5(tmp_path / "a.h5", volume)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(AcquisitionError, match=r"bioml\[volumes\]"):
        read(tmp_path / "a.h5")
