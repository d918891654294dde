"""Draws the picture that a finding carries: its accesses over the tensor, or the pipeline's timeline."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from ..checks.findings import Finding
from ..checks.footprint import GUILTY
from ..errors import TilescopeError
from ..outcome import ON_CPU
from .figures import BLUE, INK, MUTED, RED, Figure
from .timeline import timeline

_GUILT = {  # the title, and what red means
    "out-of-bounds": ("Where line {line} leaves {name}", "outside the tensor"),
    "uninitialised": ("The elements of {name} that have no defined value", "undefined"),
    "race": ("Where programs meet on {name}", "also touched by another program"),
    "missing-barrier": ("Where the threads of one program meet on {name}", "also touched by another thread"),
    "int-overflow": ("Where the addresses from line {line} land, seen from {name}", "wrapped address"),
    "numeric": ("The elements of {name} that line {line} spoils", "spoilt value"),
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
        return f"offset from the start of {data['tensor']}, in elements", ""
    if data.get("axis") is None:
        return "leading axes, flattened", "last axis"
    later = data["shape"][data["axis"] + 1 :]
    across = "last axis" if len(later) == 1 else "later axes, flattened"
    return f"index along axis {data['axis']}", across if math.prod(later) == data["pitch"] else "offset in memory"


def _footprint(finding: Finding, data: dict[str, Any], title: str | None, axes: tuple[str, str] | None) -> Figure:
    cells = np.array([[int(code) for code in row] for row in data["cells"]])
    (top, bottom), name, (heading, guilt), flat = data["rows"], data["tensor"], _GUILT[finding.kind], data["flat"]
    colours = ["white", "#d5dbe3", BLUE, RED]
    fine = data.get("fine", "fine lanes of those accesses")
    labels = ["not the tensor's", f"the rest of {name}", fine, guilt]
    down, across = axes or _axis_names(data)
    down += " (far ones at the edge)" if data["clipped"] else ""
    with Figure.canvas(1.9 if flat else 3.5) as figure:
        plot = figure.subplots()
        if flat:  # a vector reads better lying down
            cells, extent, outline = cells.T, (top, bottom, 1, 0), (data["height"], 1)
            plot.set(xlabel=down, yticks=[])
        else:
            extent, outline = (0, data["pitch"], bottom, top), (data["pitch"], data["height"])
            plot.set(xlabel=across, ylabel=down)
        plot.imshow(
            cells, cmap=ListedColormap(colours), vmin=0, vmax=3, aspect="auto", interpolation="nearest", extent=extent
        )
        # Red cells get an edge, so that a single thin one still shows.
        x, y = np.linspace(*extent[:2], cells.shape[1] + 1), np.linspace(extent[3], extent[2], len(cells) + 1)
        guilty = np.ma.masked_not_equal(cells, GUILTY)
        plot.pcolor(x, y, guilty, cmap=ListedColormap([RED]), edgecolor=RED, linewidth=1.2, clip_on=False, zorder=3)
        plot.set(xlim=extent[:2], ylim=extent[2:])
        plot.spines[:].set_visible(False)
        plot.add_patch(Rectangle((0, 0), *outline, fill=False, edgecolor=INK, linewidth=1.8, clip_on=False, zorder=4))
        for axis in (plot.xaxis,) if flat else (plot.xaxis, plot.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 1.6, 2, 3.2, 4, 6.4, 8, 10]))
        handles = [Patch(fill=False, edgecolor=INK, linewidth=1.8, label=f"{name}, shape {data['shape']}")]
        handles += [Patch(facecolor=colours[code], edgecolor=MUTED, label=labels[code]) for code in np.unique(cells)]
        note = "The first accesses only" if data.get("partial") else None
        plot.legend(handles=handles, title=note, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9)
    title = title or heading.format(name=name, line=finding.line)
    return Figure(figure, title, [ON_CPU], f"{title}. {finding.example}")
