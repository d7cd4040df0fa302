"""Image files as grey float32 arrays of shape (rows, columns), in [0, 1]."""

import warnings
from pathlib import Path
from typing import BinaryIO, SupportsInt

import numpy as np
import wsq  # noqa: F401  It teaches Pillow the format.
from jaxtyping import Float, Shaped, UInt8
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from bioml.runtime.errors import AcquisitionError, UnreadableError

SUFFIXES = frozenset(
    {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".wsq"}
)
FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP", "WSQ")
MOST_PIXELS = 80_000_000

# What Pillow would warn of is past our own limit, and refused.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_pixels(path: Path | BinaryIO, mode: str = "L") -> Shaped[np.ndarray, "h w *colours"]:
    """Decode a file the right way up, unscaled. Transparent parts become black.

    `mode` is "L" for grey or "RGB"; an image of more than eight bits stays grey.
    """
    too_large = f"more than {MOST_PIXELS // 10**6} megapixels: scale it down"
    try:
        # Given a path, Pillow maps a plain TIFF into memory and then garbles its rotation.
        with (
            path.open("rb") if isinstance(path, Path) else path as stream,
            Image.open(stream, formats=FORMATS) as file,
        ):
            if file.width * file.height > MOST_PIXELS:
                raise UnreadableError(too_large)
            deep = len(file.getbands()) > 1 and ";16" in str(file.tile) and file.format != "BMP"
            return upright_pixels(_from_deep_colour(file, stream) if deep else file, mode)
    except AcquisitionError:
        raise
    except Image.DecompressionBombError:
        raise UnreadableError(too_large) from None
    except UnidentifiedImageError:
        raise UnreadableError(f"unreadable file: not one of {', '.join(FORMATS)}") from None
    except Exception as error:  # The WSQ decoder raises nothing more specific.
        raise UnreadableError(f"unreadable file: {error}") from None


def write_png(path: Path, picture: UInt8[np.ndarray, "h w *colours"]) -> None:
    """In half the time of Pillow's quickest."""
    import imagecodecs

    options = {"filter": imagecodecs.PNG.FILTER.UP, "strategy": imagecodecs.PNG.STRATEGY.RLE}
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(picture), level=1, **options))


def _from_deep_colour(file: Image.Image, stream: BinaryIO) -> Image.Image:
    """Pillow keeps only the high byte of each colour, which is four bits of twelve."""
    import imagecodecs

    orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
    stream.seek(0)
    pixels = (imagecodecs.png_decode if file.format == "PNG" else imagecodecs.tiff_decode)(
        stream.read()
    )
    has_alpha = pixels.shape[2] in (2, 4)
    image = Image.fromarray(as_colour(pixels[..., :-1] if has_alpha else pixels))
    if has_alpha:
        image.putalpha(Image.fromarray(to_picture(as_grey(pixels[..., -1]))))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return image


def upright_pixels(image: Image.Image, mode: str) -> Shaped[np.ndarray, "h w *colours"]:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.asarray(image.convert(mode))


def as_grey(pixels: np.ndarray) -> Float[np.ndarray, "h w"]:
    """Scale by the least bit depth that holds the values, so that 12 bits in 16 are not dim."""
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        return as_grey(pixels[..., 0])
    if pixels.ndim == 3 and pixels.shape[2] in (3, 4):
        if pixels.dtype == np.uint8:  # rounded as a file's would be
            return as_grey(np.asarray(Image.fromarray(pixels).convert("L")))
        return as_grey(pixels[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32))
    if pixels.ndim != 2 or not pixels.size:
        raise AcquisitionError(f"an array of shape {pixels.shape} is not a grey or colour image")
    brightest = float(pixels.max())
    if not (np.isfinite(brightest) and pixels.min() >= 0):
        raise AcquisitionError("some pixels are negative or not finite")
    whites = (2**bits - 1 for bits in (1, 8, 10, 12, 14, 16))
    white = next((white for white in whites if brightest <= white * (1 + 1e-6)), brightest)
    return pixels.astype(np.float32) / np.float32(white)


def as_colour(pixels: np.ndarray) -> UInt8[np.ndarray, "h w 3"]:
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4):
        return np.repeat(to_picture(as_grey(pixels))[..., None], 3, axis=2)
    if pixels.dtype == np.uint8:
        return pixels[..., :3]
    side_by_side = as_grey(pixels[..., :3].reshape(len(pixels), -1))
    return to_picture(side_by_side).reshape(*pixels.shape[:2], 3)


def resize(
    image: Float[np.ndarray, "h w"], height: SupportsInt, width: SupportsInt
) -> Float[np.ndarray, "y x"]:
    """Bilinear resampling, with anti-aliasing where it shrinks."""
    picture = Image.fromarray(image.astype(np.float32, copy=False))
    return np.asarray(picture.resize((int(width), int(height)), Image.Resampling.BILINEAR))


def to_picture(image: Float[np.ndarray, "..."]) -> UInt8[np.ndarray, "..."]:
    """From [0, 1] to eight bits."""
    return np.asarray(np.round(255 * np.clip(image, 0, 1)), np.uint8)
