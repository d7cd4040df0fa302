"""What a fit has learned, and from what."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from bioml.data.protocols import Split

if TYPE_CHECKING:
    from bioml.jobs.match.thresholds import Calibration

State = dict[str, Any]  # nested dicts of arrays


@dataclass(frozen=True)
class Fitted:
    """A recipe's states by stage. Samples are known by the hashes of their content.

    Attributes:
        trained_on: The samples of the fit itself.
        parts: For each model that it was built on, such as a detector, all that that has seen.
        data: The name of the training data.
        plugin_signature: What its plug-in made of test images, which tells a later edit.
        log: The training's metrics at each checkpoint.
    """

    states: dict[str, State] = field(default_factory=dict)
    trained_on: tuple[str, ...] = ()
    parts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    calibration: "Calibration | None" = None
    data: str | None = None
    plugin_signature: tuple[float, ...] = ()
    log: list[dict[str, float]] = field(default_factory=list)

    @property
    def seen(self) -> tuple[str, ...]:
        """All that it or any of its parts has learned from."""
        return tuple(sorted(set(self.trained_on).union(*self.parts.values())))

    def has_seen(self, split: Split) -> bool:
        """Whether it learned from what the split holds out, and a fit on the split would not."""
        trained_on = set(self.trained_on)
        if not trained_on or trained_on == {sample.capture for sample in split.training}:
            return False
        return any(sample.capture in trained_on for sample in split.held_out)
