"""A report's plots and tables as files for a paper."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from bioml.evaluation.report.plot import Plot
from bioml.evaluation.report.table import Table
from bioml.runtime.files import make_folder, write_csv

FOLDER = "print"


def write_for_print(
    beside: Path, plots: Sequence[Plot], tables: Mapping[str, Table], *, synthetic: bool
) -> None:
    folder = beside / FOLDER
    make_folder(folder)
    note = "Synthetic data" if synthetic else ""
    seen: Counter[str] = Counter()
    for plot in plots:
        seen[plot.name] += 1
        name = plot.name if seen[plot.name] == 1 else f"{plot.name}-{seen[plot.name]}"
        plot.save_for_print(folder / f"{name}.pdf", folder / f"{name}.svg", note)
        write_csv(folder / f"{name}.csv", plot.points)
    for name, table in tables.items():
        write_csv(folder / f"table-{name}.csv", table.csv_rows())
        for suffix, text in (("md", table.markdown(note)), ("tex", table.latex(note))):
            (folder / f"table-{name}.{suffix}").write_text(text, "utf-8")
