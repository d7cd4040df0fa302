"""A run's metrics log: one line of JSON for each checkpoint."""

import json
from pathlib import Path

from bioml.runtime.files import staged

Log = list[dict[str, float]]
_NAME = "metrics.jsonl"


def read_log(workdir: Path | None) -> Log:
    if workdir is None or not (workdir / _NAME).is_file():
        return []
    return list(map(json.loads, (workdir / _NAME).read_text().splitlines()))


def write_log(workdir: Path, log: Log) -> None:
    with staged(workdir) as scratch:
        (scratch / _NAME).write_text("".join(json.dumps(record) + "\n" for record in log))
