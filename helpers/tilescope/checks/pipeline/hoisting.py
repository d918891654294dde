"""Finds a load that is issued before a store to its address, which precedes it in the source.

Both runs list their accesses. For each element that a load reads, count the program's earlier stores to it: the
counts must be the same in the TTGIR as in the TTIR, whatever the values were.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import Location, Op
from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.events import Listener, SlotEvent
from ...machine.memory import Allocation, View
from ...machine.programs import Programs
from ...machine.usage import Usage
from ...sanitizer.diagnostic_log import DiagnosticLog
from .slot_hazards import SlotHazards


@dataclass
class _Entry:
    op: Op
    view: View
    is_load: bool
    trip: int | None
    slot: int | None
    keys: Array  # program and byte address, as one number for each active lane


class History(Listener):
    """Lists in order the stores, and the loads at the `moved` locations, on allocations that have both."""

    def __init__(self, usage: Usage, moved: set[tuple[Location, ...]]) -> None:
        self._usage, self._moved = usage, moved
        self.entries: dict[Allocation, list[_Entry] | None] = {}
        self._slots: dict[Op, int] = {}

    def fresh(self) -> History:
        return History(self._usage, self._moved)

    def is_at_risk(self, allocation: Allocation) -> bool:
        moved = any(other.location in self._moved for other in self._usage.ops(allocation))
        return moved and self._usage.is_written(allocation)

    def on_shared_access(self, frame: Programs, event: SlotEvent) -> None:
        if event.action == "fill":
            self._slots[event.op] = event.slot

    def on_access(self, access: Access) -> None:
        allocation, op = access.view.allocation, access.op
        if allocation not in self.entries:
            self.entries[allocation] = [] if self.is_at_risk(allocation) else None
        entries = self.entries[allocation]
        if entries is not None and (access.kind != "load" or op.location in self._moved):
            keys = access.index * access.itemsize + access.frame.programs[:, None, None] * allocation.size
            keys = access.full(keys)[access.full(access.mask)]
            granule = self._usage.granule(allocation)
            keys = (keys[:, None] + np.arange(0, access.itemsize, granule)).ravel()
            entries.append(_Entry(op, access.view, access.kind == "load", access.frame.trip, self._slots.get(op), keys))


@dataclass
class _Reads:
    """One source load's lanes, sorted by key and then by time."""

    keys: Array
    stores: Array  # how many stores to the key came before
    entries: Array
    last_store: Array  # the entry of the latest of them


def _reads(entries: list[_Entry], location: tuple[Location, ...]) -> _Reads:
    chosen = [i for i, entry in enumerate(entries) if not entry.is_load or entry.op.location == location]
    keys = np.concatenate([np.zeros(0, np.int64), *(entries[i].keys for i in chosen)])
    order = np.argsort(keys, kind="stable")
    keys, which = keys[order], np.repeat(np.array(chosen, np.int64), [len(entries[i].keys) for i in chosen])[order]
    is_load = np.array([entry.is_load for entry in entries], np.bool_)[which]
    before: Array = np.cumsum(~is_load) - ~is_load
    stores = before - before[np.searchsorted(keys, keys)]
    latest = which[np.maximum.accumulate(np.arange(len(keys)) * ~is_load)]
    return _Reads(keys[is_load], stores[is_load], which[is_load], latest[is_load])


def compare(source: History, issued: History, hazards: SlotHazards, log: DiagnosticLog) -> None:
    """Reports the loads that the TTGIR issues before a store which precedes them in the source."""
    for allocation, wanted in source.entries.items():
        actual = issued.entries.get(allocation)
        if wanted and actual:
            for location in dict.fromkeys(entry.op.location for entry in wanted if entry.is_load):
                _compare_load(wanted, actual, location, hazards, log)


def _compare_load(
    wanted: list[_Entry], actual: list[_Entry], location: Any, hazards: SlotHazards, log: DiagnosticLog
) -> None:
    execution, should = hazards.execution, _reads(wanted, location)
    if not should.stores.any():
        return
    did = _reads(actual, location)
    # Pair the n-th read of a key with the n-th. Where the compiler repeats a load, each read appears k times.
    start, stop = (np.searchsorted(should.keys, should.keys, side) for side in ("left", "right"))
    their_start, their_stop = (np.searchsorted(did.keys, should.keys, side) for side in ("left", "right"))
    repeats, odd = np.divmod(their_stop - their_start, stop - start)
    paired = np.flatnonzero((repeats > 0) & (odd == 0))
    partner = (their_start + (np.arange(len(start)) - start) * repeats)[paired]
    early = did.stores[partner] < should.stores[paired]
    if not early.any():
        return
    first = np.argmin(should.entries[paired[early]])
    mine, theirs = paired[early][first], partner[early][first]
    load, store, copy = wanted[should.entries[mine]], wanted[should.last_store[mine]], actual[did.entries[theirs]]
    view = load.view
    number, byte = divmod(int(should.keys[mine]), view.allocation.size)
    program, index = execution.program(number), view.coordinates(byte // view.itemsize)
    slot = "" if copy.slot is None else f" into slot {copy.slot}"

    def describe() -> dict[str, Any]:
        lines = {"load": execution.place(load.op)[1], "store": execution.place(store.op)[1]}
        trips = {"needed": load.trip, "issued": copy.trip, "stored": store.trip, "slot": copy.slot}
        return {
            "message": f"this load from {view.name} is issued before a store that it must follow",
            "example": f"program {program} needs {view.name}{index} {_when(load.trip)}; "
            f"it is stored {_when(store.trip)}, but was fetched{slot} {_when(copy.trip, 'before')}",
            "details": {
                "program": list(program),
                "tensor": view.name,
                "index": index,
                "iteration": load.trip,
                "slot": copy.slot,
            },
            "picture": hazards.timeline(({**lines, **trips, "tensor": view.name},)),
        }

    ops = [(load.op, "this load is issued too early as well"), (store.op, "the store that should come first")]
    log.note("pipeline/early-load", "error", [view.allocation], ops, int(early.sum()), describe)


def _when(trip: int | None, side: str = "outside") -> str:
    return f"{side} the loop" if trip is None else f"in iteration {trip}"
