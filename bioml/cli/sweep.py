"""Run a grid of configs into one table and plot."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bioml.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_config(parser)
    parser.add_argument("--workdir", required=True, help="the sweep's folder")
    arguments.add_data(parser)
    arguments.add_plugin(parser)
    arguments.add_for_print(parser)
    arguments.add_overrides(parser)


def run(args: Namespace) -> None:
    from bioml.api.sweep import sweep

    arguments.start_jax()
    overrides = arguments.overrides(args)
    sweep(args.config, args.workdir, overrides, arguments.plugin(args), for_print=args.for_print)
    print(Path(args.workdir, "table.csv").read_text(encoding="utf-8"), end="")
