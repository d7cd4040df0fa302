"""Every modality's demo config, trained and tested, in one report."""

from pathlib import Path

from bioml.api import commands
from bioml.evaluation.report.pages import render
from bioml.modalities import MODALITIES, load_config, modality
from bioml.runtime.files import staged
from bioml.runtime.progress import log


def demo(workdir: Path) -> None:
    sections = {}
    for name in MODALITIES:
        commands.train(load_config(f"{name}/demo"), workdir / name)
        metrics = commands.evaluate(workdir / name)
        sections[name] = {
            "figures": {key: metrics[key] for key in modality(name).headline if key in metrics},
            "page": (workdir / name / "eval/report.html").read_text(encoding="utf-8"),
        }
    with staged(workdir) as scratch:
        render("demo.html", scratch / "report.html", synthetic=True, sections=sections)
    log.info(f"Wrote {workdir / 'report.html'}")
