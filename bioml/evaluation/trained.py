"""What the results of every trained network have, whatever its job."""

from dataclasses import dataclass
from typing import Any

from bioml.runtime.config import RunConfig


@dataclass(frozen=True)
class TrainedResults:
    """`log` is the training's."""

    protocol: str
    remarks: list[str]
    log: list[dict[str, float]]

    def curves(self) -> dict[str, list[float]]:
        return {name: [record[name] for record in self.log] for name in (self.log or [{}])[0]}

    def _about(self, config: RunConfig) -> dict[str, Any]:
        return {
            "synthetic": config.data is None,
            "protocol": self.protocol,
            "remarks": self.remarks,
        }
