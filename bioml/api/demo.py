"""Every modality's demo config, trained and tested, in one report."""

from pathlib import Path

from bioml.api import migrations
from bioml.api.configs import load_config
from bioml.api.fitting import load
from bioml.api.train import train
from bioml.evaluation.report.pages import render
from bioml.modalities import MODALITIES, job_for
from bioml.runtime.outputs import Output
from bioml.runtime.progress import log


def demo(workdir: Path) -> None:
    output = Output(workdir, "demo", migrations.files_of_demo, "--workdir")
    output.claim(["report.html"])
    sections = {}
    for name in MODALITIES:
        config = load_config(f"{name}/demo")
        run = workdir / name
        train(config, run)
        metrics = load(run).evaluate(out=run / "eval").metrics
        sections[name] = {
            "figures": {key: metrics[key] for key in job_for(config).headline if key in metrics},
            "page": (run / "eval/report.html").read_text(encoding="utf-8"),
        }
    with output.writing() as scratch:
        render("demo.html", scratch / "report.html", synthetic=True, sections=sections)
    log.info(f"Wrote {workdir / 'report.html'}")
