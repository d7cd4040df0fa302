"""Train and test every modality on synthetic data."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bioml.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--workdir", required=True, help="the folder for the runs and the report")


def run(args: Namespace) -> None:
    from bioml.api.demo import demo

    arguments.start_jax()
    demo(Path(args.workdir))
