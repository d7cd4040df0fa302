"""A user's own parts of a recipe, and importing them for `--plugin`."""

import ast
import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from bioml.models.adapter import Adapter, adapt
from bioml.runtime.errors import AcquisitionError, InputError


@dataclass(frozen=True, eq=False)
class Plugin:
    """Your own parts of a recipe. What you leave out stays as the config has it.

    Args:
        features: A function of one ROI in [0, 1], or a Linen or NNX module for a batch of them.
        compare: A JAX function of two templates that is higher the more alike they are; or
            "cosine", "shifted", "euclidean", "elastic", "miura" or "strips".
        shift: How far a named comparison searches each way, in the template's cells.
        loss: A JAX function of (embeddings, labels), or of (embeddings, labels, centres).
        find_roi: From a whole image to its ROI, of any size; None if there is none.
        source_sha256: Set by `--plugin`, so that a run does not resume with edited code.

    Example:
        >>> slopes = bioml.Plugin(lambda roi: jnp.diff(roi[::4, ::4], axis=0), compare="shifted")
        >>> bioml.fit(config, plugin=slopes).templates(images[:2]).shape
        (2, 31, 32)
    """

    features: Any = None
    _: KW_ONLY
    compare: str | Callable[..., Any] | None = None
    shift: int = 3
    loss: Callable[..., Any] | None = None
    find_roi: Callable[..., Any] | None = None
    source_sha256: str = ""

    def __post_init__(self) -> None:
        if not self.parts:
            raise InputError("the plugin is empty: give features, compare, loss or find_roi")
        for role, part in self.parts.items():
            if role == "compare" and isinstance(part, str):
                continue
            if not callable(part) or (isinstance(part, type) and not adapt(part)):
                raise InputError(
                    f"the plugin's {role} cannot be {part!r}: "
                    "give a function, or a Flax module such as Net()"
                )
        if not isinstance(self.shift, int) or self.shift < 0:
            raise InputError(f"the plugin's shift cannot be {self.shift!r}: give 0 or more cells")

    @property
    def parts(self) -> dict[str, Any]:
        roles = "features", "compare", "loss", "find_roi"
        return {role: getattr(self, role) for role in roles if getattr(self, role) is not None}

    @cached_property
    def network(self) -> Adapter | None:
        """Its features, if they are a module."""
        with blaming_plugin("when it is built"):
            return adapt(self.features)

    @property
    def name(self) -> str:
        """Of the parts that make and compare templates. A loss is not needed to open a model."""
        names = [_name(self.features)] if self.features is not None else []
        if isinstance(self.compare, str):
            names.append(f"compare={self.compare}:{self.shift}")
        elif self.compare:
            names.append(f"compare={_name(self.compare)}")
        if self.find_roi:
            names.append(f"find_roi={_name(self.find_roi)}")
        return ",".join(names) or f"loss={_name(self.loss)}"


def as_plugin(given: Any) -> Plugin | None:
    return given if given is None or isinstance(given, Plugin) else Plugin(given)


def import_plugin(reference: str) -> Plugin:
    """From `FILE.py:NAME` or `package.module:NAME`. Nothing else runs a user's code."""
    where, _, name = reference.rpartition(":")
    if not (where and name.isidentifier()):
        raise InputError(f"cannot read --plugin {reference}: write it as FILE.py:NAME")
    before = set(sys.modules)
    with blaming_plugin("when it is imported"):
        is_file = where.endswith(".py") or not all(map(str.isidentifier, where.split(".")))
        module = _import_file(Path(where)) if is_file else importlib.import_module(where)
    if getattr(module, name, None) is None:
        raise InputError(f"{where} defines no {name}: name a function, a module or a Plugin in it")
    plugin = as_plugin(getattr(module, name))
    assert plugin
    imported = [module, *(sys.modules[new] for new in sorted(sys.modules.keys() - before))]
    return replace(plugin, source_sha256=_source_sha256(imported, name))


@contextmanager
def blaming_plugin(when: str) -> Iterator[None]:
    """Turn any error of a user's code into one line that says where it arose."""
    try:
        yield
    except (InputError, AcquisitionError):
        raise
    except Exception as error:
        ours = str(Path(__file__).parents[1])
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [
            f" ({Path(frame.filename).name}, line {frame.lineno})"
            for frame in frames
            if not frame.filename.startswith((ours, sys.prefix, sys.base_prefix, "<"))
        ]
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise InputError(f"the plugin fails {when}{''.join(theirs[-1:])}: {cause}") from error


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().absolute()
    spec = importlib.util.spec_from_file_location(f"bioml_plugin_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"there is no Python file {path}: give --plugin as FILE.py:NAME")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # It may import the files beside it.
    # Bytecode is cached by size and second, and so can outlive a quick edit.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _source_sha256(modules: list[ModuleType], name: str) -> str:
    """Of the first module and of those beside it, without comments and layout."""
    files = [Path(file) for module in modules if (file := getattr(module, "__file__", None))]
    digest = hashlib.sha256(name.encode())
    for file in dict.fromkeys(files):
        if file.suffix == ".py" and file.parent == files[0].parent:
            digest.update(ast.unparse(ast.parse(file.read_bytes())).encode())
    return digest.hexdigest()


def _name(part: Any) -> str:
    return str(getattr(part, "__name__", type(part).__name__))
