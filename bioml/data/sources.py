"""What `--data` may name, read into samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bioml.data import bob, tfds
from bioml.data.folders import find_images
from bioml.data.layouts import Layout, read_subfolders
from bioml.data.manifests import read_manifest
from bioml.data.samples import Sample
from bioml.runtime.errors import InputError
from bioml.runtime.progress import log


class Source(NamedTuple):
    """How a job reads data: the column that it `needs`, and the databases that it knows."""

    layouts: Sequence[Layout] = ()
    needs: str = "subject"
    volumes: bool = False

    def read(
        self, data: str | Path, root: str | None = None, view: str | None = None
    ) -> tuple[str, list[Sample]]:
        """What the data was taken for, and its samples. `root` holds a Bob protocol's images."""
        if str(data).startswith(tfds.PREFIX):
            return "a TFDS set", tfds.read_tfds(str(data), self.needs)
        path = Path(data).absolute()
        if not path.exists():
            raise InputError(f"{data} does not exist: give a manifest or a folder of images")
        if not path.is_dir():
            return "a manifest", read_manifest(path, volumes=self.volumes, needs=self.needs)
        if bob.holds_protocol(path):
            return "a Bob protocol", bob.read_protocol(path, Path(root) if root else None)
        names = [image.relative_to(path).as_posix() for image in find_images(path)]
        for layout in self.layouts:
            if names and (samples := layout.read(path, names)):
                log.info(f"Reading {data} as {layout.name}")
                return layout.name, samples
        if self.volumes:
            raise InputError(f"{data} is a folder: give a manifest with path and mask columns")
        unit = "class" if self.needs == "label" else "subject"
        return f"one subfolder a {unit}", read_subfolders(path, names, self.needs)
