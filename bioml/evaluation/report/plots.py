"""The plots of the reports. They use no global Matplotlib state."""

from collections.abc import Mapping, Sequence, Sized
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from scipy.special import ndtr, ndtri

from bioml.evaluation.rates import ErrorRates
from bioml.evaluation.scores import Scores

Curves = Sequence[tuple[str, ErrorRates]]

BLUE = "#1f6fb2"
RED = "#d1495b"
GREEN = "#2a9d6f"
ORANGE = "#e09f3e"
PURPLE = "#7b5ea7"
SMALL = (4.8, 3.7)  # inches
WIDE = (8.0, 4.5)
PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.6g}")
_BY_THRESHOLD = {"threshold", "far", "frr", "fmr", "fnmr", "matching_rate"}  # no part of a log
_DET_TICKS = (1e-9, 1e-7, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5, 0.9)
_DET_ZERO_GAP = 0.3  # from the least rate that can be seen to the tick for 0, in standard deviates
_DET_TICK_GAP = 0.11  # the least distance between ticks, as a share of the axis


def new_axes(title: str, x: str, y: str, size: tuple[float, float] = SMALL) -> Axes:
    axes = Figure(size, dpi=110).subplots()
    axes.figure.subplots_adjust(0.15, 0.14, 0.96, 0.91)
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def save(axes: Axes, target: Path | BytesIO) -> None:
    cast(Figure, axes.figure).savefig(target, format="png", metadata={"Software": None})


def trade_offs(curves: Curves) -> list[Axes]:
    """The DET and the ROC; and if any comparison failed, a second DET that counts the failures."""
    acquired = [(name, rates.acquired()) for name, rates in curves]
    plots = [det(acquired, "DET", "False match rate, FMR", "False non-match rate, FNMR")]
    if any(rates.failed_count for _, rates in curves):
        title = "DET with failures to acquire"
        plots.append(det(curves, title, "False accept rate, FAR", "False reject rate, FRR"))
    return [*plots, roc(acquired)]


def det(curves: Curves, title: str, x: str, y: str) -> Axes:
    """A rate of 0 lies at minus infinity on these axes, so it gets a tick of its own."""
    axes = new_axes(title, f"{x} (%)", f"{y} (%)")
    highest = 0.5 if max(rates.eer() for _, rates in curves) < 0.3 else 0.99
    axes.set_xscale("function", functions=(_probit, ndtr))
    axes.set_yscale("function", functions=(_probit, ndtr))
    zero_x, left = _det_ticks(axes.xaxis, max(r.impostor_count for _, r in curves), highest)
    zero_y, bottom = _det_ticks(axes.yaxis, max(r.genuine_count for _, r in curves), highest)
    diagonal = [max(zero_x, zero_y), highest]
    axes.plot(diagonal, diagonal, ":", color="grey", linewidth=1)
    for name, rates in curves:
        far, frr = _operating_points(rates)
        axes.plot(np.maximum(far, zero_x), np.maximum(frr, zero_y), **_style(name, curves))
    axes.set(xlim=(left, highest), ylim=(bottom, highest))
    _legend(axes)
    return axes


def roc(curves: Curves) -> Axes:
    axes = new_axes("ROC", "False match rate, FMR", "True match rate, 1 - FNMR (%)")
    lowest = 1 / max(len(rates.impostor) for _, rates in curves)
    for name, rates in curves:
        fmr, fnmr = _operating_points(rates.acquired())
        # An FMR of 0 is off this scale. Its best match rate holds at every higher FMR too.
        shown = np.count_nonzero(fmr) + 1
        axes.plot(np.maximum(fmr[:shown], lowest), 1 - fnmr[:shown], **_style(name, curves))
    axes.set(xscale="log", xlim=(lowest / 1.5, 1))
    axes.xaxis.set_minor_locator(NullLocator())
    _up_to_all(axes)
    _legend(axes)
    return axes


def open_set(systems: Sequence[tuple[str, Scores]]) -> list[Axes]:
    """FNIR against FPIR, if any system has non-mated searches."""
    curves = [(name, scores.open_set.rates) for name, scores in systems if scores.open_set]
    curves = [(name, rates) for name, rates in curves if len(rates.impostor)]  # not all failed
    if not curves:
        return []
    x = "False positive identification rate, FPIR"
    return [det(curves, "FNIR against FPIR", x, "False negative id. rate, FNIR")]


def cmc(curves: Mapping[str, Sequence[float]]) -> Axes:
    axes = new_axes("CMC", "Rank", "Identification rate (%)")
    for name, rates in curves.items():
        axes.plot(range(1, len(rates) + 1), rates, marker=".", **_style(name, curves))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _up_to_all(axes)
    _legend(axes)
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
    """`curves` holds the `rates_by_threshold` of one or more named experiments."""
    axes = new_axes("Rates against the threshold", "Threshold", "Rate (%)", size)
    for (name, curve), dashes in zip(curves.items(), cycle(("-", "--", ":", "-.")), strict=False):
        if (curve["fmr"], curve["fnmr"]) == (curve["far"], curve["frr"]):
            kinds = [("fmr", "FMR = FAR", RED), ("fnmr", "FNMR = FRR", BLUE)]
        else:
            kinds = [("fmr", "FMR", RED), ("far", "FAR", ORANGE)]
            kinds += [("fnmr", "FNMR", BLUE), ("frr", "FRR", PURPLE)]
        kinds.append(("matching_rate", "ranked first and accepted", GREEN))
        for key, label, colour in kinds:
            axes.plot(curve["threshold"], curve[key], dashes, color=colour, label=f"{label} {name}")
    if chosen is not None:
        axes.axvline(chosen, color="grey", linestyle=":", label="chosen threshold")
    axes.yaxis.set_major_formatter(PERCENT)
    _legend(axes)
    return axes


def error_against_discard(curve: Mapping[str, Any]) -> Axes:
    axes = new_axes("Error against discard", "Samples of lowest quality discarded (%)", "FNMR (%)")
    axes.plot(curve["discarded"], curve["fnmr"], color=BLUE)
    highest = max(*curve["fnmr"], 0.001)
    axes.set_ylim(-0.03 * highest, 1.05 * highest)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PERCENT)
    return axes


def against_setting(
    key: str,
    values: Sequence[Any],
    metric: str,
    lines: Mapping[str, Sequence[tuple[float, float, float]]],
) -> Axes:
    """For each of a key's values, a line has the metric and the two ends of its interval."""
    axes = new_axes("", key, f"{metric} (%), with 95% interval", WIDE)
    numeric = all(type(value) in (int, float) for value in values)
    for n, (name, points) in enumerate(lines.items()):
        offset = 0.1 * (n - (len(lines) - 1) / 2)  # keeps the lines' intervals apart
        x = np.array(values) if numeric else np.arange(len(values)) + offset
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
    """A plot for each value in one or more named logs: solid on training, dashed on validation."""
    keys = [key for log in logs.values() for key in log if key.split()[-1] != "step"]
    keys = [key for key in keys if key not in _BY_THRESHOLD]
    plots = []
    for value in dict.fromkeys(key.removeprefix("val_") for key in keys):
        title = "EER" if value == "eer" else value.replace("_", " ").capitalize()
        axes = new_axes(title, "Step", "EER (%)" if value == "eer" else title, size)
        parts = ((value, ".-", "training"), (f"val_{value}", ".--", "validation"))
        for n, (name, log) in enumerate(logs.items()):
            for key, style, part in parts:
                if key in log:
                    steps = log.get(f"{key} step", log["step"])
                    axes.plot(steps, log[key], style, color=f"C{n}", label=f"{part} {name}")
        if value == "eer":
            axes.yaxis.set_major_formatter(PERCENT)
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
    """A legend, if any line has a name."""
    if axes.get_legend_handles_labels()[0]:
        for text in axes.legend(fontsize="small").get_texts():
            text.set_parse_math(False)


def _operating_points(rates: ErrorRates) -> tuple[np.ndarray, np.ndarray]:
    thresholds = rates.thresholds()
    return rates.far(thresholds), rates.frr(thresholds)


def _style(name: str, curves: Sized) -> dict[str, Any]:
    """Curves without names are the splits of one experiment."""
    if name:
        return {"label": f" {name}"}  # Matplotlib hides a label that starts with "_".
    return {"color": BLUE, "alpha": 1 if len(curves) == 1 else 0.5}


def _det_ticks(axis: Axis, comparisons: int, highest: float) -> tuple[float, float]:
    """Tick only the rates that so many comparisons can show. Gives 0's place, and the axis' end."""
    least = min(1 / comparisons, highest / 2)
    zero = ndtri(least) - _DET_ZERO_GAP
    length = ndtri(highest) - zero
    ticks = {float(ndtr(zero)): "0"}
    for rate in _DET_TICKS:
        is_clear = ndtri(rate) - ndtri(max(ticks)) >= _DET_TICK_GAP * length
        if least <= rate <= highest and is_clear:
            ticks[rate] = np.format_float_positional(round(100 * rate, 8), trim="-")
    axis.set_ticks(list(ticks), list(ticks.values()))
    return float(ndtr(zero)), float(ndtr(zero - 0.03 * length))


def _probit(share: np.ndarray) -> np.ndarray:
    return np.asarray(ndtri(np.clip(share, 1e-12, 1 - 1e-12)))


def _up_to_all(axes: Axes) -> None:
    """A y axis that ends just above 100%, and never magnifies less than one point."""
    lowest = min(axes.dataLim.y0, 0.99)
    margin = 0.04 * (1 - lowest)
    axes.set_ylim(lowest - margin, 1 + margin)
    axes.yaxis.set_major_formatter(PERCENT)
