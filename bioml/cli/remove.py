"""Erase a subject from a gallery."""

from argparse import ArgumentParser, Namespace

from bioml.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_gallery(parser)
    parser.add_argument("--subject", required=True, help="the subject's name")


def run(args: Namespace) -> None:
    from bioml.api.gallery_file import Store, subject_name
    from bioml.runtime.progress import log

    count = Store(args.gallery).remove(subject_name(args.subject))
    log.info(f"Erased {args.subject} and {count} templates from {args.gallery}")
