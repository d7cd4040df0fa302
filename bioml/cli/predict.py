"""Apply a model to images or volumes."""

from argparse import ArgumentParser, Namespace

from bioml.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("--out", required=True, help="the folder for the results")
    arguments.add_inputs(parser)


def run(args: Namespace) -> None:
    from bioml.api.predict import predict

    files, overrides = arguments.inputs(args)
    arguments.start_jax(hosts=True)
    predict(arguments.model(args).adjusted(overrides), files, args.out)
