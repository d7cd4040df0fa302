import re
from pathlib import Path

import pytest

import bioml
from bioml.api import commands
from bioml.cli import main
from bioml.modalities import MODALITIES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs_and_checks_itself(code):
    assert "assert" in code
    exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^#)]+)", page.read_text()):
        assert (page.parent / target).exists()


def test_the_sixth_modality_needs_only_its_registration(monkeypatch, tmp_path):
    (code,) = [code for code in EXAMPLES if "IRIS" in code]
    (tmp_path / "iris.py").write_text(code)
    (tmp_path / "demo.yaml").write_text("modality: iris\nsynthetic.subjects: 8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(MODALITIES, "iris", "iris:IRIS")
    assert main(["train", f"--config={tmp_path}/demo.yaml", f"--workdir={tmp_path}/run"]) == 0
    assert commands.evaluate(tmp_path / "run")["rank1"] == 1
    model = bioml.load(tmp_path / "run")
    gallery, samples = bioml.Gallery(model), bioml.load_samples(model.config)
    gallery.enroll_samples(samples[:12])
    assert gallery.identify(samples[:1])[0].subject == "0"
