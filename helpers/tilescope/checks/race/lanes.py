"""Finds lanes of one store that bring different values to one address, of which a GPU keeps any one.

The element is followed like any garbage, so a slot that is there to take unwanted lanes is no finding.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...ir import Op
from ...ir.mlir.traits import ORDERED
from ...machine import dtypes
from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.memory import View
from ...machine.numba_loops import numba_loop
from ...model.diagnostics import Diagnostic
from ...sanitizer.examples import Examples
from ...sanitizer.shadow.memory import Shadows, Suspicion
from ...sanitizer.shadow.propagation import ShadowPropagation
from ...util.numerics import between_lanes
from ..base import Check
from .programs import KIND


@dataclass(eq=False)
class CollidingLanes(Check):
    """Poisons each contested element, so that a use of it is reported."""

    examples: Examples
    shadows: Shadows
    propagation: ShadowPropagation

    def __post_init__(self) -> None:
        self._codes: dict[tuple[Op, View], int] = {}

    def on_access(self, access: Access) -> None:
        if access.kind != "store" or access.op.name in ORDERED or not _may_collide(access):
            return
        assert access.value is not None
        shape = len(access.frame.rows), access.height * access.width
        index, mask = (
            np.require(access.full(each).reshape(shape), None, ["C", "W"]) for each in (access.index, access.mask)
        )
        firsts = np.empty(shape, np.int32)
        if not _first_lanes(index, mask, firsts):
            return
        values = access.full(access.flat(access.value.data)).reshape(shape)
        tolerance = between_lanes(dtypes.epsilon(access.element) if values.dtype.kind == "f" else 0)
        differing = tolerance.rejects(values, np.take_along_axis(values, firsts, 1))
        if differing.any():
            self._suspect(
                access, differing.reshape(-1, access.height, access.width), int(firsts.flat[differing.argmax()])
            )

    def _suspect(self, access: Access, lanes: Array, other: int) -> None:
        execution, key, count = self.execution, (access.op, access.view), self.examples.tally(KIND, access, lanes)

        def make() -> Suspicion:
            fields = self.examples.first(KIND, access, lanes)
            lane = fields["details"]["other_lane"] = [int(i) for i in np.unravel_index(other, access.shape)]
            fields["example"] += f", where lane {lane} stores another value"
            message = (
                f"lanes of this store write different values to one element of {access.view.name}, in no fixed order"
            )
            advice = "mask the lanes that are not meant to store; if they are all meant to count, use an atomic"
            places = [(execution.place(access.op), "")]
            return Suspicion(
                Diagnostic("race/lanes", "error", execution.launch.name, places, message, advice=advice, **fields)
            )

        if key not in self._codes:
            self._codes[key] = self.shadows.add(make())
        self.shadows.count(self._codes[key], count)
        self.propagation.mark_lanes_poisoned(access, lanes, self._codes[key])

    def finish(self) -> None:
        """Rows that are too long run into each other, and the last one leaves the tensor. That is one fault."""
        for (op, _), code in self._codes.items():
            if op in self.execution.memory.overrun:
                del self.shadows.suspicions[code]


def _may_collide(access: Access) -> bool:
    """Rules out the usual stores without a look at their lanes. An address that is garbage has its own finding."""
    if access.height * access.width == 1 or access.pointer.taint is not None:
        return False
    if access.contiguous and access.rows.shape[1] == access.height:
        return access.height > 1 and bool((access.rows[:, 1:] - access.rows[:, :-1]).min() < access.width)
    return access.bits[0].size > 1


def _first_lanes_in_numpy(index: Array, mask: Array, firsts: Array) -> bool:
    lanes = np.arange(index.shape[1])
    keys = np.where(mask, index, -1 - lanes)  # an inactive lane shares with none
    order = np.argsort(keys, 1, kind="stable")
    repeats = np.diff(np.take_along_axis(keys, order, 1), axis=1, prepend=-1 - len(lanes)) == 0
    np.put_along_axis(firsts, order, np.take_along_axis(order, np.maximum.accumulate(lanes * ~repeats, 1), 1), 1)
    return bool(repeats.any())


@numba_loop(_first_lanes_in_numpy)
def _first_lanes(index: Array, mask: Array, firsts: Array) -> bool:
    """Finds, for each lane, the first active lane of its program with the same index. Says if any two share one."""
    programs, lanes = index.shape
    bits = 1
    while 1 << bits < 2 * lanes:
        bits += 1
    table, met = np.empty(1 << bits, np.int32), False
    for p in range(programs):
        last, rising = -1, True
        for lane in range(lanes):
            firsts[p, lane] = lane
            if mask[p, lane]:
                last, rising = index[p, lane], rising and index[p, lane] > last
        if rising:
            continue
        table[:] = -1
        for lane in range(lanes):
            if mask[p, lane]:
                slot = np.int64((np.uint64(index[p, lane]) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits))
                while table[slot] >= 0 and index[p, table[slot]] != index[p, lane]:
                    slot = (slot + 1) & (len(table) - 1)
                if table[slot] < 0:
                    table[slot] = lane
                else:
                    firsts[p, lane], met = table[slot], True
    return met
