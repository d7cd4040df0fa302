"""Score files: one comparison a row, in the columns that Bob uses."""

from pathlib import Path

import numpy as np
import polars as pl

from bioml.errors import InputError
from bioml.evaluation.rates import ErrorRates
from bioml.evaluation.trials import Trials
from bioml.files import spreadsheet_safe

_ROWS_AT_ONCE = 500_000


def write_scores(path: Path, trials: Trials) -> None:
    probes, references = (
        pl.DataFrame(
            {
                f"{prefix}_template_id": [spreadsheet_safe(t.name) for t in templates],
                f"{prefix}_subject_id": [spreadsheet_safe(t.subject) for t in templates],
            }
        )
        for prefix, templates in (("probe", trials.probes), ("bio_ref", trials.references))
    )
    step = max(1, _ROWS_AT_ONCE // len(references))
    with path.open("wb") as file:
        for start in range(0, len(probes), step):
            row, column = np.nonzero(trials.listed[start : start + step])
            score = pl.Series("score", trials.scores[start + row, column], nan_to_null=True)
            rows = probes[start + row].hstack(references[column]).with_columns(score)
            rows.write_csv(file, include_header=start == 0, null_value="nan")


def read_rates(path: Path) -> tuple[ErrorRates, set[str]]:
    """The error rates of a score file, and the subjects of its probes."""
    genuine = pl.col("probe_subject_id") == pl.col("bio_ref_subject_id")
    score = pl.col("score").cast(pl.Float32)
    with path.open("rb") as file:
        try:
            rows = (
                pl.scan_csv(file, infer_schema=False)
                .select(score, "probe_subject_id", genuine=genuine)
                .collect()
            )
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{path}: give a scores.csv as evaluate writes it: {cause}") from None
    scores, is_genuine = rows["score"].to_numpy(), rows["genuine"].fill_null(False).to_numpy()
    rates = ErrorRates(scores[is_genuine], scores[~is_genuine])
    if not (len(rates.genuine) and len(rates.impostor)):
        raise InputError(f"{path} cannot set a threshold: it needs genuine and impostor scores")
    return rates, set(rows["probe_subject_id"].unique())
