"""The registered modalities, and their configs."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from bioml.data.layouts import Layout
from bioml.data.samples import Sample
from bioml.jobs.job import Modality
from bioml.runtime.config import RunConfig, Tree, find_config, read_config, validate, with_values
from bioml.runtime.errors import InputError

BUILTIN = "builtin:"
# By name, so that a command imports only the modality that it uses.
MODALITIES = {
    "palm": "bioml.modalities.palm.recipes:PALM",
    "vein": "bioml.modalities.vein.recipes:VEIN",
    "fingerprint": "bioml.modalities.fingerprint.job:FINGERPRINT",
    "ear": "bioml.modalities.ear.job:EAR",
    "oct": "bioml.modalities.oct.job:OCT",
}


def modality(name: str) -> Modality:
    return resolve_name(MODALITIES[name])


def layouts_of(name: str) -> Sequence[Layout]:
    """Without importing the rest of the modality."""
    module = f"bioml.modalities.{name}.databases"
    return resolve_name(f"{module}:LAYOUTS") if find_spec(module) else ()


def load_samples(config: RunConfig) -> list[Sample]:
    """The config's data, or its synthetic samples."""
    return modality(config.modality).load_samples(config)


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> RunConfig:
    """Read a config file or a shipped config such as `palm/best`. Overrides have dotted keys."""
    return make_config(with_values(read_config(find_config(name)), overrides or {}), str(name))


def make_config(tree: Tree, source: str) -> RunConfig:
    if str(tree.get("modality")) not in MODALITIES:
        cure = (
            "run it with 'bioml sweep'"
            if "grid" in tree
            else f"set it to {' or '.join(MODALITIES)}"
        )
        raise InputError(f"{source}: modality is {tree.get('modality', 'missing')}: {cure}")
    schema = modality(tree["modality"]).config
    config = validate(schema, tree, source)
    # A stored config must name the same files from any directory.
    absolute = {
        key: str(Path(path).expanduser().absolute())
        for key in schema.PATH_KEYS
        if (path := attrgetter(key)(config)) and not path.startswith((BUILTIN, "tfds:"))
    }
    return validate(schema, with_values(tree, absolute), source)
