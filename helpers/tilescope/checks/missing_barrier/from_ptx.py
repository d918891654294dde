"""Finds missing barriers on NVIDIA's GPUs, by executing the PTX thread by thread.

A tile that is smaller than its program is loaded by several threads, and most of them throw their copy away. So a pair
that nothing orders counts only if, in a second run with that pair exchanged, the launch stores something else.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...differential.reruns import Reruns, ThreadResult
from ...differential.sampling import Sample
from ...ir.mlir.traits import ACCESSES
from ...machine.access import Access
from ...machine.memory import Allocation, View
from ...machine.programs import Programs
from ...machine.threads.scheduler import OverBudget
from ...machine.threads.state import WARP
from ...machine.tiles.table import CannotExecute
from ...machine.values import Value
from ...model.source import Place
from ...sanitizer.examples import VERBS, Examples
from ...sanitizer.races.threads import OtherOrder, Side, ThreadRace
from ..base import Check

KIND = "missing-barrier"
_MOST_RERUNS = 12


@dataclass(eq=False)
class MissingBarrier(Check):
    """Warns of unordered accesses by two threads, where their order changes the result."""

    examples: Examples
    reruns: Reruns

    def follow_up(self) -> None:
        for sample in self.reruns.samples if self.execution.has_ptx else ():
            self._examine(sample)

    def _examine(self, sample: Sample) -> None:
        execution, self._sample = self.execution, sample
        self.reruns.rewind()
        result, races, suspect = self.reruns.first_run(sample)
        groups = defaultdict[Hashable, list[ThreadRace]](list)
        for race in races:
            places = [execution.place(side.touch.instruction) for side in (race.earlier, race.later)]
            area = race.later.touch.area  # each batch has shared memory of its own
            if area.storage is None or self._strays_into(area).isdisjoint(places):
                groups[(*places, area.storage is None or area)].append(race)
        self._tried = self._noted = 0
        self._narrow(result, list(groups.values()))
        if suspect is not None and not self._noted and self.reruns.mode == "sample":
            longer = ", or use --compiler all" if isinstance(result.stopped, OverBudget) else ""
            reason = (
                "this touches what another lane did with no barrier between, and whether that is another thread's "
                f"is not known, since {result.stopped}; put tl.debug_barrier() before this line{longer}"
            )
            self.diagnostics.skip(CannotExecute(reason, suspect, "threads-unknown"), "launch/missing-barrier")

    def _strays_into(self, area: Allocation) -> set[Place]:
        """The lines that overrun some other tensor. Whether they land in this one is the allocator's whim."""
        return set(map(self.execution.place, self.execution.memory.overrun.difference(self.execution.usage.ops(area))))

    def _narrow(self, result: ThreadResult, groups: list[list[ThreadRace]]) -> None:
        """Mostly none of them matters, which one rerun shows."""
        if not groups or self._tried > _MOST_RERUNS or not self._matters(result, [r for each in groups for r in each]):
            return
        if len(groups) == 1:
            self._note(groups[0])
            return
        before, half = self._noted, len(groups) // 2
        self._narrow(result, groups[:half])
        self._narrow(result, groups[half:])
        if self._noted == before:  # only together, or the reruns ran out
            self._note(groups[0])

    def _matters(self, result: ThreadResult, races: list[ThreadRace]) -> bool:
        if any(race.other_order() is None for race in races):
            return True
        self._tried += 1
        other = self.reruns.run_threads(self._sample, [OtherOrder(races)], forgiving=True)
        before = self.execution.memory.before
        same = (
            np.array_equal(result.stored.get(key, before(key)), other.stored.get(key, before(key)))
            for key in {**result.stored, **other.stored}
        )
        return type(other.stopped) is not type(result.stopped) or not all(same)

    def _note(self, races: list[ThreadRace]) -> None:
        self._noted += 1
        race, row = max(((race, _farthest(race)) for race in races), key=lambda pair: _distance(*pair) >= WARP)
        first, second = race.earlier, race.later
        (their_program, theirs), (program, ours) = (race.geometry.name(_threads(s)[row]) for s in (first, second))
        before, now, area = first.touch.kind, second.touch.kind, second.touch.area
        offset = int(_offsets(second)[row])
        views = [view for view in self.execution.memory.views if view.allocation is area]
        view = next(
            (each for each in views if each.holds(np.array(offset // each.itemsize))), views[0] if views else None
        )
        details: dict[str, Any] = {"program": list(self.execution.program(program)), "threads": [theirs, ours]}
        details["instructions"] = [side.touch.instruction.text for side in (first, second)]
        fields: dict[str, Any] = {"advice": f"put tl.debug_barrier() between the {before} and the {now}"}
        if view is None:
            what, name = f"byte {offset % (area.size // race.geometry.blocks)} of shared memory", "shared memory"
            if not self.execution.compiled.spec.is_gluon:
                fields["advice"] = "the compiler left this barrier out: try another release, and report it to Triton"
        else:
            fields |= self._drawn(races, view)
            details |= {"tensor": view.name, "index": view.coordinates(offset // view.itemsize)}
            what, name = f"{view.name}{details['index']}", view.name
        other = f"thread {theirs}"
        if their_program != program:
            other += f" of program {self.execution.program(their_program)}"
            fields["advice"] = "put tl.debug_barrier() before the atomic that releases: one thread does that for all"
        line = self.execution.place(first.touch.instruction)[1]
        fields |= {
            "message": f"this {now} may overtake another thread's {before} of the same elements of {name}",
            "example": f"in program {self.execution.program(program)}, thread {ours} {VERBS[now]} {what}, which "
            f"{other} {VERBS[before]} in line {line}, with no barrier between",
            "details": {**fields.get("details", {}), **details},
        }
        places = [
            (second.touch.instruction, f"this {now} is unordered too"),
            (first.touch.instruction, f"the earlier {before}"),
        ]
        count = sum(len(each.later.rows) for each in races)
        rule = "missing-barrier/shared-memory" if view is None else "missing-barrier/threads"
        self.diagnostics.note(rule, "warning", [view and area], places, count, fields.copy)

    def _drawn(self, races: list[ThreadRace], view: View) -> dict[str, Any]:
        """The picture, and the accesses of the source that are meant."""
        execution, sides = self.execution, (races[0].earlier, races[0].later)
        places = [execution.place(side.touch.instruction) for side in sides]
        ops = [op for op in execution.graph.ops if op.name in ACCESSES and execution.place(op) in places]
        every = [race.later.touch.offsets[race.later.rows, None] + race.later.columns for race in races]
        starts = np.unique(np.concatenate([each.reshape(-1) for each in every]) // view.itemsize) * view.itemsize
        frame, lanes = Programs(0, np.zeros(1, np.int64)), np.ones((1, len(starts)), np.bool_)
        pointer, op = Value(starts[None] + view.allocation.address), [*ops, execution.module.kernel][0]
        access = Access(frame, op, sides[1].touch.kind, view, f"i{8 * view.itemsize}", starts.shape, pointer, lanes)
        self.examples.tally(KIND, access, access.mask)
        return {**self.examples.first(KIND, access, access.mask), "sites": frozenset((op, view) for op in ops)}


def _threads(side: Side) -> Any:
    return side.touch.threads[side.rows]


def _offsets(side: Side) -> Any:
    return side.touch.offsets[side.rows] + side.columns[:, 0]


def _distance(race: ThreadRace, row: Any = slice(None)) -> Any:
    """At least 32 for threads of different warps, which make the plainest example."""
    return _threads(race.earlier)[row] ^ _threads(race.later)[row]


def _farthest(race: ThreadRace) -> int:
    return int(np.argmax(_distance(race) >= WARP))
