"""Run folders. A model is JSON and safetensors, so loading one runs no code."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from bioml import __version__
from bioml.config import read_config, to_yaml
from bioml.errors import InputError
from bioml.files import staged, write_json
from bioml.matching import MatchConfig
from bioml.modalities import make_config, modality
from bioml.pipeline import Fitted, State

FORMAT_VERSION = 1
EVALUATION_KEYS = frozenset(MatchConfig.model_fields) - {"modality"}


class _Versioned(BaseModel):
    format_version: int


class _Description(_Versioned):
    config: dict[str, Any]
    trained_on: tuple[str, ...]
    remarks: tuple[str, ...]


class _Provenance(BaseModel):
    data_sha256: str


def recipe_keys(config: MatchConfig) -> dict[str, Any]:
    """The part of a config that belongs to the model."""
    return config.model_dump(mode="json", exclude=set(EVALUATION_KEYS))


def save_run(workdir: Path, config: MatchConfig, fitted: Fitted, data_sha256: str) -> None:
    """Write a run. The model arrives last, so a folder that has one is complete."""
    arrays = {
        f"{stage}/{name}": np.ascontiguousarray(array)
        for stage, state in fitted.states.items()
        for name, array in state.items()
    }
    description = _Description(
        format_version=FORMAT_VERSION,
        config=recipe_keys(config),
        trained_on=fitted.trained_on,
        remarks=fitted.remarks,
    )
    with staged(workdir) as scratch:
        (scratch / "config.yaml").write_text(to_yaml(config), encoding="utf-8")
        write_json(scratch / "provenance.json", provenance(data_sha256))
        (scratch / "model").mkdir()
        write_json(scratch / "model/model.json", description.model_dump())
        (scratch / "model/state.safetensors").write_bytes(save(arrays))


def load_run(workdir: Path) -> tuple[MatchConfig, Fitted]:
    """Open a run, or a model folder on its own."""
    folder = workdir if (workdir / "model.json").is_file() else workdir / "model"
    if not (folder / "model.json").is_file():
        raise InputError(f"{workdir} holds no model: train one there first")
    damaged = f"{folder} is damaged: restore it, or train again in another folder"
    try:
        text = (folder / "model.json").read_bytes()
        if (found := _Versioned.model_validate_json(text).format_version) != FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {found}, not {FORMAT_VERSION}: upgrade bioml"
            )
        description = _Description.model_validate_json(text)
        arrays = load_file(folder / "state.safetensors")
    except (ValidationError, SafetensorError, FileNotFoundError):
        raise InputError(damaged) from None
    states: dict[str, State] = {}
    for key, array in arrays.items():
        stage, _, name = key.partition("/")
        states.setdefault(stage, {})[name] = array
    config = make_config(description.config, str(folder))
    recipe = modality(config.modality).recipe(config)
    if states.keys() != {stage.name for stage in recipe.stages if stage.fit}:
        raise InputError(damaged)
    if (stored := workdir / "config.yaml").is_file():
        trained, config = config, make_config(read_config(stored), str(stored))
        if recipe_keys(config) != recipe_keys(trained):
            raise InputError(
                f"{stored} no longer describes its model: undo the edit, or train anew"
            )
    return config, Fitted(states, description.trained_on, description.remarks)


def is_trained(workdir: Path, config: MatchConfig, data_sha256: str) -> bool:
    """Whether the folder holds this very run. It is an error if it holds another."""
    cure = "use another --workdir, or delete this one"
    stored = workdir / "config.yaml"
    if not (workdir / "model").exists():
        if stored.exists() and stored.read_bytes() != to_yaml(config).encode():
            raise InputError(f"training would overwrite {stored}: use another --workdir")
        return False
    if load_run(workdir)[0] != config:
        raise InputError(f"{workdir} holds a run with another config: {cure}")
    try:
        record = _Provenance.model_validate_json((workdir / "provenance.json").read_bytes())
    except ValidationError:
        raise InputError(f"{workdir / 'provenance.json'} is damaged: {cure}") from None
    if record.data_sha256 != data_sha256:
        raise InputError(f"the data has changed since {workdir} was trained: {cure}")
    return True


def provenance(data_sha256: str) -> dict[str, Any]:
    libraries = {name: version(name) for name in ("jax", "jaxlib", "numpy", "scipy", "pillow")}
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"bioml": __version__, "python": platform.python_version(), **libraries},
        "device": jax.devices()[0].device_kind,
        "data_sha256": data_sha256,
    }
