"""The registry of jobs, by modality."""

from collections.abc import Sequence
from importlib.util import find_spec
from pkgutil import resolve_name

from bioml.data.layouts import Layout
from bioml.jobs.job import Job
from bioml.runtime.config import RunConfig

# Each has a mapping from the names of its jobs. A command imports only the modality that it uses.
MODALITIES = {
    "palm": "bioml.modalities.palm.jobs:JOBS",
    "vein": "bioml.modalities.vein.jobs:JOBS",
    "fingerprint": "bioml.modalities.fingerprint.jobs:JOBS",
    "ear": "bioml.modalities.ear.jobs:JOBS",
    "oct": "bioml.modalities.oct.jobs:JOBS",
}


def jobs_of(modality: str) -> dict[str, Job]:
    return resolve_name(MODALITIES[modality])


def job_for(config: RunConfig) -> Job:
    return jobs_of(config.modality)[config.JOB]


def layouts_of(modality: str) -> Sequence[Layout]:
    """Without importing the rest of the modality."""
    module = f"bioml.modalities.{modality}.databases"
    return resolve_name(f"{module}:LAYOUTS") if find_spec(module) else ()
