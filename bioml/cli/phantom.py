"""Write a synthetic OCT scan and its gland mask."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bioml.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, help="a new .npy file")
    arguments.add_overrides(parser)


def run(args: Namespace) -> None:
    from bioml.modalities.oct.phantom import Phantom, write_phantom
    from bioml.runtime.config import parse_overrides, validate

    write_phantom(validate(Phantom, parse_overrides(args.overrides), "phantom"), Path(args.out))
