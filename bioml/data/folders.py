"""The images in a folder, and the files that are skipped."""

import os
from pathlib import Path
from typing import NamedTuple

from bioml.data.images import SUFFIXES


class Listing(NamedTuple):
    images: list[Path]
    skipped: list[Path]


def list_folder(folder: Path) -> Listing:
    """The files in and under a folder, without hidden ones and what archivers leave."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    images = sorted(path for path in found if path.suffix.lower() in SUFFIXES)
    return Listing(images, sorted(set(found).difference(images)))


def find_images(folder: Path) -> list[Path]:
    return list_folder(folder).images


def image_files(path: Path) -> list[Path]:
    return find_images(path) if path.is_dir() else [path]
