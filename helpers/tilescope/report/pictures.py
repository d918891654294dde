"""Draws the picture that a finding carries: its accesses over the tensor, or the pipeline's timeline."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from ..checks.findings import Finding
from ..errors import TilescopeError
from ..outcome import ON_CPU
from .figures import BLUE, INK, MUTED, RED, Figure
from .timeline import timeline

_GUILT = {
    "out-of-bounds": "outside the tensor",
    "uninitialised": "undefined",
    "race": "also touched by another program",
    "missing-barrier": "also touched by another thread",
    "int-overflow": "wrapped address",
    "numeric": "spoilt value",
}


def picture(finding: Finding, title: str | None = None, axes: tuple[str, str] | None = None) -> Figure:
    """`axes` names a tensor's rows and columns."""
    if finding.picture is None:
        raise TilescopeError(f"this {finding.kind} finding has no picture")
    if finding.picture["type"] == "timeline":
        return timeline(finding, finding.picture, title)
    return _footprint(finding, finding.picture, title, axes)


def _axis_names(data: dict[str, Any]) -> tuple[str, str]:
    if data["flat"]:
        return f"offset, in rows of {data['pitch']:,}", "offset in the row"
    if data.get("axis") is None:
        return "leading axes, flattened", "last axis"
    return f"index along axis {data['axis']}", "offset in memory from there"


def _footprint(finding: Finding, data: dict[str, Any], title: str | None, axes: tuple[str, str] | None) -> Figure:
    cells = np.array([[int(code) for code in row] for row in data["cells"]])
    (top, bottom), name, guilt = data["rows"], data["tensor"], _GUILT[finding.kind]
    colours = ["white", "#d5dbe3", BLUE, RED]
    labels = ["not the tensor's", f"{name}, shape {data['shape']}", data.get("fine", "touched by this access"), guilt]
    with Figure.canvas(3.5) as figure:
        plot = figure.subplots()
        extent = (0, data["columns"], bottom, top)
        plot.imshow(
            cells, cmap=ListedColormap(colours), vmin=0, vmax=3, aspect="auto", interpolation="nearest", extent=extent
        )
        plot.add_patch(
            Rectangle((0, 0), data["pitch"], data["height"], fill=False, edgecolor=INK, linewidth=1.8, clip_on=False)
        )
        down, across = axes or _axis_names(data)
        plot.set(xlabel=across, ylabel=down + (" (far rows at the edge)" if data["clipped"] else ""))
        for axis in (plot.xaxis, plot.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 1.6, 2, 3.2, 4, 6.4, 8, 10]))
        handles = [Patch(facecolor=colours[code], edgecolor=MUTED, label=labels[code]) for code in np.unique(cells)]
        handles.append(Patch(fill=False, edgecolor=INK, linewidth=1.8, label="the tensor's rows"))
        plot.legend(handles=handles, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9)
    title = title or f"Red marks the elements of {name} behind the finding at line {finding.line}"
    return Figure(figure, title, [ON_CPU], f"{title}. {finding.example}")
