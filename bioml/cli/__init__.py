"""The command line: a module for each command, with its `add_arguments` and its `run`.

Heavy libraries are imported only once the arguments are understood.
"""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from bioml import __version__
from bioml.runtime.errors import InputError

_COMMANDS = (
    "train",
    "evaluate",
    "fuse",
    "predict",
    "extract",
    "export",
    "compare",
    "enroll",
    "verify",
    "identify",
    "subjects",
    "remove",
    "inspect",
    "sweep",
    "tfds",
    "demo",
    "phantom",
)
_BAD_INPUT = 2
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}: see '{self.prog} --help'")


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 rejected by `verify` or `compare`, 2 bad input, 130 after Ctrl-C."""
    atexit.register(gc.freeze)  # The last collection, over all of JAX, takes a quarter of a second.
    # We give each core its own images. On a busy machine, BLAS's threads only wait for each other.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        from bioml.runtime.progress import messages_on_console

        with messages_on_console():
            return args.run(args) or 0
    except (InputError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"cannot use {error.filename}: {error.strerror}"
        print("error:", " ".join(message.splitlines()), file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return _INTERRUPTED


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="bioml", description="Biometrics research in JAX.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    for name in _COMMANDS:
        module = import_module(f"bioml.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    if not argv or argv[0] not in _COMMANDS:
        parser.parse_args(argv)
    # Parsed by its own parser, a command's options may stand among its other arguments.
    return commands.choices[argv[0]].parse_intermixed_args(argv[1:])
