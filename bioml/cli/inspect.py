"""Show how data is understood; --out writes its manifest."""

import json
from argparse import ArgumentParser, Namespace

from bioml.cli import arguments
from bioml.runtime.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="DATA", help="whatever --data takes")
    parser.add_argument("--out", metavar="FILE.csv", help="a new manifest")
    arguments.add_json(parser)
    arguments.add_overrides(parser)


def run(args: Namespace) -> None:
    from bioml.api.inspection import describe, inspect
    from bioml.runtime.config import parse_overrides

    keys = parse_overrides(args.overrides)
    if keys.keys() - {"data_root", "view"}:
        raise InputError("the only keys that inspect takes are data_root and view")
    texts = {key: str(value) for key, value in keys.items() if value is not None}
    facts = inspect(args.source, texts.get("data_root"), args.out, texts.get("view"))
    print(json.dumps(facts) if args.json else describe(facts))
