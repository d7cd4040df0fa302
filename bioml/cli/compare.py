"""Check that two images are of one subject."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bioml.cli import arguments
from bioml.cli.verify import print_verdict
from bioml.runtime.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_decision(parser)
    arguments.add_json(parser)
    arguments.add_inputs(parser)


def run(args: Namespace) -> int:
    files, overrides = arguments.inputs(args)
    if len(files) != 2 or any(Path(file).is_dir() for file in files):
        raise InputError("compare takes two images: for more, use a gallery")
    arguments.start_jax()
    model = arguments.model(args).adjusted(overrides)
    found = model.verify(*files, rate=args.rate, threshold=args.threshold)
    return print_verdict(found, as_json=args.json)
