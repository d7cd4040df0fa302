import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from bioml.data.images import as_grey, read_pixels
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
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_form_gives_the_same_pixels(name, rng, tmp_path):
    grey = rng.integers(0, 256, (20, 30), np.uint8)
    SAVERS[name](grey, tmp_path / name)
    np.testing.assert_allclose(as_grey(read_pixels(tmp_path / name)), grey / 255, atol=3e-4)


@pytest.mark.parametrize("kept", [0, 10, 300])
def test_a_truncated_file_is_a_failure(kept, rng, tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(rng.integers(0, 256, (40, 40), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(AcquisitionError, match="unreadable"):
        as_grey(read_pixels(path))


@pytest.mark.parametrize("side", [9000, 10_000, 50_000])
@pytest.mark.filterwarnings("ignore:Image size")
def test_a_huge_image_is_refused_before_decoding(side, tmp_path):
    (tmp_path / "a.pgm").write_bytes(f"P5 {side} {side} 255\n".encode())
    with pytest.raises(AcquisitionError, match="megapixels"):
        as_grey(read_pixels(tmp_path / "a.pgm"))
