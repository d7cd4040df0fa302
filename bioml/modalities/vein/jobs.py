"""What bioml does with finger veins."""

from bioml.jobs.match.job import matching_job
from bioml.modalities.vein.config import VeinConfig
from bioml.modalities.vein.databases import LAYOUTS
from bioml.modalities.vein.recipes import make_acquisition, make_recipe
from bioml.modalities.vein.synthetic import synthesize

JOBS = {
    "match": matching_job(
        VeinConfig,
        make_acquisition,
        make_recipe,
        lambda config: synthesize(config.synthetic, config.seed),
        LAYOUTS,
        headline=("dice", "tp", "fp"),
    )
}
