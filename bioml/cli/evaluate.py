"""Test a run, or score files, and write a report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bioml.cli import arguments, printing
from bioml.runtime.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser, required=False)
    arguments.add_data(parser)
    parser.add_argument("--out", help="the folder for the report; by default RUN/eval")
    parser.add_argument("--scores", nargs="+", metavar="FILE", help="report on score files instead")
    arguments.add_dev_and_names(parser)
    text = "the scores are log-likelihood ratios, so also give Cllr"
    parser.add_argument("--llr", action="store_true", help=text)
    arguments.add_for_print(parser)
    arguments.add_overrides(parser)


def run(args: Namespace) -> None:
    if args.scores:
        _evaluate_scores(args)
    elif args.workdir:
        _evaluate_model(args)
    else:
        raise InputError("evaluate needs --workdir or --scores: see 'bioml evaluate --help'")


def _evaluate_model(args: Namespace) -> None:
    from bioml.api.configs import BUILTIN
    from bioml.runtime.progress import log, log_some

    if args.dev or args.names or args.llr:
        raise InputError(
            "--dev, --names and --llr are for --scores: for a run's threshold, "
            "give threshold.scores=FILE"
        )
    if args.workdir.startswith(BUILTIN) and not args.out:
        raise InputError(f"{args.workdir} is read-only: give --out")
    arguments.start_jax(hosts=True)
    out = Path(args.out or Path(args.workdir, "eval"))
    model = arguments.model(args)
    overrides = arguments.overrides(args)
    metrics = model.evaluate(overrides=overrides, out=out, for_print=args.for_print).metrics
    log_some(metrics["remarks"])
    log_some([f"{failure['path']}: {failure['reason']}" for failure in metrics["failures"]])
    log.info(f"Wrote {out / 'report.html'}")
    data = " (synthetic data)" if metrics["synthetic"] else ""
    print(f"Protocol: {metrics['protocol']}{data}")
    printing.print_metrics(metrics)


def _evaluate_scores(args: Namespace) -> None:
    from bioml.api.score_files import evaluate_scores
    from bioml.runtime.progress import log

    if args.workdir or args.data or args.plugin:
        raise InputError("--scores needs no run and no data: give only the files, and --out")
    out = Path(args.out) if args.out else None
    metrics = evaluate_scores(
        out=out, llrs=args.llr, for_print=args.for_print, **arguments.score_files(args)
    )
    printing.print_systems(metrics)
    log.info(f"Wrote {out / 'report.html'}" if out else "For the plots, give --out.")
