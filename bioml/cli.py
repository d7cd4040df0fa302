"""The command line. Heavy libraries are imported only once the arguments are understood."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from bioml import __version__
from bioml.errors import InputError

_OPTIONS = {
    "--config": "a YAML file, or the name of a shipped config such as palm/best",
    "--data": "a manifest, or a folder with one subfolder a subject",
    "--workdir": "the run's folder, or a shipped model such as builtin:oct",
    "--out": "where to write",
}
# Each command's summary, required options and other options.
_COMMANDS = {
    "train": ("fit a recipe and store the run", ["--config", "--workdir"], ["--data"]),
    "evaluate": ("test a run and write its report", ["--workdir"], ["--data", "--out"]),
    "predict": ("apply a model to images or volumes", ["--workdir", "--out"], []),
    "sweep": (
        "run a grid of configs into one table and plot",
        ["--config", "--workdir"],
        ["--data"],
    ),
    "demo": ("train and test every modality on synthetic data", ["--workdir"], []),
    "phantom": ("write a synthetic OCT scan and its gland mask", ["--out"], []),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}: see '{self.prog} --help'")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 0 when done, 2 for bad input and 130 after Ctrl-C."""
    try:
        _run(*_parse(sys.argv[1:] if argv is None else argv))
    except (InputError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"cannot use {error.filename}: {error.strerror}"
        print("error:", " ".join(message.splitlines()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _parse(argv: Sequence[str]) -> tuple[str, argparse.Namespace]:
    parser = _Parser(prog="bioml", description="Biometrics research in JAX.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    for name, (summary, required, optional) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        for option in required + optional:
            command.add_argument(option, required=option in required, help=_OPTIONS[option])
        if name == "predict":
            command.add_argument(
                "inputs", nargs="+", metavar="INPUT", help="a file, a folder or key=value"
            )
        elif name != "demo":
            command.add_argument("overrides", nargs="*", metavar="key=value", help="a config key")
    # Parsed by its own parser, a command's options may stand among its other arguments.
    name = argv[0] if argv else ""
    if name not in _COMMANDS:
        parser.parse_args(argv)
    return name, commands.choices[name].parse_intermixed_args(argv[1:])


def _run(command: str, args: argparse.Namespace) -> None:
    from bioml import commands
    from bioml.config import parse_overrides, validate
    from bioml.modalities import load_config
    from bioml.training.devices import join_hosts

    _keep_compiled_code()
    if command == "predict":
        from bioml.predict import predict

        keys = [
            word for word in args.inputs if re.match(r"[\w.]+=", word) and not Path(word).exists()
        ]
        inputs = [word for word in args.inputs if word not in keys]
        if not inputs:
            raise InputError("predict needs an INPUT: see 'bioml predict --help'")
        predict(args.workdir, inputs, args.out, parse_overrides(keys))
        return
    if command == "demo":
        from bioml.demo import demo

        demo(Path(args.workdir))
        return
    if command == "phantom":
        from bioml.oct.phantom import Phantom, write_phantom

        write_phantom(validate(Phantom, parse_overrides(args.overrides), "phantom"), Path(args.out))
        return
    overrides = parse_overrides(args.overrides) | ({} if args.data is None else {"data": args.data})
    if command == "train":
        join_hosts()
        commands.train(load_config(args.config, overrides), args.workdir)
    elif command == "evaluate":
        _print_figures(commands.evaluate(args.workdir, overrides, args.out))
    else:
        from bioml.sweep import sweep

        sweep(args.config, args.workdir, overrides)
        print(Path(args.workdir, "table.csv").read_text(encoding="utf-8"), end="")


def _keep_compiled_code() -> None:
    import jax
    from platformdirs import user_cache_path

    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("bioml") / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def _print_figures(metrics: dict[str, Any]) -> None:
    from bioml.evaluation.labels import LABELS, percent

    print(f"Protocol: {metrics['protocol']}" + " (synthetic data)" * metrics["synthetic"])
    for name, label in LABELS.items():
        if name in metrics:
            print(f"{label:30}{percent(metrics[name])}")
