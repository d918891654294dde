"""A finished sweep: its table, its heatmap, and its JSON."""

from __future__ import annotations

import html
import os
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..checks.findings import SCHEMA, Finding, Report, finite
from ..files import write_json
from ..outcome import ON_CPU
from .sentences import AXES, sentence

if TYPE_CHECKING:
    from ..report.figures import Figure


@dataclass
class Cell:
    variant: str | None
    triton: str
    arch: str
    num_stages: int | None
    num_warps: int | None
    report: Report | None = None  # None where the CPU was skipped
    compiled_only: bool = False
    gpu_errors: list[float] | None = None  # the largest error of each run
    gpu_source: str | None = None

    @property
    def options(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("num_stages", "num_warps") if getattr(self, name) is not None}

    @property
    def outcome(self) -> str | None:
        if self.report is None:
            return None
        errors_first = sorted(self.report.findings, key=lambda finding: finding.severity)
        kinds = (finding.kind + " (latent)" * finding.details.get("latent", False) for finding in errors_first)
        words = [*dict.fromkeys(kinds), *["unchecked"] * bool(self.report.unchecked)]
        return ", ".join(words) or ("compiles" if self.compiled_only else "clean")

    @property
    def detail(self) -> str:
        findings, unchecked = (self.report.findings, self.report.unchecked) if self.report else ([], [])
        return "; ".join([*dict.fromkeys(map(_note, findings)), *(entry.reason for entry in unchecked[:1])])


def _note(finding: Finding) -> str:
    details = finding.details
    if "step" not in details:
        return f"line {finding.line}"
    why = f": {textwrap.shorten(details['diagnostic'], 70)}" if details["stage"] == "source" else ""
    return f"line {finding.line}, in {details['pass'] or details['step']}{why}"


@dataclass
class Sweep:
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
        from ..report.images import grid

        tones: dict[Any, str] = {}
        for cell in (cell for cell in self.cells if cell.report):
            assert cell.report is not None
            severities = {finding.severity for finding in cell.report.findings}
            other = "warning" if severities else "none" if cell.report.unchecked else "good"
            tones[cell.outcome] = "bad" if "error" in severities or tones.get(cell.outcome) == "bad" else other
        if not tones:
            return grid(self.pivot("gpu_error"), title or "The largest error on the GPU", self.source)
        return grid(self.pivot(), title or self.sentence, tone=tones.__getitem__)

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
        from ..report.display import table

        figure = self.heatmap("The outcome of each run" if "outcome" in self.table else None)._repr_html_()
        rows = table(self.table, self.source)._repr_html_()
        folded = f"<details{' open' * (len(self.cells) <= 6)}><summary>As a table</summary>{rows}</details>"
        return f"<p>{html.escape(self.sentence)}</p>{figure}{folded}"
