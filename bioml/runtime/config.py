"""YAML files and key=value overrides, read into frozen, typed, validated objects."""

import copy
import difflib
import io
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from bioml.runtime.errors import InputError
from bioml.runtime.text import read_text

Tree = dict[str, Any]

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package, a checkout beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class Settings(BaseModel):
    """A config, or one part of it. Hashable, so it can be a static argument of `jax.jit`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, bool) and field.annotation is not bool:
            raise ValueError(f"it cannot be {value}: it is not a switch")
        # A section whose keys are all commented out reads as null.
        return {} if value is None and isinstance(field.default, Settings) else value


class Plugin(NamedTuple):
    """A user's function or Flax module, and for a matcher's module how to train it."""

    part: Any
    training: Any = None


class RunConfig(Settings):
    """The keys of every config, and the part that each section plays.

    Evaluation keys say how a model is tested, and training keys how it was made: a model holds
    neither. It holds the adjustable keys, but a command may override them.
    """

    EVALUATION_KEYS: ClassVar[frozenset[str]] = frozenset({"seed", "data", "data_root", "view"})
    TRAINING_KEYS: ClassVar[frozenset[str]] = frozenset()
    ADJUSTABLE_KEYS: ClassVar[frozenset[str]] = frozenset()
    PATH_KEYS: ClassVar[tuple[str, ...]] = ("data", "data_root")
    PLUGIN_KEYS: ClassVar[Mapping[str, Any]] = {}  # what a plug-in needs of the other keys

    modality: str
    seed: int = Field(default=0, ge=0)
    data: str | None = Field(default=None, min_length=1)
    data_root: str | None = Field(default=None, min_length=1)
    view: str | None = Field(default=None, min_length=1, coerce_numbers_to_str=True)
    plugin: str | None = None  # Only a label: a config never imports or runs code.
    _plugged: Plugin | None = None

    @property
    def plugged(self) -> Plugin:
        if self._plugged is None:
            raise self.missing_plugin()
        return self._plugged

    def missing_plugin(self) -> InputError:
        return InputError(
            f"this model has a part written in Python, {self.plugin}: "
            "pass that to bioml.load or bioml.fit as plugin="
        )

    def with_plugin(self, source: "Plugin | RunConfig | None") -> Self:
        config = self.model_copy()
        config._plugged = source._plugged if isinstance(source, RunConfig) else source
        return config


Schema = TypeVar("Schema", bound=Settings)


def find_config(name: str | Path, *, beside: Path = Path()) -> Path:
    """A file, or the name of a shipped config such as `palm/paper`."""
    for path in (beside / Path(name).expanduser(), SHIPPED / f"{name}.yaml", SHIPPED / name):
        if path.is_file():
            return path
    names = [p.relative_to(SHIPPED).with_suffix("").as_posix() for p in SHIPPED.rglob("*.yaml")]
    raise InputError(
        f"no config {name}: give a file or a name, such as {_nearest(str(name), names)}"
    )


def read_yaml(path: Path) -> Tree:
    tree = _parse_yaml(read_text(path), str(path))
    if not isinstance(tree, dict):
        raise InputError(f"{path} is not a config: it must hold lines of the form 'key: value'")
    return {str(key): value for key, value in tree.items()}


def read_config(path: Path) -> Tree:
    """A config's tree. Like an override, a key in the file may be dotted."""
    return with_values({}, read_yaml(path))


def to_yaml(config: Settings) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.dump(config.model_dump(mode="json"), text)
    return text.getvalue()


def parse_overrides(overrides: Iterable[str]) -> Tree:
    """Turn `a.b=1` into {"a.b": 1}."""
    values = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise InputError(f"cannot read '{override}': write an override as key=value")
        values[key.strip()] = _parse_yaml(text, override)
    return values


def with_values(tree: Tree, values: Mapping[str, Any]) -> Tree:
    """A copy of the tree with values set at dotted keys. Sections are merged, not replaced."""
    tree = copy.deepcopy(tree)
    for dotted, value in values.items():
        key, _, rest = dotted.partition(".")
        if rest or isinstance(value, dict):
            section = tree[key] if isinstance(tree.get(key), dict) else {}
            inner = {rest: value} if rest else {str(k): v for k, v in value.items()}
            tree[key] = with_values(section, inner)
        else:
            tree[key] = value
    return tree


def first_difference(one: Tree, other: Tree) -> str | None:
    """The dotted key of a value in which two trees differ."""
    for key in one | other:
        a, b = one.get(key), other.get(key)
        if a != b:
            nested = isinstance(a, dict) and isinstance(b, dict) and first_difference(a, b)
            return f"{key}.{nested}" if nested else key
    return None


def validate(schema: type[Schema], tree: Tree, source: str) -> Schema:
    """Check a tree against its schema. The error names the first key that is wrong."""
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] != "extra_forbidden":  # Drop what names an item or a union's member.
            key = max(
                (k for k in _keys(schema) if f"{key}.".startswith(f"{k}.")), key=len, default=""
            )
        if problem["type"] == "extra_forbidden":
            hint = _nearest(key, list(_keys(schema)))
            raise InputError(f"{source}: unknown key {key}; did you mean {hint}?") from None
        # A key that takes a word or a number fails once as each.
        same = (
            p["msg"]
            for p in error.errors()
            if p["loc"][:-1] == problem["loc"][:-1] and len(p["loc"]) > key.count(".") + 1
        )
        cause = (", or: ".join(same) or problem["msg"]).removeprefix("Value error, ")
        if problem["type"] == "model_type":
            cause = f"it is a section, with keys such as {_nearest(f'{key}.', _subkeys(schema))}"
        if problem["type"] in ("missing", "value_error"):
            raise InputError(f"{source}: {key + ': ' if key else ''}{cause}") from None
        raise InputError(f"{source}: {key} cannot be {problem['input']!r}: {cause}") from None


def _parse_yaml(text: str, source: str) -> Any:
    try:
        return YAML(typ="safe").load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        cause = " ".join(str(getattr(error, "problem", error)).split())
        raise InputError(f"{source}{line}: mend the YAML: {cause}") from None


def _keys(schema: type[Settings]) -> Iterator[str]:
    for name, field in schema.model_fields.items():
        yield name
        if isinstance(field.default, Settings):
            yield from (f"{name}.{key}" for key in _keys(type(field.default)))


def _subkeys(schema: type[Settings]) -> list[str]:
    return [key for key in _keys(schema) if "." in key]


def _nearest(word: str, choices: list[str]) -> str:
    misplaced = [choice for choice in choices if choice.endswith(f".{word}")]
    return (misplaced or difflib.get_close_matches(word, choices, n=1, cutoff=0))[0]
