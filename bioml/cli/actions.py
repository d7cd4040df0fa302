"""A function for each command. Each imports what it needs, and prints its results."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bioml.runtime.errors import InputError, UnreadableError


def train(args: Namespace) -> None:
    from bioml.api import commands
    from bioml.modalities import load_config

    _start_jax(hosts=True)
    commands.train(load_config(args.config, _overrides(args)), args.workdir)


def evaluate(args: Namespace) -> None:
    if args.scores:
        return _compare_scores(args)
    if not args.workdir:
        raise InputError("evaluate needs --workdir or --scores: see 'bioml evaluate --help'")
    from bioml.api import commands

    _start_jax(hosts=True)
    metrics = commands.evaluate(args.workdir, _overrides(args), args.out)
    print(f"Protocol: {metrics['protocol']}" + " (synthetic data)" * metrics["synthetic"])
    return _print_figures(metrics)


def predict(args: Namespace) -> None:
    from bioml.api.predict import predict

    inputs, overrides = _inputs(args)
    _start_jax(hosts=True)
    predict(args.workdir, inputs, args.out, overrides)


def enroll(args: Namespace) -> None:
    from bioml.runtime.progress import log, log_some

    inputs, overrides = _inputs(args, needed=not args.data)
    if (args.subject is None) == (args.data is None) or (args.data and inputs):
        raise InputError("give either --subject and its images, or --data")
    model, gallery = _gallery(args, overrides | ({"data": args.data} if args.data else {}))
    if args.data:
        from bioml.modalities import load_samples

        samples = load_samples(model.config)
        if not (wanted := [s for s in samples if s.split in ("", "enroll") and not s.dev]):
            raise InputError(f"{args.data} has no enroll rows: mark some, or drop its split column")
        count, failures = gallery.enroll_samples(wanted)
        log_some([f"Not enrolled: {name}: {why}" for name, why in failures.items()], len(failures))
        log.info(f"Added {count} templates to {args.gallery}; {len(failures)} images failed")
    else:
        count = gallery.enroll(args.subject, _image_files(inputs))
        log.info(f"Added {count} templates of {args.subject} to {args.gallery}")
    if (calibration := model.fitted.calibration) and calibration.synthetic:
        log.info(
            "This model's thresholds come from synthetic data. For real people, train on real data."
        )


def verify(args: Namespace) -> int:
    inputs, overrides = _inputs(args)
    if len(inputs) > 1 or Path(inputs[0]).is_dir():
        raise InputError("verify takes one image: use 'bioml identify' for several")
    found = _gallery(args, overrides)[1].verify(args.subject, inputs[0], **_decision(args))
    if found.failure:
        print(f"{inputs[0]}: {found.failure}", file=sys.stderr)
    if args.json:
        print(json.dumps(_without_failure(found)))
    else:
        score = "no score" if found.score is None else f"score {found.score:.4g}"
        verdict = "accepted" if found.accepted else "rejected"
        print(f"{verdict}: {found.subject}, {score}, threshold {found.threshold:.4g}")
    return 0 if found.accepted else 1


def identify(args: Namespace) -> None:
    from bioml.runtime.files import print_csv

    inputs, overrides = _inputs(args)
    found = _gallery(args, overrides)[1].identify(_image_files(inputs), **_decision(args))
    if all(isinstance(one.failure, UnreadableError) for one in found):
        raise InputError(f"{found[0].path}: {found[0].failure}")
    for one in filter(lambda one: one.failure, found):
        print(f"{one.path}: {one.failure}", file=sys.stderr)
    rows = [_without_failure(one) for one in found]
    if args.json:
        print(json.dumps(rows))
    else:
        print_csv([rows[0], *(row.values() for row in rows)])


def subjects(args: Namespace) -> None:
    from bioml.api.gallery_file import Store
    from bioml.runtime.files import print_csv

    counts = Store(args.gallery).subjects()
    if args.json:
        print(json.dumps([{"subject": name, "templates": n} for name, n in counts.items()]))
    else:
        print_csv([("subject", "templates"), *counts.items()])


def remove(args: Namespace) -> None:
    from bioml.api.gallery_file import Store, subject_name

    count = Store(args.gallery).remove(subject_name(args.subject))
    print(f"Erased {args.subject} and {count} templates from {args.gallery}", file=sys.stderr)


def inspect(args: Namespace) -> None:
    from bioml.api.inspection import describe, inspect
    from bioml.runtime.config import parse_overrides

    keys = parse_overrides(args.overrides)
    if keys.keys() - {"data_root", "view"}:
        raise InputError("the only keys that inspect takes are data_root and view")
    texts = {key: str(value) for key, value in keys.items() if value is not None}
    facts = inspect(args.source, texts.get("data_root"), args.out, texts.get("view"))
    print(json.dumps(facts) if args.json else describe(facts))


def sweep(args: Namespace) -> None:
    from bioml.api.sweep import sweep

    _start_jax()
    sweep(args.config, args.workdir, _overrides(args))
    print(Path(args.workdir, "table.csv").read_text(encoding="utf-8"), end="")


def tfds(args: Namespace) -> None:
    from contextlib import redirect_stdout

    from bioml.builders import prepare
    from bioml.modalities import load_config

    with redirect_stdout(sys.stderr):  # TFDS prints its progress.
        name = prepare(load_config(args.config, _overrides(args)))
    print(name)


def demo(args: Namespace) -> None:
    from bioml.api.demo import demo

    _start_jax()
    demo(Path(args.workdir))


def phantom(args: Namespace) -> None:
    from bioml.modalities.oct.phantom import Phantom, write_phantom
    from bioml.runtime.config import parse_overrides, validate

    write_phantom(validate(Phantom, parse_overrides(args.overrides), "phantom"), Path(args.out))


def _start_jax(*, hosts: bool = False) -> None:
    import jax
    from platformdirs import user_cache_path

    from bioml.runtime.cluster import join_hosts

    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("bioml") / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if hosts:
        join_hosts()


def _overrides(args: Namespace) -> dict[str, Any]:
    from bioml.runtime.config import parse_overrides

    return parse_overrides(args.overrides) | ({} if args.data is None else {"data": args.data})


def _inputs(args: Namespace, *, needed: bool = True) -> tuple[list[str], dict[str, Any]]:
    from bioml.runtime.config import parse_overrides

    keys = [word for word in args.inputs if re.match(r"[\w.]+=", word) and not Path(word).exists()]
    if not (inputs := [word for word in args.inputs if word not in keys]) and needed:
        raise InputError("there is no INPUT: give a file")
    return inputs, parse_overrides(keys)


def _image_files(inputs: Sequence[str]) -> list[str]:
    """A file keeps its name as it was typed."""
    from bioml.data.folders import find_images

    files: list[str] = []
    for name in inputs:
        if not (found := find_images(Path(name)) if Path(name).is_dir() else [name]):
            raise InputError(f"{name} holds no images: give files, or folders of them")
        files += map(str, found)
    return files


def _gallery(args: Namespace, overrides: dict[str, Any]) -> tuple[Any, Any]:
    from bioml.api.gallery import Gallery
    from bioml.api.model import load

    _start_jax()
    model = load(args.workdir).adjusted(overrides)
    return model, Gallery(model, args.gallery)


def _decision(args: Namespace) -> dict[str, float]:
    given = {key: value for key in ("rate", "threshold") if (value := vars(args)[key]) is not None}
    if len(given) > 1:
        raise InputError("give --rate or --threshold, not both")
    return given


def _without_failure(found: Any) -> dict[str, Any]:
    return {key: value for key, value in found._asdict().items() if key != "failure"}


def _compare_scores(args: Namespace) -> None:
    from bioml.evaluation.comparing import ScoreComparison
    from bioml.evaluation.labels import LABELS, points
    from bioml.runtime.files import locked, staged
    from bioml.runtime.progress import log, log_some

    if args.workdir or args.data or args.overrides:
        raise InputError("--scores needs no run and no data: give only the files, and --out")
    comparison = ScoreComparison.of([Path(name) for name in args.scores])
    if args.out:
        with locked(Path(args.out)), staged(Path(args.out)) as scratch:
            comparison.write(scratch)
    for name, figures in comparison.metrics["systems"].items():
        print(name)
        _print_figures(figures)
        for key, paired in comparison.metrics["differences"].get(name, {}).items():
            ends = " to ".join(map(points, paired["interval"]))
            title = f"{LABELS[key]} less the first's"
            print(f"{title:38}{points(paired['difference'])} points; paired 95% interval {ends}")
    log_some(comparison.metrics["remarks"])
    log.info(f"Wrote {Path(args.out, 'report.html')}" if args.out else "For the plots, give --out.")


def _print_figures(metrics: dict[str, Any]) -> None:
    from bioml.evaluation.labels import LABELS, percent

    for name, label in LABELS.items():
        if name in metrics:
            print(f"{label:30}{percent(metrics[name])}")
