"""Biometrics research in JAX. The names below are imported when they are first used."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

_HOMES = {
    "AcquisitionError": "runtime.errors",
    "InputError": "runtime.errors",
    "Gallery": "api.gallery",
    "Model": "api.model",
    "fit": "api.model",
    "load": "api.model",
    "load_config": "modalities",
    "load_samples": "modalities",
    "make_samples": "data.arrays",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("bioml.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'bioml' has no attribute '{name}'")
    return getattr(import_module(f"bioml.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "ops", "__version__"]
