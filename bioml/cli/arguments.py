"""The commands and their arguments."""

import argparse
import math
from collections.abc import Sequence
from typing import Any, NoReturn

from bioml import __version__
from bioml.runtime.errors import InputError


def number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


_ARGUMENTS: dict[str, dict[str, Any]] = {
    "--config": {"help": "a YAML file, or the name of a shipped config such as palm/best"},
    "--data": {"help": "a manifest, a folder, a public database, a Bob protocol or tfds:NAME"},
    "--workdir": {"help": "the run's folder, or a shipped model such as builtin:oct"},
    "--out": {"help": "where to write"},
    "--scores": {"help": "report on score files instead", "nargs": "+", "metavar": "FILE"},
    "--gallery": {"help": "the gallery's file"},
    "--subject": {"help": "the subject's name"},
    "--rate": {"help": "the share of impostors that may pass", "type": number},
    "--threshold": {"help": "the least score to accept, in place of a rate", "type": number},
    "--json": {"help": "print JSON", "action": "store_true"},
    "overrides": {"help": "a config key", "nargs": "*", "metavar": "key=value"},
    "inputs": {"help": "a file, a folder or key=value", "nargs": "*", "metavar": "INPUT"},
    "source": {"help": "whatever --data takes", "metavar": "DATA"},
}
_GALLERY, _DECISION = "--workdir --gallery", "--rate? --threshold? --json? inputs"
# Each command's summary and arguments. An option with a question mark may be left out.
_COMMANDS = {
    "train": ("fit a recipe and store the run", "--config --workdir --data? overrides"),
    "evaluate": (
        "test a run, or score files, and write a report",
        "--workdir? --data? --out? --scores? overrides",
    ),
    "predict": ("apply a model to images or volumes", "--workdir --out inputs"),
    "enroll": (
        "add one subject's images to a gallery, or every subject of --data",
        f"{_GALLERY} --subject? --data? inputs",
    ),
    "verify": ("check that an image is a subject's", f"{_GALLERY} --subject {_DECISION}"),
    "identify": ("find each image's subject in a gallery", f"{_GALLERY} {_DECISION}"),
    "subjects": ("list a gallery's subjects", "--gallery --json?"),
    "remove": ("erase a subject from a gallery", "--gallery --subject"),
    "inspect": (
        "show how data is understood; --out writes its manifest",
        "--out? --json? source overrides",
    ),
    "sweep": (
        "run a grid of configs into one table and plot",
        "--config --workdir --data? overrides",
    ),
    "tfds": ("write a config's data as a TensorFlow Datasets set", "--config --data? overrides"),
    "demo": ("train and test every modality on synthetic data", "--workdir"),
    "phantom": ("write a synthetic OCT scan and its gland mask", "--out overrides"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}: see '{self.prog} --help'")


def parse(argv: Sequence[str]) -> tuple[str, argparse.Namespace]:
    parser = _Parser(prog="bioml", description="Biometrics research in JAX.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    for name, (summary, arguments) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        for word in arguments.split():
            required: dict[str, Any] = (
                {"required": True} if word[0] == "-" and word[-1] != "?" else {}
            )
            command.add_argument(word.rstrip("?"), **_ARGUMENTS[word.rstrip("?")] | required)
    # Parsed by its own parser, a command's options may stand among its other arguments.
    name = argv[0] if argv else ""
    if name not in _COMMANDS:
        parser.parse_args(argv)
    return name, commands.choices[name].parse_intermixed_args(argv[1:])
