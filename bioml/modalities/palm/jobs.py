"""What bioml does with palms."""

from bioml.jobs.match.job import matching_job
from bioml.modalities.palm.config import PalmConfig
from bioml.modalities.palm.databases import LAYOUTS
from bioml.modalities.palm.recipes import make_acquisition, make_recipe
from bioml.modalities.palm.synthetic import synthesize

JOBS = {
    "match": matching_job(
        PalmConfig,
        make_acquisition,
        make_recipe,
        lambda config: synthesize(config.synthetic, config.seed),
        LAYOUTS,
    )
}
