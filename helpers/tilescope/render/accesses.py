"""Draws the picture that a finding carries: its accesses over the tensor, its errors, or the pipeline's timeline."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import ConnectionPatch, Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from ..model.findings import Finding
from ..model.outcome import ON_CPU, Array
from ..sanitizer.footprint import GUILTY
from ..util.errors import TilescopeError
from .errors import error_maps, folded_axes
from .figure import BLUE, INK, MUTED, RED, Figure
from .timeline import timeline

_GUILT = {  # the title, and what red means
    "out-of-bounds": ("Line {line} reaches outside {name}", "accessed, but outside the tensor"),
    "uninitialised": ("The red elements of {name} have no defined value", "no defined value"),
    "race": ("Programs race for the same elements of {name}", "also used by another program"),
    "missing-barrier": (
        "Threads share elements of {name} with no barrier",
        "also used by another thread",
    ),
    "int-overflow": ("An overflow in line {line} sends accesses to {name} astray", "reached by an overflowed address"),
    "numeric": ("A NaN, overflow or division by zero in line {line} spoils {name}", "spoilt value"),
}
_COLOURS = ["#ffffff", "#d5dbe3", BLUE, RED]
_THIN = 4  # cells of the overview


def picture(finding: Finding, title: str | None = None, axes: tuple[str, str] | None = None) -> Figure:
    """`axes` names a tensor's rows and columns."""
    if finding.picture is None:
        raise TilescopeError(f"this {finding.kind} finding has no picture")
    if finding.picture["type"] == "timeline":
        return timeline(finding, finding.picture, title)
    if finding.picture["type"] == "errors":
        title = title or f"Where the comparison in line {finding.line} finds its errors"
        return error_maps({"Actual against expected": finding.picture}, finding.details["shape"], title, axes)
    return _footprint(finding, finding.picture, title, axes)


def _axis_names(data: dict[str, Any]) -> tuple[str, str]:
    shape = data["shape"]
    if data["flat"]:
        return "elements from the tensor's start", ""
    if data.get("axis") is None:
        return folded_axes(shape)
    if len(shape) == 2:
        return ("row", "column") if data["axis"] == 0 else ("column", "row")
    later = shape[data["axis"] + 1 :]
    across = "last axis" if len(later) == 1 else "the later axes, as one"
    return f"index along axis {data['axis']}", across if math.prod(later) == data["pitch"] else "position in memory"


def _footprint(finding: Finding, data: dict[str, Any], title: str | None, axes: tuple[str, str] | None) -> Figure:
    cells, flat, close_up = _codes(data["cells"]), data["flat"], data.get("close_up")
    name = data["tensor"] if " " in data["tensor"] else f"the tensor “{data['tensor']}”"
    heading, guilt = _GUILT[finding.kind]
    down, across = axes or _axis_names(data)
    down += "\n(those far away are drawn at the edge)" if data["clipped"] else ""
    magnified = bool(close_up) and _is_thin(data)
    with Figure.canvas((2.5 if flat else 4.3) + 0.2 * magnified) as figure:
        body, key = figure.subfigures(2, height_ratios=[figure.get_figheight() - 1.3, 0.7])
        plot, *beside = body.subplots(1, 1 + magnified, squeeze=False, gridspec_kw={"wspace": 0.08})[0]
        extent = _draw(plot, data, cells, data["rows"], (0, data["pitch"]), clip=False)
        # Red cells get an edge, so that a single thin one still shows.
        guilty = np.ma.masked_not_equal(cells.T if flat else cells, GUILTY)
        x, y = np.linspace(*extent[:2], guilty.shape[1] + 1), np.linspace(extent[3], extent[2], len(guilty) + 1)
        plot.pcolor(x, y, guilty, cmap=ListedColormap([RED]), edgecolor=RED, linewidth=1.2, clip_on=False, zorder=3)
        plot.spines[:].set_visible(False)
        plot.set(**({"xlabel": down} if flat else {"xlabel": across, "ylabel": down}))
        codes = set(np.unique(cells))
        for inset in beside:
            codes |= set(np.unique(_magnify(plot, inset, data)))
        labels = [
            "other memory",
            "the rest of the tensor",
            data.get("fine", "harmless part of the same accesses"),
            guilt,
        ]
        handles = [Patch(fill=False, edgecolor=INK, linewidth=1.8, label=f"{name}, shape {data['shape']}")]
        handles += [Patch(facecolor=_COLOURS[code], edgecolor=MUTED, label=labels[code]) for code in sorted(codes)]
        if data.get("partial"):
            handles.append(Patch(visible=False, label="(only the first accesses are drawn)"))
        key.legend(handles=handles, loc="center left", ncols=2, frameon=False, fontsize=9, borderpad=0)
    title = title or heading.format(name=name, line=finding.line)
    panel = {
        **data.get("live", {}),
        "name": f"{name}, shape {data['shape']}",
        "source": "A dark frame is the tensor's edge",
    }
    spec = {"panels": [panel], "codes": labels, "colours": _COLOURS, "axes": ("", down) if flat else (down, across)}
    return Figure(figure, title, [ON_CPU], f"{title}. {finding.example}", cells=spec.copy if "live" in data else None)


def _codes(rows: list[str]) -> Array:
    return np.array([[int(code) for code in row] for row in rows])


def _draw(
    plot: Any, data: dict[str, Any], cells: Array, rows: Sequence[int], columns: Sequence[int], clip: bool
) -> tuple[int, int, int, int]:
    """Draws cells and the tensor's outline, and gives their left, right, bottom and top. A vector lies down."""
    if data["flat"]:
        cells, extent, outline = cells.T, (rows[0], rows[1], 1, 0), (data["height"], 1)
        plot.set(yticks=[])
    else:
        extent, outline = (columns[0], columns[1], rows[1], rows[0]), (data.get("width", data["pitch"]), data["height"])
    colours = ListedColormap(_COLOURS)
    plot.imshow(cells, cmap=colours, vmin=0, vmax=3, aspect="auto", interpolation="nearest", extent=extent)
    edge = Rectangle((0, 0), *outline, fill=False, edgecolor=INK, linewidth=1.8, clip_on=clip, zorder=4)
    plot.add_patch(edge)
    plot.set(xlim=extent[:2], ylim=extent[2:])
    for axis in (plot.xaxis,) if data["flat"] else (plot.xaxis, plot.yaxis):
        axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 1.6, 2, 3.2, 4, 6.4, 8, 10]))
        axis.set_major_formatter("{x:,.0f}")
    return extent


def _is_thin(data: dict[str, Any]) -> bool:
    """Whether, along an axis that is pooled, the first guilty stretch is a sliver or ends within the close-up."""
    close_up, (down, across) = data["close_up"], data["pooling"]
    overview, window = (_codes(part["cells"]) == GUILTY for part in (data, close_up))
    row, column = close_up["first"]
    r, c = (row - data["rows"][0]) // down, column // across
    i, j = row - close_up["top"], column - close_up["left"]
    lines = (down, overview[:, c], window[i:, j]), (across, overview[r], window[i, j:])
    return any(step > 1 and (coarse.sum() <= _THIN or not fine.all()) for step, coarse, fine in lines)


def _magnify(overview: Any, plot: Any, data: dict[str, Any]) -> Array:
    """Draws the close-up, tied to its place in the overview, and gives its cells."""
    close_up, flat = data["close_up"], data["flat"]
    cells, top, left = _codes(close_up["cells"]), close_up["top"], close_up["left"]
    extent = _draw(plot, data, cells, (top, top + len(cells)), (left, left + cells.shape[1]), clip=True)
    plot.vlines(range(*extent[:2]), *extent[2:], color="white", linewidth=0.5)
    plot.hlines(range(extent[3], extent[2]), *extent[:2], color="white", linewidth=0.5)
    plot.set(xlabel=overview.get_xlabel())
    plot.yaxis.tick_right()
    plot.set_title("Close-up of the ringed place: one cell is one element", loc="left", fontsize=9, pad=11)
    overview.set_title("Overview: one cell stands for many elements", loc="left", fontsize=9, pad=11)
    row, column = close_up["first"]
    place = (row + 0.5, 0.5) if flat else (column + 0.5, row + 0.5)
    overview.plot(*place, "o", markersize=16, markerfacecolor="none", color=INK, clip_on=False, zorder=5)
    for corner in (0, 0), (0, 1):
        tie = ConnectionPatch(place, corner, overview.transData, plot.transAxes, shrinkA=8, color=MUTED, linestyle=":")
        tie.set_in_layout(False)
        plot.figure.add_artist(tie)
    return cells
