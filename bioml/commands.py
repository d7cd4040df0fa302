"""Train, evaluate and predict, from files to files."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from bioml import runs
from bioml.config import with_values
from bioml.data.samples import Sample, data_digest, find_images
from bioml.errors import AcquisitionError, InputError
from bioml.evaluation.scores import write_scores
from bioml.files import locked, staged, write_csv, write_json
from bioml.matching import MatchConfig
from bioml.modalities import make_config, make_experiment, modality
from bioml.progress import progress, say


def train(config: MatchConfig, workdir: str | Path) -> None:
    """Fit a config's recipe on its data, and store the run."""
    workdir, experiment = Path(workdir), make_experiment(config)
    digest = data_digest(experiment.samples)
    with locked(workdir):
        if runs.is_trained(workdir, config, digest):
            say(f"{workdir} is already trained with this config and data.")
            return
        fitted = experiment.train()
        runs.save_run(workdir, config, fitted, digest)
    _say_some(fitted.remarks)
    learned = f"from {len(fitted.trained_on)} images of {experiment.source}"
    say(
        f"Saved {workdir}. "
        + (f"It learned {learned}." if fitted.states else "This recipe has nothing to learn.")
    )


def evaluate(
    workdir: str | Path, overrides: Mapping[str, Any] | None = None, out: str | Path | None = None
) -> dict[str, Any]:
    """Score a run on its data, or on `overrides["data"]`. Write and return the metrics."""
    from bioml.evaluation.report import write_report  # Matplotlib is slow to import.

    workdir, overrides = Path(workdir), overrides or {}
    out = Path(out) if out else workdir / "eval"
    trained, fitted = runs.load_run(workdir)
    if "data" not in overrides and not (workdir / "config.yaml").is_file():
        raise InputError(f"{workdir} is a model without its run, so it has no data: give --data")
    config = make_config(with_values(trained.model_dump(), overrides), "override")
    before, after = runs.recipe_keys(trained), runs.recipe_keys(config)
    if changed := [key for key in before if before[key] != after[key]]:
        raise InputError(f"{changed[0]} is part of the model: train a new run to change it")
    experiment = make_experiment(config)
    with locked(out):
        results = experiment.evaluate(fitted)
        metrics = results.metrics(config)
        names = ["scores.csv", *(f"scores-split{n}.csv" for n in range(2, len(results.trials) + 1))]
        with staged(out) as scratch:
            for name, trials in zip(names, results.trials, strict=True):
                write_scores(scratch / name, trials)
            write_json(scratch / "metrics.json", metrics)
            write_report(scratch / "report.html", results, metrics, config)
        for path in out.glob("scores-split*.csv"):
            if re.fullmatch(r"scores-split\d+", path.stem) and path.name not in names:
                path.unlink()  # left by an evaluation with more splits
    _say_some(results.remarks)
    _say_some([f"{sample.name}: {reason}" for sample, reason in results.failures.items()])
    say(f"Wrote {out / 'report.html'}")
    return metrics


def predict(workdir: str | Path, inputs: Sequence[str | Path], out: str | Path) -> dict[Path, str]:
    """Write each image's pictures to a folder named after it. Return the failures' reasons."""
    config, _ = runs.load_run(Path(workdir))
    acquisition, out = modality(config.modality).recipe(config).acquisition, Path(out)
    paths = list(dict.fromkeys(_image_files(inputs, out)))
    failures, rows = {}, [["path", "folder", "failure"]]
    with locked(out):
        for path, name in progress(
            list(zip(paths, _folder_names(paths), strict=True)), "Predicting"
        ):
            try:
                pictures = acquisition.pictures(Sample(path.name, path))
            except AcquisitionError as failure:
                failures[path] = str(failure)
                rows.append([str(path), "", str(failure)])
                continue
            with staged(out / name) as scratch:
                for title, picture in pictures.items():
                    Image.fromarray(picture).save(scratch / f"{title}.png", compress_level=1)
            rows.append([str(path), name, ""])
        with staged(out) as scratch:
            write_csv(scratch / "inputs.csv", rows)
    messages = [f"{path}: {reason}" for path, reason in failures.items()]
    if len(failures) == len(paths):
        raise InputError(messages[0] + f" (all {len(paths)} inputs failed)" * (len(paths) > 1))
    _say_some(messages)
    say(f"Wrote {len(paths) - len(failures)} of {len(paths)} inputs to {out}")
    return failures


def _image_files(inputs: Sequence[str | Path], out: Path) -> Iterator[Path]:
    for path in map(Path, inputs):
        if path.is_file():
            yield path
        elif not path.is_dir():
            raise InputError(f"{path} does not exist: give image files or folders of them")
        elif path.resolve() == out.resolve():
            raise InputError(f"{path} is both an input and --out: write to another folder")
        else:
            # Pictures from an earlier call are not inputs.
            found = [
                p
                for p in find_images(path)
                if out.resolve() not in p.resolve().parents
                or out.resolve() in path.resolve().parents
            ]
            if not found:
                raise InputError(f"{path} holds no images: give image files or folders of them")
            yield from found


def _folder_names(paths: Sequence[Path]) -> Iterator[str]:
    """Each stem, numbered where it would clash, even on a file system that ignores case."""
    stems = [path.stem.strip(". ") or "image" for path in paths]
    own, taken = {stem.casefold() for stem in stems}, {"inputs.csv"}
    counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
    for stem in stems:
        name = stem
        while name.casefold() in taken or (name != stem and name.casefold() in own):
            name = f"{stem}-{next(counters[stem])}"
        taken.add(name.casefold())
        yield name


def _say_some(messages: Sequence[str], most: int = 10) -> None:
    for message in messages[:most]:
        say(message)
    if len(messages) > most:
        say(f"... and {len(messages) - most} more")
