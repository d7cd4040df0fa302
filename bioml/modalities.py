"""The registered modalities, and their configs."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from bioml.config import Tree, find_config, read_config, validate, with_values
from bioml.errors import InputError
from bioml.matching import Experiment, MatchConfig, Modality

# By name, so that a command imports only the modality that it uses.
_MODALITIES = {"palm": "bioml.palm.recipes:PALM"}


def modality(name: str) -> Modality:
    found: Modality = resolve_name(_MODALITIES[name])
    return found


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> MatchConfig:
    """Read a config file or a shipped config such as `palm/best`. Overrides have dotted keys."""
    return make_config(with_values(read_config(find_config(name)), overrides or {}), str(name))


def make_config(tree: Tree, source: str) -> MatchConfig:
    if str(tree.get("modality")) not in _MODALITIES:
        cure = (
            "run it with 'bioml sweep'"
            if "grid" in tree
            else f"set it to {' or '.join(_MODALITIES)}"
        )
        raise InputError(f"{source}: modality is {tree.get('modality', 'missing')}: {cure}")
    schema = modality(tree["modality"]).config
    config = validate(schema, tree, source)
    # A stored config must name the same files from any directory.
    paths = {"data": config.data, "threshold.scores": config.threshold.scores}
    absolute = {
        key: str(Path(p).expanduser().absolute()) for key, p in paths.items() if p is not None
    }
    return validate(schema, with_values(tree, absolute), source)


def make_experiment(config: MatchConfig) -> Experiment:
    kind = modality(config.modality)
    return Experiment(config, kind.recipe(config), kind.samples(config))
