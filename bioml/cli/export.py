"""Write a model's network as ONNX."""

from argparse import ArgumentParser, Namespace

from bioml.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("--out", required=True, metavar="MODEL.onnx", help="the file to write")
    parser.add_argument("--int8", action="store_true", help="quantise an OCT U-Net")
    arguments.add_data(parser)
    arguments.add_overrides(parser)


def run(args: Namespace) -> None:
    from bioml.api.export import export

    arguments.start_jax()
    export(arguments.model(args), args.out, arguments.overrides(args), int8=args.int8)
