"""The commands, as functions."""

from pathlib import Path

import bioml
from bioml.api.predict import predict as predict_with
from bioml.cli import main


def command(*arguments):
    return main(list(map(str, arguments)))


def evaluate(workdir, overrides=None, out=None):
    return bioml.load(workdir).evaluate(None, overrides, out=out or Path(workdir, "eval")).metrics


def predict(workdir, inputs, out, overrides=None):
    return predict_with(bioml.load(workdir).adjusted(overrides), inputs, out)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
