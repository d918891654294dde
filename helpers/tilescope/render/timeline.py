"""Draws a pipeline's timeline: iterations across, slots of shared memory down, and the conflict marked."""

from __future__ import annotations

import itertools
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..model.findings import Finding
from ..model.outcome import ON_CPU
from .figure import BLUE, INK, ORANGE, PAPER, RED, Figure

_TRIPS = 4
_CROSS: Any = {"marker": "X", "color": RED, "markersize": 12, "markeredgecolor": "white", "linestyle": ""}
_READ: Any = {"marker": "o", "color": INK, "markersize": 4, "linestyle": ""}
_FLIGHTS = {
    "fill": ("landed", BLUE, "being filled"),
    "begin-read": ("end-read", ORANGE, "being read in the background"),
}

Event = dict[str, Any]


def timeline(finding: Finding, data: dict[str, Any], title: str | None) -> Figure:
    trips, events = _laid_out(data["events"])
    rows = {tuple(event["row"]): event["label"] for event in sorted(events, key=lambda event: event["row"])}
    for event in events:
        event["y"] = list(rows).index(tuple(event["row"]))
    labels = [*rows.values(), *(f"{early['tensor']}, in global memory" for early in data["early"])]
    with Figure.canvas(2.1 + 0.42 * len(labels)) as figure:
        plot = figure.subplots()
        for position, event in enumerate(events):
            _draw(plot, event, events[position + 1 :], len(trips))
        for y, early in enumerate(data["early"], len(rows)):
            _draw_hoisted(plot, y, early, events, trips)
        for column in range(0, len(trips), 2):
            plot.axvspan(column, column + 1, color=PAPER, zorder=0)
        names = ["before the loop" if trip is None else f"iteration {trip}" for trip in trips]
        plot.set_xticks([column + 0.5 for column in range(len(trips))], names, color=INK, fontsize=9)
        plot.set_yticks(range(len(labels)), labels, color=INK, fontsize=9)
        plot.set(xlim=(0, len(trips)), ylim=(len(labels) - 0.4, -0.6))
        plot.set_xlabel("time, in the kernel's first program")
        plot.set_ylabel("shared-memory buffers", fontsize=9, labelpad=8)
        plot.tick_params(length=0)
        actions = {event["action"] for event in events}
        handles: list[Any] = [
            Patch(color=c, label=name) for action, (_, c, name) in _FLIGHTS.items() if action in actions
        ]
        handles += [
            Line2D([], [], label="read or written at once", **_READ),
            Line2D([], [], label="conflict", **_CROSS),
        ]
        plot.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize=9)
    if data["early"]:
        title = title or "A load runs ahead of the store whose value it needs"
    title = title or "A buffer is used again before the last operation on it has finished"
    return Figure(figure, title, [ON_CPU], f"{title}. {finding.example}")


def _laid_out(recorded: list[Event]) -> tuple[list[int | None], list[Event]]:
    """The prologue and the first few iterations, each one unit wide. Only slots with async ops are kept."""
    busy = {tuple(event["row"]) for event in recorded if event["action"] in _FLIGHTS}
    conflict = next((event["trip"] or 0 for event in recorded if event["conflict"]), 0)
    trips: list[int | None] = []
    events: list[Event] = []
    for trip, group in itertools.groupby((e for e in recorded if tuple(e["row"]) in busy), lambda e: e["trip"]):
        if trip in trips or (trips and trip is None) or (trip or 0) > max(_TRIPS - 1, min(conflict + 1, 8)):
            break
        members = list(group)
        events += [{**event, "x": len(trips) + (i + 1.5) / (len(members) + 1.5)} for i, event in enumerate(members)]
        trips.append(trip)
    return trips or [None, 0, 1], events


def _draw(plot: Any, event: Event, later: list[Event], end: int) -> None:
    x, y = event["x"], event["y"]
    if event["action"] in _FLIGHTS:
        closer, colour, _ = _FLIGHTS[event["action"]]
        closing = (e for e in later if (e["action"], e["op"], e["y"]) == (closer, event["op"], y) and "closes" not in e)
        last = next(closing, {"x": end})
        last["closes"] = True
        # Consecutive dots overlap, so they take turns at two heights.
        shift = -0.22 if event["action"] == "fill" else 0.04 + 0.24 * ((event["trip"] or 0) % 2)
        plot.barh(y + shift, last["x"] - x, 0.23, left=x, color=colour, edgecolor="white")
    elif event["action"] in ("read", "store"):
        plot.plot(x, y - 0.22, **_READ)
    if event["conflict"]:
        plot.plot(x, y - 0.1, **_CROSS)


def _draw_hoisted(plot: Any, y: int, early: Event, events: list[Event], trips: list[int | None]) -> None:
    """An arrow from the store to the copy that should have come after it. It points back in time."""

    def column(trip: int | None) -> int:
        return trips.index(trip) if trip in trips else len(trips) - 1

    wanted = "fill", early["issued"], early["load"]
    copy = next((event for event in events if (event["action"], event["trip"], event["line"]) == wanted), None)
    issued = copy["x"] if copy else column(early["issued"]) + 0.3
    stored = max(column(early["stored"]) + 0.15, issued + 0.25)
    if copy:
        plot.plot([issued, issued], [y, copy["y"] - 0.22], ":", color=RED)
    plot.annotate("", (issued + 0.04, y), (stored, y), arrowprops={"arrowstyle": "->", "color": RED})
    plot.plot(issued, y, **_CROSS)
    plot.plot(stored, y, "s", color=INK, markersize=6)
    note = f"  line {early['store']} stores, too late for the load in line {early['load']}"
    plot.text(stored, y, note, va="center", fontsize=9, clip_on=True)
