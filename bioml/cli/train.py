"""Fit a recipe and store the run."""

from argparse import ArgumentParser, Namespace

from bioml.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_config(parser)
    parser.add_argument("--workdir", required=True, help="the run's folder")
    arguments.add_data(parser)
    arguments.add_plugin(parser)
    arguments.add_overrides(parser)


def run(args: Namespace) -> None:
    from bioml.api.configs import load_config
    from bioml.api.train import train

    arguments.start_jax(hosts=True)
    config = load_config(args.config, arguments.overrides(args), plugin=arguments.plugin(args))
    train(config, args.workdir)
