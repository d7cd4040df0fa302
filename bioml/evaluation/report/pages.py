"""Self-contained HTML reports."""

import base64
import io
import operator
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from PIL import Image

from bioml.evaluation.labels import COSTS, LABELS, THRESHOLDS, bits, percent, points
from bioml.evaluation.report import plots
from bioml.runtime.config import to_yaml


def render(template: str, path: Path, **context: Any) -> None:
    loader = PackageLoader("bioml.evaluation.report")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.filters.update(bits=bits, percent=percent, points=points, inline=_inline, yaml=to_yaml)
    pages.globals.update(costs=COSTS, thresholds=THRESHOLDS)
    pages.tests["has"] = operator.contains
    path.write_text(
        pages.get_template(template).render(context, labels=LABELS), "utf-8", "backslashreplace"
    )


def _inline(picture: Axes | np.ndarray) -> str:
    png = io.BytesIO()
    if isinstance(picture, Axes):
        plots.save(picture, png)
    else:
        Image.fromarray(picture).save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
