"""Test a run, or score files, and write a report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from bioml.cli import arguments
from bioml.runtime.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser, required=False)
    arguments.add_data(parser)
    parser.add_argument("--out", help="the folder for the report; by default RUN/eval")
    parser.add_argument("--scores", nargs="+", metavar="FILE", help="report on score files instead")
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

    if args.workdir.startswith(BUILTIN) and not args.out:
        raise InputError(f"{args.workdir} is read-only: give --out")
    arguments.start_jax(hosts=True)
    out = Path(args.out or Path(args.workdir, "eval"))
    metrics = arguments.model(args).evaluate(overrides=arguments.overrides(args), out=out).metrics
    log_some(metrics["remarks"])
    log_some([f"{failure['path']}: {failure['reason']}" for failure in metrics["failures"]])
    log.info(f"Wrote {out / 'report.html'}")
    data = " (synthetic data)" if metrics["synthetic"] else ""
    print(f"Protocol: {metrics['protocol']}{data}")
    _print_metrics(metrics)


def _evaluate_scores(args: Namespace) -> None:
    from bioml.api.score_files import evaluate_scores
    from bioml.evaluation.labels import LABELS, points
    from bioml.runtime.progress import log, log_some

    if args.workdir or args.data or args.plugin or args.overrides:
        raise InputError("--scores needs no run and no data: give only the files, and --out")
    out = Path(args.out) if args.out else None
    metrics = evaluate_scores([Path(name) for name in args.scores], out)
    for name, own in metrics["systems"].items():
        print(name)
        _print_metrics(own)
        for key, paired in metrics["differences"].get(name, {}).items():
            ends = " to ".join(map(points, paired["interval"]))
            title = f"{LABELS[key]} less the first's"
            print(f"{title:38}{points(paired['difference'])} points; paired 95% interval {ends}")
    log_some(metrics["remarks"])
    log.info(f"Wrote {out / 'report.html'}" if out else "For the plots, give --out.")


def _print_metrics(metrics: dict[str, Any]) -> None:
    from bioml.evaluation.labels import LABELS, percent

    for name, label in LABELS.items():
        if name in metrics:
            print(f"{label:30}{percent(metrics[name])}")
