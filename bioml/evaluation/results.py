"""What a matching experiment hands to the evaluator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bioml.config import RunConfig
from bioml.data.acquisition import Acquisition, Pictures
from bioml.data.samples import Sample
from bioml.evaluation.metrics import Chosen, summarize
from bioml.evaluation.trials import Trials


@dataclass(frozen=True)
class Results:
    trials: list[Trials]
    failures: dict[Sample, str]
    chosen: Chosen | None
    protocol: str
    remarks: list[str]
    explain: Callable[[Sample], Pictures]
    acquire: Acquisition

    def metrics(self, config: RunConfig) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        templates = [t for trials in self.trials for t in (*trials.probes, *trials.references)]
        samples = {sample for template in templates for sample in template.samples}
        failed = samples & self.failures.keys()
        summary = summarize(self.trials, self.chosen, config.seed)
        return {
            **summary,
            "fta": len(failed) / len(samples),
            "counts": {
                "splits": len(self.trials),
                "subjects": len({sample.subject for sample in samples}),
                "people": len({sample.owner for sample in samples}),
                "images": len(samples),
                "failures": len(failed),
                **{
                    kind: sum(s[kind] for s in summary["splits"])
                    for kind in ("genuine", "impostor")
                },
            },
            "failures": [{"path": s.name, "reason": reason} for s, reason in self.failures.items()],
            "synthetic": config.data is None,
            "protocol": self.protocol,
            "remarks": self.remarks,
        }
