"""List a gallery's subjects."""

import json
from argparse import ArgumentParser, Namespace

from bioml.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_gallery(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    from bioml.api.gallery_file import Store
    from bioml.runtime.files import print_csv

    counts = Store(args.gallery).subjects()
    if args.json:
        print(json.dumps([{"subject": name, "templates": n} for name, n in counts.items()]))
    else:
        print_csv([("subject", "templates"), *counts.items()])
