"""YAML files and key=value overrides, read into frozen, typed, validated objects."""

import copy
import difflib
import io
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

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


class RunConfig(Settings):
    """The keys of every config, and the part that each section plays.

    Evaluation keys say how a model is tested, and training keys how it was made: neither is part of
    its identity. Nor are the adjustable keys, which a model holds but a command may override.
    """

    JOB: ClassVar[str]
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
    _plugged: Any = None

    @classmethod
    def describes(cls, tree: Tree) -> bool:
        """Whether keys of its modality ask for this job."""
        return True

    @classmethod
    def defaults(cls) -> Tree:
        """By dotted key, as JSON has them."""
        return dotted(cls.model_validate({}).model_dump(mode="json"))

    def ignored_keys(self) -> dict[str, str]:
        """The keys and sections that have no effect on this recipe, each with the reason."""
        return {}

    def parts(self) -> dict[str, str]:
        """The other models that a fit builds on, by the key that names each."""
        start = getattr(self, "init_from", None)
        return {"init_from": start} if start else {}

    def backbone(self) -> str | None:
        """The pretrained network that a fit starts from."""
        return None

    @property
    def plugged(self) -> Any:
        """The `Plugin` that the label stands for, if it has been given."""
        return self._plugged

    def with_plugin(self, plugin: Any) -> Self:
        config = self.model_copy()
        config._plugged = plugin
        return config


def because(reason: str, *keys: str) -> dict[str, str]:
    """For `RunConfig.ignored_keys`."""
    return dict.fromkeys(keys, reason)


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
    text = io.StringIO()
    YAML().dump(config.model_dump(mode="json"), text)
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
    for path, value in values.items():
        key, _, rest = path.partition(".")
        if rest or isinstance(value, dict):
            section = tree[key] if isinstance(tree.get(key), dict) else {}
            inner = {rest: value} if rest else {str(k): v for k, v in value.items()}
            tree[key] = with_values(section, inner)
        else:
            tree[key] = value
    return tree


def dotted(tree: Mapping[str, Any]) -> Tree:
    """Every value of a tree, by its dotted key."""
    values: Tree = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            values |= {f"{key}.{inner}": leaf for inner, leaf in dotted(value).items()}
        else:
            values[key] = value
    return values


def first_difference(one: Tree, other: Tree) -> str | None:
    """The dotted key of a value in which two trees differ."""
    first = dotted(one)
    second = dotted(other)
    return next((key for key in first | second if first.get(key) != second.get(key)), None)


def validate(schema: type[Schema], tree: Tree, source: str) -> Schema:
    """Check a tree against its schema. The error names the first key that is wrong."""
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        raise InputError(f"{source}: {_explain(schema, error)}") from None


def _explain(schema: type[Settings], error: ValidationError) -> str:
    """The first problem, in one line."""
    problem = error.errors()[0]
    location = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown key {location}; did you mean {_nearest(location, list(_keys(schema)))}?"
    # The location may end in a list's index or a union's member, which is no part of the key.
    enclosing = [key for key in _keys(schema) if f"{location}.".startswith(f"{key}.")]
    key = max(enclosing, key=len, default="")
    # A key that takes a word or a number fails once as each.
    key_depth = key.count(".") + 1
    alternatives = [
        other["msg"]
        for other in error.errors()
        if other["loc"][:-1] == problem["loc"][:-1] and len(other["loc"]) > key_depth
    ]
    cause = (", or: ".join(alternatives) or problem["msg"]).removeprefix("Value error, ")
    if problem["type"] == "model_type":
        cause = f"it is a section, with keys such as {_nearest(f'{key}.', _subkeys(schema))}"
    if problem["type"] in ("missing", "value_error"):
        return f"{key}: {cause}" if key else cause
    return f"{key} cannot be {problem['input']!r}: {cause}"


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
