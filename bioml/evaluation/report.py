"""The self-contained HTML report of a matching experiment."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from PIL import Image

from bioml.config import RunConfig, to_yaml
from bioml.data.images import to_picture
from bioml.evaluation import plots
from bioml.evaluation.rates import FMR_TARGETS
from bioml.evaluation.results import Results
from bioml.evaluation.trials import Template

LABELS = {
    "rank1": "Rank-1",
    "eer": "EER",
    "eer_acquired": "EER without failures",
    **{f"fnmr_at_fmr_{target:g}": f"FNMR at FMR {100 * target:g}%" for target in FMR_TARGETS},
    "fta": "Failures to acquire",
    "fmr": "FMR at the chosen threshold",
    "fnmr": "FNMR at the chosen threshold",
    "hter": "Mean of the two (HTER)",
    "matching_rate": "Ranked first and accepted",
}
_WORST_PAIRS = 6


def percent(share: float | None) -> str:
    if share is None:
        return "too few impostors"
    digits = 2 if share == 0 or 0.001 <= share <= 0.999 or share == 1 else 4
    return f"{100 * share:.{digits}f}%"


def render(template: str, path: Path, **context: Any) -> None:
    loader = PackageLoader("bioml.evaluation")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.filters.update(percent=percent, inline=_inline)
    path.write_text(pages.get_template(template).render(context), "utf-8", "backslashreplace")


def write_report(path: Path, results: Results, metrics: dict[str, Any], config: RunConfig) -> None:
    first = results.trials[0]
    usable = [s for t in first.probes for s in t.samples if s not in results.failures]
    shown = dict.fromkeys([usable[0], usable[-1]])
    render(
        "matching.html",
        path,
        config=config,
        config_text=to_yaml(config),
        metrics=metrics,
        labels={name: label for name, label in LABELS.items() if name in metrics},
        by_split={name: [s[name] for s in metrics["splits"]] for name in metrics["splits"][0]},
        plots=[
            plots.det(results.trials),
            plots.roc(results.trials),
            plots.cmc(metrics["cmc"]),
            plots.histograms(first),
            plots.against_threshold({"": first.curves()}, results.chosen and results.chosen.value),
        ],
        stages={sample.name: results.explain(sample) for sample in shown},
        worst={
            "Lowest genuine scores": list(_worst_pairs(results, genuine=True)),
            "Highest impostor scores": list(_worst_pairs(results, genuine=False)),
        },
    )


def _worst_pairs(results: Results, *, genuine: bool) -> Iterator[dict[str, Any]]:
    def picture(template: Template) -> np.ndarray:
        usable = [sample for sample in template.samples if sample not in results.failures]
        images = [np.asarray(results.acquire(sample)) for sample in usable[:3]]
        return np.vstack([to_picture((image - image.min()) / np.ptp(image)) for image in images])

    trials = results.trials[0]
    for row, column in trials.worst(_WORST_PAIRS, genuine=genuine):
        pair = trials.probes[row], trials.references[column]
        yield {"score": trials.scores[row, column], "sides": [(t, picture(t)) for t in pair]}


def _inline(picture: Axes | np.ndarray) -> str:
    png = io.BytesIO()
    if isinstance(picture, Axes):
        plots.save(picture, png)
    else:
        Image.fromarray(picture).save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
