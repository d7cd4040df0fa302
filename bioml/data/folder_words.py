"""What the name of a folder or a file says about its images."""

import re
from functools import lru_cache
from typing import Literal

Role = Literal["session", "split", "part", "view", ""]

# In the order in which a default is chosen.
VIEWS = {
    "raw": r"raw(.?data|.?images)?|originals?|captured.?images|images",
    "roi": r"rois?(.?images?)?|segmented|cropped|crops|extractedvein",
    "red": "red",
    "green": "green",
    "blue": "blue",
    "white": "white|wht",
    "visible": "visible|vis|rgb",
    "nir": "nir|ir|(near.?)?infrared",
}
_OTHER_VIEWS = r"\d{3}.?nm|band.?\d+|masks?"
_SPLITS = {
    "train": "train(ing)?(.?set)?",
    "val": "val(id|idate|idation)?(.?set)?",
    "test": "test(ing)?(.?set)?",
    "enroll": "enroll?(ment)?|gallery",
    "probe": "probes?|query",
}
_OCCASION = "session|sess|visit|day|week|month|round"
_SESSION = re.compile(
    rf"({_OCCASION}).?\d+|(\d+(st|nd|rd|th)?|first|second|third).?({_OCCASION})"
    r"|\d{4}[-._]\d\d?[-._]\d\d?|\d\d?[-._]\d\d?[-._]\d{4}"
)
_SIDES = {"left": "left", "l": "left", "lh": "left", "right": "right", "r": "right", "rh": "right"}
_FINGERS = ("thumb", "index", "fore", "middle", "ring", "little", "pinky")
_NUMBERED_PART = re.compile(r"(?<![a-z\d])(f|finger|hand|palm|ear|l|r)[-_ ]?(\d\d?)(?!\d)")
_PART_NOUNS = ("hand", "palm", "finger", "ear", "f")


@lru_cache(4096)
def role(folder: str) -> Role:
    """A part is a hand, a finger or an ear. Any other folder, such as a subject's, has no role."""
    name = folder.strip().lower()
    if _SESSION.fullmatch(name):
        return "session"
    if split_of(name):
        return "split"
    if view_of(name):
        return "view"
    words = [word for word in _words(folder) if word not in _PART_NOUNS]
    worded = bool(words) and all(word in _SIDES or word in _FINGERS for word in words)
    if _NUMBERED_PART.fullmatch(name) or (worded and not re.search(r"\d\d", name)):
        return "part"
    return ""


def split_of(folder: str) -> str:
    name = folder.strip().lower()
    return next((split for split, words in _SPLITS.items() if re.fullmatch(words, name)), "")


def view_of(folder: str) -> str:
    name = folder.strip().lower()
    if re.fullmatch(_OTHER_VIEWS, name):
        return name.replace(" ", "")
    return next((view for view, words in VIEWS.items() if re.fullmatch(words, name)), "")


def part_in_folder(folder: str) -> str:
    """One spelling for `Left Hand` and `L`, or for `L_Index` and `left-index`."""
    number = re.findall(r"\d+", folder)
    words = [_SIDES.get(word, word) for word in _words(folder)]
    if not number:
        words = [word for word in words if word not in _PART_NOUNS]
    return "-".join(words) + "".join(number)


def part_in_file(stem: str) -> str:
    """The hand or finger that a file's name shows, as `left_2`, `ring-1` and `f2_03` do."""
    words = [_SIDES.get(word, word) for word in _words(stem) if word in _SIDES or word in _FINGERS]
    numbered = _NUMBERED_PART.search(stem.lower())
    # A name's last number counts the images: `f2.png` may be a second frame.
    if numbered and re.search(r"\d", stem[numbered.end() :]):
        words.append(numbered[2] if numbered[1] in _SIDES else numbered[1] + numbered[2])
    return "-".join(words)


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())
