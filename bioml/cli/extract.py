"""Write ROIs and a matcher's templates, with a manifest."""

from argparse import ArgumentParser, Namespace

from bioml.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_data(parser)
    parser.add_argument("--out", required=True, help="the folder for the files")
    parser.add_argument(
        "--size", type=size, metavar="ROWS[xCOLUMNS]", help="of the ROIs, in pixels"
    )
    arguments.add_overrides(parser)


def run(args: Namespace) -> None:
    from bioml.api.extract import extract

    arguments.start_jax()
    extract(arguments.model(args), args.out, arguments.overrides(args), args.size)


def size(text: str) -> tuple[int, int]:
    rows, _, columns = text.lower().partition("x")
    return int(rows), int(columns or rows)
