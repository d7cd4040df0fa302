"""Write a config's data as a TensorFlow Datasets set."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

from bioml.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_config(parser)
    arguments.add_data(parser)
    arguments.add_overrides(parser)


def run(args: Namespace) -> None:
    from bioml.api.configs import load_config
    from bioml.builders import prepare

    with redirect_stdout(sys.stderr):  # TFDS prints its progress.
        name = prepare(load_config(args.config, arguments.overrides(args)))
    print(name)
