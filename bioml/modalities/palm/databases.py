"""Public palm databases, by the names of their files."""

import re

from bioml.data.layouts import by_names

_TONGJI_IMAGES = 10  # of one palm, in a session
_CASIA_IMAGES = 3  # of one hand in one band, in a session
_POLYU_BANDS = {"r": "red", "g": "green", "b": "blue", "i": "nir", "n": "nir"}


def _hand(person: str, side: str) -> dict[str, str]:
    return {"subject": f"{person}-{side.lower()}", "person": person}


def _tongji(match: re.Match[str]) -> dict[str, str]:
    palm = (int(match["image"]) - 1) // _TONGJI_IMAGES
    view = "roi" if match["roi"] else ""
    return {"subject": f"{palm:03}", "session": match["session"], "view": view}


def _polyu_multispectral(match: re.Match[str]) -> dict[str, str]:
    """Only the ROIs' names end in `_s`."""
    band = _POLYU_BANDS[match["band"][0].lower()] if match["band"] else ""
    kind = "roi" if match["roi"] else ""
    view = "-".join(filter(None, (band, kind)))
    return {"subject": match["palm"], "session": match["session"], "view": view}


def _casia_multispectral(match: re.Match[str]) -> dict[str, str]:
    session = (int(match["image"]) - 1) // _CASIA_IMAGES + 1
    return _hand(match["person"], match["side"]) | {"session": str(session), "view": match["band"]}


LAYOUTS = (
    by_names("PolyU Palmprint", r"PolyU_(\d+)_\d+", lambda m: {"subject": m[1]}),
    by_names(
        "PolyU Palmprint II",
        r"PolyU_(\d+)_([FS])_\d+",
        lambda m: {"subject": m[1], "session": "1" if m[2] in "Ff" else "2"},
    ),
    by_names(
        "Tongji Contactless Palmprint",
        r"(?P<roi>roi(?:_?images?)?/)?session(?P<session>[12])/(?P<image>\d{5})",
        _tongji,
        preferred=("raw",),
        common_names=True,
    ),
    by_names(
        "PolyU Multispectral Palmprint",
        r"(?:(?:[^/]*[-_ ])?(?P<band>red|green|blue|nir|infrared|(?<=spectral_)[rgbi])/)?"
        # Three digits are anyone's way to number folders, unless the band or `_s` says more.
        r"(?P<palm>\d{4}|(?(band)\d{3}|\d{3}(?=/\w+_s)))/(?P<session>[12])_0[1-6](?P<roi>_s)?",
        _polyu_multispectral,
        preferred=("red", "green", "blue", "nir", "raw"),
    ),
    by_names(
        "IIT Delhi Touchless Palmprint",
        r"(?P<roi>segmented/)?(?P<side>left|right)(?:[ _]*hand)?/(?P<person>\d{3})_\d+",
        lambda m: _hand(m["person"], m["side"]) | {"view": "roi" if m["roi"] else "raw"},
        preferred=("raw",),
    ),
    by_names(
        "CASIA Palmprint",
        r"(?:\d{4}/)?(?P<person>\d{4})_[mf]_(?P<side>[lr])_\d\d",
        lambda m: _hand(m["person"], m["side"]),
    ),
    by_names(
        "CASIA Multi-Spectral Palmprint",
        r"(?P<person>\d{3})_(?P<side>[lr])_(?P<band>460|630|700|850|940|WHT)_(?P<image>0[1-6])",
        _casia_multispectral,
        preferred=("460", "wht", "630", "700", "850", "940"),
    ),
)
