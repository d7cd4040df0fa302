"""What bioml does with OCT scans."""

from collections.abc import Iterator

from bioml.data.samples import Sample
from bioml.data.sources import Source
from bioml.data.volumes import find_volumes
from bioml.jobs.fitted import Fitted
from bioml.jobs.job import Job, Product, Table
from bioml.modalities.oct.components import Component
from bioml.modalities.oct.config import OctConfig
from bioml.modalities.oct.databases import LAYOUTS
from bioml.modalities.oct.findings import Findings
from bioml.modalities.oct.phantom import Phantom
from bioml.modalities.oct.scans import open_scan
from bioml.runtime.progress import log

_BARE_EVERY = 20  # One training phantom in this many has no glands.
_TEST_BLOCK = 16  # a side of the block on which a plug-in is tried


def _phantoms(config: OctConfig) -> Iterator[Sample]:
    """Two in three are faint, as the real scans are, and every test phantom is."""
    settings = config.synthetic
    for kind, split in enumerate(("train", "val", "test")):
        for n in range(getattr(settings, split)):
            faint = split == "test" or n % 3 < 2
            glands = split != "train" or (n + 1) % _BARE_EVERY > 0
            seed = config.seed, kind, n
            phantom = Phantom(seed=seed, shape=settings.shape, faint=faint, glands=glands)
            yield Sample(f"phantom-{split}-{n}", phantom, f"phantom-{split}-{n}", split=split)


def _predict(config: OctConfig, model: Fitted, sample: Sample) -> Iterator[Product]:
    findings = Findings(config, model)
    with open_scan(sample, config) as scan:
        yield "mask", (mask for _, mask in findings.masks(scan))
    rows = [(round(p.x, 2), round(p.y, 2), round(p.z, 2), p.voxels) for p in findings.pores]
    yield "pores", Table(Component._fields, rows)
    yield from findings.pictures().items()
    log.info(f"{sample.name}: {len(rows)} pores")
    if not findings.has_skin:
        log.warning(f"{sample.name}: no skin was found: check 'axes'")


def _state_names(config: OctConfig) -> set[str]:
    return {"glands", "frangi" if config.network.kind == "frangi" else "unet"}


JOBS = {
    "locate": Job(
        config=OctConfig,
        source=Source(LAYOUTS, needs="path", volumes=True),
        synthesize=_phantoms,
        evaluator="bioml.modalities.oct.experiments:OctExperiment",
        predict=_predict,
        state_names=_state_names,
        plugin_shape=lambda config: (_TEST_BLOCK, config.band.depth, _TEST_BLOCK, 1),
        plugin_state="unet",
        headline=("dice", "iou", "rt", "rf"),
        find_inputs=find_volumes,
    )
}
