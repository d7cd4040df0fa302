"""Metrics on the console, for the commands that measure."""

from typing import Any


def print_metrics(metrics: dict[str, Any]) -> None:
    from bioml.evaluation.labels import COSTS, LABELS, bits, percent

    for labels, written in ((LABELS, percent), (COSTS, bits)):
        for name, label in labels.items():
            if name in metrics:
                print(f"{label:30}{written(metrics[name])}")


def print_systems(metrics: dict[str, Any]) -> None:
    """Each system's metrics and thresholds, and its differences from the first."""
    from bioml.evaluation.labels import LABELS, THRESHOLDS, points
    from bioml.runtime.progress import log_some

    for name, own in metrics["systems"].items():
        print(name)
        print_metrics(own)
        for key, label in THRESHOLDS.items():
            if key in own:
                print(f"{label:30}{own[key]['value']:.6g}, from {own[key]['rule']}")
        for key, paired in metrics["differences"].get(name, {}).items():
            ends = " to ".join(map(points, paired["interval"]))
            title = f"{LABELS[key]} less the first's"
            print(f"{title:37} {points(paired['difference'])} points; paired 95% interval {ends}")
    log_some(metrics["remarks"])
