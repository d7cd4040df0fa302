"""The registered modalities, and their configs."""

from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from bioml.config import RunConfig, Tree, find_config, read_config, validate, with_values
from bioml.errors import InputError
from bioml.job import Modality

BUILTIN = "builtin:"
# By name, so that a command imports only the modality that it uses.
MODALITIES = {
    "palm": "bioml.palm.recipes:PALM",
    "vein": "bioml.vein.recipes:VEIN",
    "fingerprint": "bioml.fingerprint.job:FINGERPRINT",
    "ear": "bioml.ear.job:EAR",
    "oct": "bioml.oct.job:OCT",
}


def modality(name: str) -> Modality:
    return resolve_name(MODALITIES[name])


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
        if (path := attrgetter(key)(config)) and not path.startswith(BUILTIN)
    }
    return validate(schema, with_values(tree, absolute), source)
