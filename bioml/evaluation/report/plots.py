"""The plots of the reports. They use no global Matplotlib state."""

from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from scipy.special import ndtr, ndtri

from bioml.evaluation.rates import ErrorRates

Curves = Sequence[tuple[str, ErrorRates]]

BLUE, RED, GREEN = "#1f6fb2", "#d1495b", "#2a9d6f"
SMALL, WIDE = (4.8, 3.7), (8.0, 4.5)
PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.6g}")


def new_axes(title: str, x: str, y: str, size: tuple[float, float] = SMALL) -> Axes:
    axes = Figure(size, dpi=110).subplots()
    axes.figure.subplots_adjust(0.15, 0.14, 0.96, 0.91)
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def save(axes: Axes, target: Path | BytesIO) -> None:
    cast(Figure, axes.figure).savefig(target, format="png", metadata={"Software": None})


def det(curves: Curves) -> Axes:
    axes = new_axes("DET", "False match rate (%)", "False non-match rate (%)")
    lowest_x = min(1e-3, 0.5 / max(rates.impostor_count for _, rates in curves))
    lowest_y = min(1e-3, 0.5 / max(rates.genuine_count for _, rates in curves))
    highest = 0.5 if max(rates.eer() for _, rates in curves) < 0.3 else 0.99
    axes.plot([1e-9, highest], [1e-9, highest], ":", color="grey", linewidth=1)
    # A rate of zero lies at minus infinity: draw it along the edge.
    _trace(axes, curves, lambda x, y: (np.clip(x, lowest_x, 0.999), np.clip(y, lowest_y, 0.999)))
    ticks = [1e-7, 1e-5, 1e-3, 0.01, 0.1, 0.4, 0.9]
    axes.set_xscale("function", functions=(_probit, ndtr))
    axes.set_yscale("function", functions=(_probit, ndtr))
    for axis, lowest in ((axes.xaxis, lowest_x), (axes.yaxis, lowest_y)):
        axis.set_ticks(sorted(ticks + [1e-4] * (lowest > 1e-6)))
        axis.set_major_formatter(
            FuncFormatter(
                lambda share, _: np.format_float_positional(round(100 * share, 8), trim="-")
            )
        )
    axes.set(xlim=(0.7 * lowest_x, highest), ylim=(0.8 * lowest_y, highest))
    return axes


def roc(curves: Curves) -> Axes:
    axes = new_axes("ROC", "False match rate", "True match rate (%)")
    lowest = 1 / max(rates.impostor_count for _, rates in curves)
    _trace(axes, curves, lambda x, y: (np.maximum(x, lowest)[x > 0], 1 - y[x > 0]))
    axes.set(xscale="log", xlim=(lowest / 1.5, 1))
    axes.xaxis.set_minor_locator(NullLocator())
    _up_to_all(axes)
    return axes


def cmc(rates: Sequence[float]) -> Axes:
    axes = new_axes("CMC", "Rank", "Identification rate (%)")
    axes.plot(range(1, len(rates) + 1), rates, ".-", color=BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _up_to_all(axes)
    return axes


def histograms(rates: ErrorRates, title: str = "Scores") -> Axes:
    axes = new_axes(title, "Score", "Share of the class")
    axes.title.set_parse_math(False)
    genuine, impostor = rates.genuine, rates.impostor
    ends = [float(scores[n]) for scores in (genuine, impostor) for n in (0, -1)]
    edges = np.histogram_bin_edges(ends, 60)
    for scores, label, colour in ((impostor, "impostor", RED), (genuine, "genuine", BLUE)):
        shares = np.histogram(scores, edges)[0] / len(scores)
        axes.stairs(shares, edges, fill=True, alpha=0.55, color=colour, label=label)
    axes.set_yscale("log")
    axes.yaxis.set_minor_locator(NullLocator())
    axes.legend()
    return axes


def against_threshold(
    curves: Mapping[str, Mapping[str, list[float]]],
    chosen: float | None = None,
    size: tuple[float, float] = SMALL,
) -> Axes:
    """`curves` holds the `Trials.curves` of one or more named experiments."""
    axes = new_axes("Rates against the threshold", "Threshold", "Rate (%)", size)
    kinds = (
        ("fmr", "false matches", RED),
        ("fnmr", "false non-matches", BLUE),
        ("matching_rate", "ranked first and accepted", GREEN),
    )
    for (name, curve), dashes in zip(curves.items(), cycle(("-", "--", ":", "-.")), strict=False):
        for key, label, colour in kinds:
            axes.plot(curve["threshold"], curve[key], dashes, color=colour, label=f"{label} {name}")
    if chosen is not None:
        axes.axvline(chosen, color="grey", linestyle=":", label="chosen threshold")
    axes.yaxis.set_major_formatter(PERCENT)
    _legend(axes)
    return axes


def against_setting(
    key: str,
    values: Sequence[Any],
    figure: str,
    lines: Mapping[str, Sequence[tuple[float, float, float]]],
) -> Axes:
    """Each line has a figure, and the two ends of its interval, for each of a key's values."""
    axes = new_axes("", key, f"{figure} (%), with 95% interval", WIDE)
    numeric = all(type(value) in (int, float) for value in values)
    for n, (name, points) in enumerate(lines.items()):
        x = (
            np.array(values)
            if numeric
            else np.arange(len(values)) + 0.1 * (n - (len(lines) - 1) / 2)
        )
        middle, low, high = np.transpose(points)
        (line,) = axes.plot(x, middle, "o-" if numeric else "o", markersize=5, label=name)
        axes.vlines(x, low, high, color=line.get_color(), alpha=0.5)
    if not numeric:
        axes.set_xticks(range(len(values)), map(str, values), parse_math=False, size="small")
        axes.set_xlim(-0.5, len(values) - 0.5)
    axes.yaxis.set_major_formatter(PERCENT)
    if len(lines) > 1:
        _legend(axes)
    return axes


def training_curves(
    logs: Mapping[str, Mapping[str, list[float]]], size: tuple[float, float] = SMALL
) -> list[Axes]:
    """A plot for each figure in one or more named logs: solid on training, dashed on validation."""
    figures = [key for log in logs.values() for key in log if key != "step" and key[:4] != "val_"]
    plots = []
    for figure in dict.fromkeys(figures):
        axes = new_axes(figure.capitalize(), "Step", figure.capitalize(), size)
        for n, (name, log) in enumerate(logs.items()):
            for key, style, part in (
                (figure, ".-", "training"),
                (f"val_{figure}", ".--", "validation"),
            ):
                if key in log:
                    axes.plot(log["step"], log[key], style, color=f"C{n}", label=f"{part} {name}")
        _legend(axes)
        plots.append(axes)
    return plots


def confusion(classes: Sequence[str], counts: np.ndarray) -> Axes:
    axes = new_axes("Confusion matrix", "Predicted", "First label")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour)
    axes.set_xticks(range(len(classes)), classes)
    axes.set_yticks(range(len(classes)), classes)
    axes.grid(False)
    return axes


def rejection(curves: Mapping[str, list[float]]) -> Axes:
    axes = new_axes("Accuracy against rejection", "Least confident rejected (%)", "Accuracy (%)")
    for key, label, colour in (
        ("accuracy", "first label", BLUE),
        ("accuracy_either", "either label", GREEN),
    ):
        if key in curves:
            axes.plot(curves["rejected"], curves[key], color=colour, label=label)
    axes.xaxis.set_major_formatter(PERCENT)
    _up_to_all(axes)
    _legend(axes)
    return axes


def reliability(confidence: Sequence[float], accuracy: Sequence[float]) -> Axes:
    axes = new_axes("Calibration, in groups of equal size", "Mean confidence (%)", "Accuracy (%)")
    axes.plot([min(confidence), 1], [min(confidence), 1], ":", color="grey")
    axes.plot(confidence, accuracy, "o-", color=BLUE)
    axes.xaxis.set_major_formatter(PERCENT)
    _up_to_all(axes)
    return axes


def precision_recall(recall: np.ndarray, precision: np.ndarray) -> Axes:
    axes = new_axes("Precision against recall", "Recall (%)", "Precision (%)")
    axes.plot(recall, precision, color=BLUE)
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PERCENT)
    return axes


def _legend(axes: Axes) -> None:
    for text in axes.legend(fontsize="small").get_texts():
        text.set_parse_math(False)


def _trace(axes: Axes, curves: Curves, points: Callable[[np.ndarray, np.ndarray], Any]) -> None:
    """Curves without names are the splits of one experiment."""
    splits = {"color": BLUE, "alpha": 1 if len(curves) == 1 else 0.5}
    for name, rates in curves:
        thresholds = rates.thresholds()
        style: dict[str, Any] = {"label": f" {name}"} if name else splits  # "_" would hide it
        axes.plot(*points(rates.fmr(thresholds), rates.fnmr(thresholds)), **style)
    if curves[0][0]:
        _legend(axes)


def _probit(share: np.ndarray) -> np.ndarray:
    return np.asarray(ndtri(np.clip(share, 1e-12, 1 - 1e-12)))


def _up_to_all(axes: Axes) -> None:
    """A y axis that ends just above 100%, and never magnifies less than one point."""
    lowest = min(axes.dataLim.y0, 0.99)
    margin = 0.04 * (1 - lowest)
    axes.set_ylim(lowest - margin, 1 + margin)
    axes.yaxis.set_major_formatter(PERCENT)
