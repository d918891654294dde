"""Presents a finished sweep as a table, a heatmap and JSON."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...model.findings import SCHEMA, Report, finite
from ...model.outcome import ON_CPU
from ...util.files import write_json
from .cells import AXES, Cell, in_plain_words
from .sentences import headline, sentence

if TYPE_CHECKING:
    from ...render.figure import Figure

_OWN_TONES = {"compiler-crash": "crash", "compiler-hang": "hang"}
_AXIS_NAMES = {"variant": None, "arch": "GPU", "num_stages": "pipeline stages", "num_warps": "warps"}


def _tone(report: Report) -> str:
    if not report.findings:
        return "none" if report.unchecked else "good"
    worst = min(report.findings, key=lambda finding: finding.severity)
    return _OWN_TONES.get(worst.kind, "bad") if worst.severity == "error" else "warning"


@dataclass
class Sweep:
    """The result of `sweep`, with one cell for each run."""

    cells: list[Cell]

    @property
    def table(self) -> pd.DataFrame:
        """One row for each run. Columns that nothing filled are left out."""
        rows = [
            {
                **{axis: getattr(cell, axis) for axis in AXES},
                "outcome": cell.outcome,
                "detail": cell.detail if cell.report else None,
                "gpu_error": None if cell.gpu_errors is None else float(np.max(cell.gpu_errors)),
            }
            for cell in self.cells
        ]
        table = pd.DataFrame(rows)
        asked = ["gpu_error"] * any(cell.gpu_source for cell in self.cells)
        return table[[name for name in table if table[name].notna().any() or name in asked]].astype(
            dict.fromkeys(asked, float)
        )

    @property
    def sentence(self) -> str:
        """Where the behaviour changes."""
        return sentence(self.cells)

    @property
    def source(self) -> str:
        sources = [ON_CPU] * any(cell.report for cell in self.cells) + [cell.gpu_source for cell in self.cells]
        return "; ".join(dict.fromkeys(filter(None, sources)))

    def pivot(self, values: Any = "outcome") -> pd.DataFrame:
        """Releases across, whatever else varies down. `values` is a column's name, or a function of a cell."""
        table = self.table
        table["value"] = [values(cell) for cell in self.cells] if callable(values) else table[values]
        down = [axis for axis in AXES if axis != "triton" and axis in table and table[axis].nunique() > 1] or ["arch"]
        wide = table.pivot(index=down, columns="triton", values="value")
        rows = table[down].drop_duplicates()
        order = pd.MultiIndex.from_frame(rows) if len(down) > 1 else pd.Index(rows[down[0]])
        return wide.reindex(index=order, columns=table["triton"].unique()).rename_axis(columns="Triton release")

    def heatmap(self, title: str | None = None) -> Figure:
        """Each run's verdict, or its error on the GPU if the CPU was skipped."""
        from ...render.heatmaps import grid

        def named(cells: pd.DataFrame) -> pd.DataFrame:
            return cells.rename_axis(index=_AXIS_NAMES)

        if not any(cell.report for cell in self.cells):
            errors = named(self.pivot("gpu_error"))
            return grid(errors, title or "The largest error on the GPU", self.source, label="absolute error")
        runs = named(self.pivot(lambda cell: cell if cell.report else None))
        title = title or headline(self.cells)
        return grid(runs, title, tone=lambda cell: _tone(cell.report), text=lambda cell: in_plain_words(cell.outcome))

    def exit_status(self) -> int:
        statuses = {cell.report.exit_status() for cell in self.cells if cell.report}
        return 1 if 1 in statuses else max(statuses, default=0)

    def to_json(self) -> dict[str, Any]:
        runs = [
            {
                **(cell.report.to_json() if cell.report else {"triton": cell.triton, "arch": cell.arch}),
                "options": {"num_stages": cell.num_stages, "num_warps": cell.num_warps},
                **({"variant": cell.variant} if cell.variant else {}),
                **({"gpu": {"errors": finite(cell.gpu_errors), "source": cell.gpu_source}} if cell.gpu_errors else {}),
            }
            for cell in self.cells
        ]
        return {"schema": SCHEMA, "sentence": self.sentence, "runs": runs}

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(os.fspath(path), self.to_json())

    def __repr__(self) -> str:
        table = self.table.map(lambda value: f"{value:.3g}" if isinstance(value, float) else str(value))
        widths = [max(len(name), *table[name].map(len)) for name in table]
        rows = [list(table), *table.to_numpy().tolist()]
        lines = ["  ".join(text.ljust(width) for text, width in zip(row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, "", self.sentence, f"Source: {self.source}"])

    def _repr_html_(self) -> str:
        from ...render.display import table

        frame = self.table
        if "outcome" in frame:
            frame = frame.assign(outcome=frame.outcome.map(in_plain_words)).rename(columns={"outcome": "verdict"})
        rows = table(frame, self.source)._repr_html_()
        folded = f"<details{' open' * (len(self.cells) <= 6)}><summary>As a table</summary>{rows}</details>"
        return self.heatmap()._repr_html_() + folded
