"""Run folders. A model is JSON and safetensors, so loading one runs no code."""

import hashlib
import json
import platform
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jax
import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from bioml import __version__
from bioml.jobs.calibration import Calibration
from bioml.jobs.job import Fitted, State
from bioml.modalities import BUILTIN, make_config, modality
from bioml.runtime.config import Plugin, RunConfig, first_difference, read_config, to_yaml
from bioml.runtime.errors import InputError
from bioml.runtime.files import staged, write_json

FORMAT_VERSION = 1
_UNFINISHED = ".unfinished"


class _Versioned(BaseModel):
    format_version: int


class _Description(_Versioned):
    config: dict[str, Any]
    trained_on: tuple[str, ...]
    remarks: tuple[str, ...]
    calibration: Calibration | None = None


class _Provenance(BaseModel):
    data_sha256: str


def locate(workdir: str | Path) -> Path:
    """A run's folder, or the model that `builtin:NAME` names."""
    if not str(workdir).startswith(BUILTIN):
        return Path(workdir)
    shipped = {
        BUILTIN + path.parent.name: path
        for path in Path(__file__).parents[1].glob("modalities/*/builtin")
    }
    if str(workdir) not in shipped:
        raise InputError(f"there is no {workdir}: use {' or '.join(shipped)}")
    return shipped[str(workdir)]


def model_keys(config: RunConfig) -> dict[str, Any]:
    """The part of a config that a model holds."""
    return config.model_dump(
        mode="json", exclude=set(config.EVALUATION_KEYS | config.TRAINING_KEYS)
    )


def model_digest(config: RunConfig, fitted: Fitted) -> str:
    """The same for models whose scores can be compared. Galleries store it, so it must not change.

    Keys at their defaults are left out, so that a new key does not change it.
    """
    free = config.EVALUATION_KEYS | config.TRAINING_KEYS | config.ADJUSTABLE_KEYS
    keys = config.model_dump(mode="json", exclude=set(free), exclude_defaults=True)
    digest = hashlib.sha256(json.dumps([config.modality, keys], sort_keys=True).encode())
    for name, array in sorted(_arrays(fitted).items()):
        digest.update(name.encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def needs_training(workdir: Path, config: RunConfig, data_sha256: str) -> bool:
    """False if the folder holds this very run, finished. It is an error if it holds another."""
    cure = "use another --workdir, or delete this one"
    stored = workdir / "config.yaml"
    finished = (workdir / "model").exists()
    if not (workdir / "provenance.json").exists():
        if taken := [
            name for name in ("config.yaml", "model", "checkpoints") if (workdir / name).exists()
        ]:
            raise InputError(
                f"training would overwrite {workdir / taken[0]}: use another --workdir"
            )
        return True
    resumable = any(path.name.isdigit() for path in workdir.glob("checkpoints/*"))
    if not finished and not resumable:
        return True  # It stopped before it had anything to lose.
    before, now = make_config(read_config(stored), str(stored)).model_dump(), config.model_dump()
    steps_before, steps = (tree.get("training", {}).pop("steps", 0) for tree in (before, now))
    if changed := first_difference(before, now):
        raise InputError(f"{workdir} holds a run with another config ({changed} differs): {cure}")
    if steps < steps_before:
        raise InputError(f"{workdir} was given {steps_before} steps: training.steps can only rise")
    if stored_data_digest(workdir) != data_sha256:
        raise InputError(f"the data has changed since {workdir} was trained: {cure}")
    if steps > steps_before and not resumable:
        raise InputError(
            f"{workdir} has no checkpoints to go on from: use another --workdir, and init_from"
        )
    return not finished or steps > steps_before or (workdir / _UNFINISHED).exists()


def begin_run(workdir: Path, config: RunConfig, data_sha256: str) -> None:
    """Record what is being trained, so that only the same can go on from its checkpoints."""
    (workdir / _UNFINISHED).touch()
    with staged(workdir) as scratch:
        write_json(scratch / "provenance.json", provenance(data_sha256))
    with staged(workdir) as scratch:
        (scratch / "config.yaml").write_text(to_yaml(config), encoding="utf-8")


def finish_run(workdir: Path, config: RunConfig, fitted: Fitted) -> None:
    """Store the model. An earlier one, of fewer steps, stays until this one is whole."""
    if (workdir / "model").exists():
        write_model(workdir / "model", config, fitted)
    else:
        with staged(workdir) as scratch:
            write_model(scratch / "model", config, fitted)
    (workdir / _UNFINISHED).unlink(missing_ok=True)


def write_model(folder: Path, config: RunConfig, fitted: Fitted) -> None:
    description = _Description(
        format_version=FORMAT_VERSION,
        config=model_keys(config),
        trained_on=fitted.trained_on,
        remarks=fitted.remarks,
        calibration=fitted.calibration,
    )
    with staged(folder) as scratch:
        write_json(scratch / "model.json", description.model_dump())
        (scratch / "state.safetensors").write_bytes(save(_arrays(fitted)))


def _arrays(fitted: Fitted) -> dict[str, np.ndarray]:
    return {
        f"{stage}/{name}": np.asarray(array, order="C")
        for stage, state in fitted.states.items()
        for name, array in state.items()
    }


def require_no_predictions(out: Path) -> None:
    if (out / "inputs.csv").exists() and (out / "predictions.csv").exists():
        raise InputError(
            f"evaluate would overwrite predict's {out / 'predictions.csv'}: give another --out"
        )


def load_run(workdir: Path, plugin: Plugin | None = None) -> tuple[RunConfig, Fitted]:
    """Open a run, or a model folder on its own."""
    folder = workdir if (workdir / "model.json").is_file() else workdir / "model"
    if not (folder / "model.json").is_file():
        raise InputError(f"{workdir} holds no model: train one there first")
    if (workdir / _UNFINISHED).exists():
        raise InputError(
            f"{workdir} is being trained for more steps: finish that, "
            f"or give {folder} for the earlier model"
        )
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
    config = make_config(description.config, str(folder)).with_plugin(plugin)
    if config.plugin and not plugin:
        raise config.missing_plugin()
    if states.keys() != modality(config.modality).learned_stages(config):
        raise InputError(damaged)
    if (stored := workdir / "config.yaml").is_file():
        trained, config = config, make_config(read_config(stored), str(stored))
        if model_keys(config) != model_keys(trained):
            raise InputError(
                f"{stored} no longer describes its model: undo the edit, or train anew"
            )
    return config, Fitted(
        states, description.trained_on, description.remarks, description.calibration
    )


def load_model(workdir: str) -> Fitted:
    return load_run(locate(workdir))[1]


def stored_data_digest(workdir: Path) -> str:
    path = workdir / "provenance.json"
    try:
        return _Provenance.model_validate_json(path.read_bytes()).data_sha256
    except ValidationError:
        raise InputError(
            f"{path} is damaged: restore it, or train again in another folder"
        ) from None


def provenance(data_sha256: str) -> dict[str, Any]:
    from importlib.metadata import version

    libraries = {name: version(name) for name in ("jax", "jaxlib", "numpy", "scipy", "pillow")}
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"bioml": __version__, "python": platform.python_version(), **libraries},
        "device": jax.devices()[0].device_kind,
        "data_sha256": data_sha256,
    }
