"""Self-contained HTML reports."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from bioml.evaluation.labels import LABELS, THRESHOLDS, percent
from bioml.evaluation.report.for_print import write_for_print
from bioml.evaluation.report.plot import Plot
from bioml.runtime.config import to_yaml


def render(template: str, path: Path, *, for_print: bool = False, **context: Any) -> None:
    """With `for_print`, the context's plots and tables are also written beside the page."""
    loader = PackageLoader("bioml.evaluation.report")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.filters.update(percent=percent, inline=_inline, yaml=to_yaml)
    pages.globals.update(labels=LABELS, thresholds=THRESHOLDS)
    pages.globals["show"] = pages.get_template("table.html").module.show  # type: ignore[attr-defined]
    path.write_text(pages.get_template(template).render(context), "utf-8", "backslashreplace")
    if for_print:
        plots = [*context.get("plots", ()), *context.get("training_plots", ())]
        write_for_print(path.parent, plots, context["tables"], synthetic=context["synthetic"])


def _inline(picture: Plot | np.ndarray) -> str:
    png = io.BytesIO()
    if isinstance(picture, Plot):
        picture.save_png(png)
    else:
        Image.fromarray(picture).save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
