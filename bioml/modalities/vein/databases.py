"""Public finger vein databases, by the names of their files."""

import re

from bioml.data.layouts import by_names

_UTFVP_TRIALS = 2  # of one finger, in a session


def _finger(person: str, *names: str) -> dict[str, str]:
    return {"subject": "-".join((person, *names)).lower(), "person": person}


def _fv_usm(match: re.Match[str]) -> dict[str, str]:
    return {
        "subject": f"{match['person']}_{match['finger']}",
        "person": match["person"],
        "session": match["session"] or "",
        "view": "roi" if match["roi"] else "raw",
    }


def _mmcbnu(match: re.Match[str]) -> dict[str, str]:
    view = "roi" if match["roi"] else "raw"
    return _finger(match["person"], match["side"], match["finger"]) | {"view": view}


def _utfvp(match: re.Match[str]) -> dict[str, str]:
    session = (int(match["trial"]) - 1) // _UTFVP_TRIALS + 1
    return _finger(match["person"], match["finger"]) | {"session": str(session)}


def _vera(match: re.Match[str]) -> dict[str, str] | None:
    """`pa` holds presentation attacks, and `bf` the bona fide fingers."""
    if (match["source"] or "").lower() == "pa":
        return None
    view = "roi" if (match["size"] or "").lower() == "cropped" else "raw"
    return _finger(match["person"], match["side"]) | {"view": view}


def _polyu(match: re.Match[str]) -> dict[str, str] | None:
    """The veins, the skin's texture and what was made of them all have the same names."""
    processed = match["processed"] or ""
    if "mask" in processed.lower():
        return None
    kind = "texture" if match["texture"] else "vein"
    view = f"{kind}-{processed}" if processed else kind
    labels = _finger(match["person"], match["finger"])
    return labels | {"session": match["session"], "view": view}


LAYOUTS = (
    by_names(
        "SDUMLA-HMT",
        r"(\d+)/(left|right)/(index|middle|ring)_\d+",
        lambda m: _finger(m[1], m[2], m[3]),
    ),
    by_names(
        "FV-USM",
        r"(?:(?P<session>[12])\w\w_session/(?:raw_data/|extractedvein/)?)?"
        r"(?P<roi>vein)?(?P<person>\d{3})_(?P<finger>[1-4])/0[1-6]",
        _fv_usm,
        preferred=("raw",),
    ),
    by_names(
        "MMCBNU_6000",
        r"(?P<roi>ROIs?/)?(?P<person>\d{3})/(?P<side>[LR])_(?P<finger>Fore|Middle|Ring)/\d\d",
        _mmcbnu,
        preferred=("raw",),
    ),
    by_names(
        "UTFVP",
        r"(?:\d{4}/)?(?P<person>\d{4})_(?P<finger>[1-6])_(?P<trial>[1-4])_\d{6}-\d{6}",
        _utfvp,
    ),
    by_names(
        "VERA Fingervein",
        r"(?:(?P<size>full|cropped)/)?(?:(?P<source>bf|pa)/)?"
        r"\d{3}-[MF]/(?P<person>\d{3})_(?P<side>[LR])_[12]",
        _vera,
        preferred=("raw",),
    ),
    by_names(
        "PolyU Finger Image",
        r"(?:(?P<texture>[^/]*texture[^/]*)/)?(?:original/|processed/(?P<processed>[^/]+)/)?"
        r"(?:\d+/f[12]/[12]/)?(?P<person>\d+)_\d_(?P<finger>f[12])_(?P<session>[12])",
        _polyu,
        preferred=("vein",),
    ),
)
