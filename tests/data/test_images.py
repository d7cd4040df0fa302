import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from bioml.data.folders import find_images
from bioml.data.formats import IMAGE_SUFFIXES, PILLOW_FORMATS
from bioml.data.images import as_colour, as_grey, read_pixels
from bioml.data.samples import Sample
from bioml.runtime.errors import AcquisitionError


def turned_by_exif(grey, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).save(path, exif=exif)


def reversed_palette(grey, path):
    image = Image.frombytes("P", grey.shape[::-1], (255 - grey).tobytes())
    image.putpalette(np.repeat(np.arange(255, -1, -1, dtype=np.uint8), 3).tobytes())
    image.save(path)


def deep(grey, channels):
    colours = [np.round(grey / 255 * 4095)] * 3 + [np.full(grey.shape, 65535)]
    return np.dstack(colours[:channels]).astype("u2")


def tiff(change, **options):
    return lambda grey, path: tifffile.imwrite(path, change(grey), **options)


def pillow(mode, **options):
    return lambda grey, path: Image.fromarray(grey).convert(mode).save(path, **options)


def wide(grey):
    return grey.astype("u2") * 257


def with_preview(grey, path):
    with tifffile.TiffWriter(path) as file:
        file.write(grey[::2, ::2], subfiletype=1)
        file.write(grey)


WHITE_IS_ZERO = {"photometric": "miniswhite"}
PLANAR = {"photometric": "rgb", "planarconfig": "separate"}
SAVERS = {
    "grey.bmp": lambda grey, path: Image.fromarray(grey).save(path),
    "rgb 手掌.PNG": lambda grey, path: Image.fromarray(grey).convert("RGB").save(path),
    "rgba.png": lambda grey, path: Image.fromarray(grey).convert("RGBA").save(path),
    "16.png": lambda grey, path: Image.fromarray(grey.astype("u2") * 257).save(path),
    "12-in-16.tif": lambda grey, path: Image.fromarray((grey / 255 * 4095).astype("u2")).save(path),
    "float.tif": lambda grey, path: Image.fromarray(grey / np.float32(255)).save(path),
    "12-in-16-rgb.png": lambda grey, path: imagecodecs.imwrite(path, deep(grey, 3)),
    "12-in-16-rgba.png": lambda grey, path: imagecodecs.imwrite(path, deep(grey, 4)),
    "12-in-16-turned.tif": lambda grey, path: tifffile.imwrite(
        path, deep(np.rot90(grey), 3), compression="lzw", extratags=[(274, "H", 1, 6)]
    ),
    "palette.png": reversed_palette,
    "exif.png": turned_by_exif,
    "exif.tif": turned_by_exif,
    **{f"a.{suffix}": pillow("L") for suffix in ("gif", "jp2", "tga", "pcx", "sgi", "dib")},
    "a.qoi": pillow("RGB"),
    "colour.jp2": pillow("RGBA"),
    "12-in-16-rgb.jp2": lambda grey, path: imagecodecs.imwrite(path, deep(grey, 3), codec="jpeg2k"),
    "12-in-16.ppm": lambda grey, path: path.write_bytes(
        b"P6 30 20 65535\n" + deep(grey, 3).astype(">u2").tobytes()
    ),
    "misnamed.jpg": pillow("L", format="PNG"),
    "palette.tif": reversed_palette,
    "cmyk.tif": pillow("CMYK"),
    "cmyk-16.tif": tiff(lambda g: wide(np.dstack([0 * g] * 3 + [~g])), photometric="separated"),
    "ycbcr.tif": pillow("YCbCr", compression="tiff_lzw"),
    "grey-alpha.tif": pillow("LA"),
    "white-8.tif": tiff(np.invert, **WHITE_IS_ZERO),
    "white-16.tif": tiff(lambda g: ~wide(g), byteorder=">", **WHITE_IS_ZERO),
    "white-12.tif": tiff(lambda g: 4095 - deep(g, 1)[..., 0], **WHITE_IS_ZERO),
    "white-float.tif": tiff(lambda g: 1 - g / 255, **WHITE_IS_ZERO),
    "planar-8.tif": tiff(lambda g: np.stack([g] * 3), **PLANAR),
    "planar-16.tif": tiff(lambda g: np.moveaxis(deep(g, 4), 2, 0), **PLANAR),
    "float-rgb.tif": tiff(lambda g: np.dstack([g / 255] * 3), photometric="rgb"),
    "signed-8.tif": tiff(lambda g: (g.astype(int) - 128).astype("i1")),
    "signed-16.tif": tiff(lambda g: (wide(g).astype(int) - 2**15).astype("i2")),
    "big.tif": tiff(wide, bigtiff=True, tile=(16, 16), compression="zstd"),
    "preview.tif": with_preview,
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_form_gives_the_same_pixels(name, rng, tmp_path):
    grey = rng.integers(0, 256, (20, 30), np.uint8)
    SAVERS[name](grey, tmp_path / name)
    np.testing.assert_allclose(as_grey(read_pixels(tmp_path / name)), grey / 255, atol=3e-4)
    assert find_images(tmp_path) == [tmp_path / name]


@pytest.mark.parametrize("kept", [0, 10, 300])
def test_a_truncated_file_is_a_failure(kept, rng, tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(rng.integers(0, 256, (40, 40), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(AcquisitionError, match="unreadable"):
        as_grey(read_pixels(path))


@pytest.mark.parametrize("side", [9000, 10_000, 50_000])
@pytest.mark.filterwarnings("error")
def test_a_huge_image_is_refused_before_decoding(side, tmp_path):
    (tmp_path / "a.pgm").write_bytes(f"P5 {side} {side} 255\n".encode())
    with pytest.raises(AcquisitionError, match="megapixels"):
        as_grey(read_pixels(tmp_path / "a.pgm"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "LAB"])
def test_tiffs_that_pillow_reads_well_are_read_alike(mode, orientation, rng, tmp_path):
    path = tmp_path / "a.tif"
    noise = Image.fromarray(rng.integers(0, 256, (9, 14, 4), np.uint8))
    image = noise if mode == "RGBA" else noise.convert("RGB").convert(mode)
    compression = {"1": "group4", "RGB": "jpeg"}.get(mode, "tiff_lzw")
    image.save(path, compression=compression, tiffinfo={274: orientation})
    with Image.open(path) as file:
        upright = ImageOps.exif_transpose(file)
    upright = (upright.convert("RGB") if mode == "LAB" else upright).convert("RGBA")
    expected = Image.alpha_composite(Image.new("RGBA", upright.size, "black"), upright)
    for wanted in ("L", "RGB"):
        np.testing.assert_array_equal(read_pixels(path, wanted), expected.convert(wanted))


def test_every_format_that_pillow_decodes_by_itself_is_listed():
    left_out = {"BUFR", "EPS", "GRIB", "HDF5", "IM", "IPTC", "MPEG", "PALM", "PDF", "WMF", "HEIF"}
    known = {s for s, name in Image.registered_extensions().items() if name not in left_out}
    assert known <= IMAGE_SUFFIXES
    assert set(PILLOW_FORMATS) <= set(Image.OPEN) - left_out


@pytest.mark.parametrize("name", ["a.jfif", "a.avif", "turned.heic", "gain-map.jpg"])
def test_photos_from_phones_are_upright(name, tmp_path):
    grey = np.full((32, 48), 40, np.uint8)
    grey[:16, :16] = 220
    path = tmp_path / name
    if name == "turned.heic":  # the same picture, stored on its side
        path = Path(__file__).with_name(name)
    elif name == "gain-map.jpg":
        Image.fromarray(grey).save(
            path, "MPO", save_all=True, append_images=[Image.new("L", (8, 8))]
        )
    else:
        turned_by_exif(grey, path)
    np.testing.assert_allclose(read_pixels(path), grey, atol=6)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif", "tif"])
def test_several_frames_are_not_taken_for_one(suffix, rng, tmp_path):
    first, *others = map(Image.fromarray, rng.integers(0, 256, (3, 16, 16), np.uint8))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=others)
    with pytest.raises(AcquisitionError, match="3 frames"):
        read_pixels(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("name", "content", "cure"),
    [
        ("a.zip", b"PK\3\4", "unpack"),
        ("IM0001", bytes(128) + b"DICM", "pydicom"),
        ("a.png", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "drawing: export"),
        ("a.nii.gz", b"\x1f\x8b", "OCT model"),
        ("a.csv", b"path,subject", "--data"),
    ],
)
def test_what_is_no_image_gets_advice(name, content, cure, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(AcquisitionError, match=cure):
        read_pixels(tmp_path / name)


def test_wsq_without_its_package_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wsq", None)
    (tmp_path / "a.wsq").write_bytes(b"\xff\xa0\xff\xa8")
    with pytest.raises(AcquisitionError, match="pip install wsq"):
        read_pixels(tmp_path / "a.wsq")


def test_importing_loads_no_decoder_and_changes_no_global_state():
    script = """
import logging, sys, warnings
import bioml.data.volumes, bioml.data.manifests
assert not {"wsq", "pi_heif", "openpyxl", "nibabel", "tifffile"} & set(sys.modules)
assert not any("Bomb" in category.__name__ for _, _, category, _, _ in warnings.filters)
import bioml.data.tiffs
assert logging.getLogger("tifffile").level == logging.NOTSET
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("white", [1, 255, 4095, 65535])
@pytest.mark.parametrize("gain", [1, 1.001, 1.05])
def test_floats_a_little_too_bright_keep_their_range(white, gain):
    image = np.linspace(0, 1, 10_000).reshape(100, 100)
    np.testing.assert_allclose(as_grey(image * white * gain), image, atol=0.011)


@pytest.mark.parametrize("white", [1, 255])
def test_ringing_from_resampling_is_clipped(white):
    image = np.full((60, 60), 0.5, np.float32)
    image[5:9, 5:9] = 1
    image[9:13, 5:9] = 0
    resampled = np.asarray(Image.fromarray(image).resize((200, 200), Image.Resampling.LANCZOS))
    assert resampled.max() > 1.1
    assert resampled.min() < -0.1
    np.testing.assert_allclose(as_grey(resampled * white), resampled.clip(0, 1), atol=1e-6)


def test_whole_numbers_read_alike_in_any_type(rng):
    dim = rng.integers(0, 1100, (20, 20))
    np.testing.assert_allclose(as_grey(dim.astype(float)), dim / 4095, atol=1e-6)


def test_a_standardised_image_is_refused(rng):
    with pytest.raises(AcquisitionError, match=r"scale them to \[0, 1\]"):
        as_grey(rng.normal(size=(20, 20)))


@pytest.mark.parametrize("channels", [2, 4])
def test_an_array_with_alpha_reads_as_its_file(channels, rng, tmp_path):
    pixels = rng.integers(0, 256, (9, 14, channels), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    np.testing.assert_array_equal(as_grey(pixels), as_grey(read_pixels(tmp_path / "a.png")))
    np.testing.assert_array_equal(as_colour(pixels), read_pixels(tmp_path / "a.png", "RGB"))


@pytest.mark.parametrize(
    "form",
    [
        lambda mask: mask,
        lambda mask: np.uint8(mask[..., None] * [1]),
        lambda mask: np.uint8(mask[..., None] * [255, 0, 0]),
        lambda mask: np.uint8(mask[..., None] * [0, 0, 0, 255]),
        lambda mask: np.uint8(mask[..., None] * [0, 0, 0, 255] + [255, 255, 255, 0]),
    ],
)
def test_a_mask_in_any_form_as_an_array_or_a_file(form, tmp_path):
    mask = np.pad(np.ones((4, 6), bool), 3)
    Image.fromarray(form(mask).squeeze()).save(tmp_path / "a.png")
    for source in (form(mask), tmp_path / "a.png"):
        np.testing.assert_array_equal(Sample("a", mask, mask=source).read_mask(mask.shape), mask)


def test_skipped_files_are_counted_and_named_once(tmp_path, caplog):
    for name in ["a.png", "Thumbs.db", "._a.png", "notes.txt", *(f"{n}.dcm" for n in range(9))]:
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == find_images(tmp_path) == [tmp_path / "a.png"]
    counted, advised = caplog.messages
    assert all(part in counted for part in ("11 files", "0.dcm", "notes.txt", "loop", "9 .dcm"))
    assert "pydicom" in advised
