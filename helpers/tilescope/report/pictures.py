"""Draws the picture that a finding carries: its accesses over the tensor, or the pipeline's timeline."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from ..checks.findings import Finding
from ..errors import TilescopeError
from ..outcome import ON_CPU
from .figures import BLUE, INK, MUTED, ORANGE, PAPER, RED, Figure

_GUILT = {
    "out-of-bounds": "outside the tensor",
    "uninitialised": "undefined",
    "race": "also touched by another program",
    "missing-barrier": "also touched by another thread",
    "int-overflow": "wrapped address",
    "numeric": "spoilt value",
}
_TRIPS = 4


def picture(finding: Finding, title: str | None = None) -> Figure:
    if finding.picture is None:
        raise TilescopeError(f"this {finding.kind} finding has no picture")
    draw = _footprint if finding.picture["type"] == "footprint" else _timeline
    return draw(finding, finding.picture, title)


def _footprint(finding: Finding, data: dict[str, Any], title: str | None) -> Figure:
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
        plot.set_xlabel(f"element offset, modulo {data['pitch']}" if data["flat"] else "innermost axis")
        plot.set_ylabel(
            f"memory, in rows of {data['pitch']:,}" + (" (far rows at the edge)" if data["clipped"] else "")
        )
        for axis in (plot.xaxis, plot.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True))
        handles = [Patch(facecolor=colours[code], edgecolor=MUTED, label=labels[code]) for code in np.unique(cells)]
        handles.append(Patch(fill=False, edgecolor=INK, linewidth=1.8, label="from its first to its last row"))
        plot.legend(handles=handles, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9)
    title = title or f"Red marks the elements of {name} behind the finding at line {finding.line}"
    return Figure(figure, title, [ON_CPU], f"{title}. {finding.example}")


def _timeline(finding: Finding, data: dict[str, Any], title: str | None) -> Figure:
    events = _opening(data["events"])
    rows = {tuple(event["row"]): event["label"] for event in sorted(events, key=lambda event: event["row"])}
    height = {row: i for i, row in enumerate(rows)}
    starts: dict[Any, int] = {}
    for time, event in enumerate(events):
        starts.setdefault(event["trip"], time)
    labels = [*rows.values(), *(f"{early['tensor']}, in global memory" for early in data["early"])]
    with Figure.canvas(1.9 + 0.36 * len(labels)) as figure:
        plot = figure.subplots()
        for time, event in enumerate(events):
            y = height[tuple(event["row"])]
            if event["action"] in ("fill", "begin-read"):
                closer = "landed" if event["action"] == "fill" else "end-read"
                same = (
                    t
                    for t, e in enumerate(events)
                    if t > time and (e["action"], e["op"], e["row"]) == (closer, event["op"], event["row"])
                )
                colour, shift = (BLUE, -0.17) if event["action"] == "fill" else (ORANGE, 0.17)
                plot.barh(y + shift, next(same, len(events)) - time, 0.32, left=time, color=colour, edgecolor="white")
            elif event["action"] in ("read", "store"):
                plot.plot(time, y + 0.17, "o" if event["action"] == "read" else "s", color=INK, markersize=4)
            if event["conflict"]:
                plot.plot(time, y, "X", color=RED, markersize=13, markeredgecolor="white")
        for y, early in enumerate(data["early"], len(rows)):
            _draw_hoisted(plot, y, early, events, starts)
        edges = [time - 0.5 for time in starts.values()] + [len(events)]
        for i in range(0, len(starts), 2):
            plot.axvspan(edges[i], edges[i + 1], color=PAPER, zorder=0)
        names = ["before the loop" if trip is None else f"iteration {trip}" for trip in starts]
        plot.set_xticks([(a + b) / 2 for a, b in zip(edges, edges[1:])], names, color=INK, fontsize=9)
        plot.set_yticks(range(len(labels)), labels, color=INK, fontsize=9)
        plot.set(xlim=(-0.5, max(len(events), 1)), ylim=(len(labels) - 0.3, -0.6))
        plot.tick_params(length=0)
        kinds = {
            "fill": Patch(color=BLUE, label="copy in flight"),
            "begin-read": Patch(color=ORANGE, label="dot in flight"),
        }
        kinds["read"] = Line2D([], [], marker="o", color=INK, linestyle="", markersize=4, label="read")  # type: ignore[assignment]
        handles: list[Any] = [handle for action, handle in kinds.items() if any(e["action"] == action for e in events)]
        handles.append(Line2D([], [], marker="X", color=RED, linestyle="", markersize=9, label="conflict"))
        plot.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize=9)
    title = title or "The first program's shared memory, in the order of its ops; the cross marks the broken dependence"
    return Figure(figure, title, [ON_CPU], f"{title}. {finding.example}")


def _opening(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The prologue and the first few iterations. A pipeline repeats itself after those."""
    conflict = next((event["trip"] or 0 for event in events if event["conflict"]), 0)
    last, inside = max(_TRIPS - 1, min(conflict + 1, 8)), False
    for time, event in enumerate(events):
        if (event["trip"] is None and inside) or (event["trip"] or 0) > last:
            return events[:time]
        inside |= event["trip"] is not None
    return events


def _draw_hoisted(
    plot: Any, y: int, early: dict[str, Any], events: list[dict[str, Any]], starts: dict[Any, int]
) -> None:
    """An arrow from the store to the copy that should have come after it. It points back in time."""
    copies = (
        t
        for t, e in enumerate(events)
        if (e["action"], e["trip"], e["line"]) == ("fill", early["issued"], early["load"])
    )
    issued = next(copies, starts.get(early["issued"], 0))
    stored = max(starts.get(early["stored"], len(events) - 1), issued) + 1
    if issued < len(events):
        plot.plot(
            [issued] * 2,
            [y, sorted({tuple(e["row"]) for e in events}).index(tuple(events[issued]["row"]))],
            ":",
            color=RED,
        )
    plot.annotate("", (issued + 0.3, y), (stored, y), arrowprops={"arrowstyle": "->", "color": RED})
    plot.plot(issued, y, "X", color=RED, markersize=13, markeredgecolor="white")
    plot.plot(stored, y, "s", color=INK, markersize=6)
    note = f"  the store at line {early['store']} comes after the copy for line {early['load']}"
    plot.text(stored, y, note, va="center", fontsize=9, clip_on=True)
