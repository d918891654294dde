"""Listens to the marks of a kernel as it is executed, and notes the outcomes of their sites."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import Module, Op
from ...ir.mlir.traits import PROBE
from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.events import Listener
from ...machine.programs import Programs
from ...machine.values import Value
from ...model.coverage import EVERYTHING, FALSE, REACHED, TRUE

Mark = dict[str, Any]  # as `marking.py` labelled it, with the `constant` that the compiler found, if it found one
_UNMARKED = "tilescope-unmarked:"


def unmarked(printed: str) -> set[str]:
    """Names the files of the functions that were compiled to run lane by lane, where no mark can be."""
    lines = (line.removeprefix(_UNMARKED) for line in printed.splitlines() if line.startswith(_UNMARKED))
    return {json.loads(line)["file"] for line in lines}


@functools.lru_cache(maxsize=256)
def _marks(module: Module) -> tuple[dict[Op, Mark], dict[Op, Mark]]:
    """Reads the marks, and finds for each boundary check its access. One that was optimised away has none."""
    marks, checked = {}, {}
    for block in (block for op in module.root.walk() for region in op.regions for block in region):
        since: dict[str, Op] = {}  # the last op of each name, since the last mark
        for op in block.ops:
            since[op.name] = op
            if op.name == "tt.print" and op.attrs["prefix"].startswith(PROBE):
                mark = marks[op] = json.loads(bytes.fromhex(op.attrs["prefix"].removeprefix(PROBE)))
                if mark["event"] == "after" and mark["op"] in since:
                    checked[since[mark["op"]]] = mark
                elif mark["event"] == "after":
                    mark["event"] = "gone"
                since = {}
    return marks, checked


class Outcomes(Listener):
    """Adds to `seen`, which has the outcomes of each function's sites under the name of its file."""

    def __init__(self, module: Module, seen: dict[str, list[int]]) -> None:
        self._marks, self._checked = _marks(module)
        self._seen = seen
        self._sizes: dict[int, int] = {}  # by a batch's first program
        self._inside: dict[int, dict[tuple[str, int], Array]] = {}  # likewise: who has begun a trip of each loop

    def on_batch_start(self, frame: Programs) -> None:
        self._sizes[frame.first], self._inside[frame.first] = len(frame.rows), {}

    def on_batch_end(self, frame: Programs) -> None:
        del self._sizes[frame.first], self._inside[frame.first]

    def on_probe(self, frame: Programs, op: Op, operands: Sequence[Value]) -> None:
        mark = self._marks[op]
        seen, site = self._seen[mark["file"]], mark["site"]
        if seen[site] == EVERYTHING:
            return
        seen[site] |= REACHED
        match mark["event"]:
            case "truth" if operands:
                seen[site] |= _truths(operands[0].data)
            case "truth":
                truth = mark.get("none") if mark["constant"] is None else mark["constant"]
                seen[site] |= 0 if truth is None else TRUE if truth else FALSE
            case "loop":
                self._begun(frame, mark)[frame.rows] = False
            case "trip":
                begun = self._begun(frame, mark)
                seen[site] |= TRUE | FALSE * bool(begun[frame.rows].any())
                begun[frame.rows] = True
            case "gone":  # nothing may be said of it
                for each in (site, *(part for _, part in mark["axes"])):
                    seen[each] = EVERYTHING

    def on_access(self, access: Access) -> None:
        if (mark := self._checked.get(access.op)) is None:
            return
        seen = self._seen[mark["file"]]
        if access.guard is None:  # there are no axes to check, or the compiler has proved that the tile is inside
            seen[mark["site"]] |= TRUE * mark["sure"]
            return
        inside = access.guard.data
        seen[mark["site"]] |= _truths(inside)
        for axis, site in mark["axes"]:  # a tile that is wholly outside counts for every axis
            others = tuple(each + 1 for each in range(inside.ndim - 1) if each != axis % (inside.ndim - 1))
            seen[site] |= REACHED | _truths(np.asarray(inside.any(others)))

    def _begun(self, frame: Programs, mark: Mark) -> Array:
        loops, key = self._inside[frame.first], (mark["file"], mark["site"])
        if key not in loops:
            loops[key] = np.zeros(self._sizes[frame.first], np.bool_)
        return loops[key]


def _truths(lanes: Array) -> int:
    count = np.count_nonzero(lanes)
    return TRUE * bool(count) | FALSE * bool(count < lanes.size)
