"""race: two programs touch one address, one of them writing, with no order between them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..analysis.conflicts import Conflict
from ..analysis.context import Context
from ..ir import Op
from ..ir.traits import LOADS, STORES
from ..machine.dtypes import Array
from ..machine.memory import View
from .base import Check

KIND = "race"


@dataclass
class _Meeting:
    view: View
    fields: dict[str, Any]
    count: int = 0


def _verb(op: Op) -> str:
    return "loads" if op.name in LOADS else "stores" if op.name in STORES else "updates"


class Race(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.ordering = context.conflicts.ordering
        context.conflicts.between_programs.append(self.judge)
        self._meetings: dict[tuple[Op, Op, View, bool], _Meeting] = {}  # by earlier op, later op, tensor, equal values

    def judge(self, conflict: Conflict) -> None:
        access = conflict.access
        if not self.ordering.polls.isdisjoint((access.op, conflict.earlier)):
            return
        unordered = ~self._ordered(conflict)
        plain = conflict.earlier.name in STORES or conflict.earlier.name in LOADS
        equal = self._equal(conflict) if plain and access.kind == "store" else np.False_
        for same, chosen in ((False, unordered & ~equal), (True, unordered & equal)):
            if chosen.any():
                key, lanes = (conflict.earlier, access.op, access.view, same), conflict.as_mask(chosen)
                count = self.examples.tally(KIND, access, lanes)
                if key not in self._meetings:
                    fields = self.examples.first(KIND, access, lanes)
                    other = self.context.program(conflict.their_programs[np.argmax(chosen)])
                    fields["example"] += f", which program {other} {_verb(conflict.earlier)} too"
                    fields["details"]["other_program"] = list(other)
                    self._meetings[key] = _Meeting(access.view, fields)
                self._meetings[key].count += count

    def _ordered(self, conflict: Conflict) -> Array:
        if not self.ordering.possible:
            return np.zeros(len(conflict.lanes), np.bool_)
        access = conflict.access
        rows = conflict.lanes // (access.height * access.width)
        _, firsts, inverse = np.unique(
            conflict.visits * len(access.frame.rows) + rows, return_index=True, return_inverse=True
        )
        questions = (conflict.visits, conflict.their_programs, access.frame.programs[rows])
        answers = map(self.ordering.ordered, *(array[firsts].tolist() for array in questions))
        return np.fromiter(answers, np.bool_)[inverse]

    def _equal(self, conflict: Conflict) -> Array:
        """Whether this store leaves the value as it is. An earlier store is in memory, unless it is of this access."""
        access = conflict.access
        bits = access.full(access.bits).ravel()
        theirs = access.words[access.full(access.index).ravel()[conflict.lanes]]
        now = conflict.visits >= conflict.first_visit
        rows = conflict.visits[now] - conflict.first_visit
        theirs[now] = bits[rows * access.height * access.width + conflict.their_lanes[now]]
        return np.asarray(bits[conflict.lanes] == theirs)

    def finish(self) -> None:
        repeated = {
            op
            for earlier, later, _, same in self._meetings
            if same and earlier.name in STORES
            for op in (earlier, later)
        }
        for (earlier, later, view, same), meeting in self._meetings.items():
            writer, other = (earlier, later) if later.name in LOADS or earlier.name in STORES else (later, earlier)
            # Every program stores the same values and then reads them back.
            harmless = same or (other.name in LOADS and writer in repeated and other.number > writer.number)
            if same and other.name in LOADS:
                message = f"one program stores, unchanged, elements of {view.name} that another loads"
                advice = "mask the store to each program's own share; it is harmless only while nothing changes"
            elif harmless:
                message = f"several programs store the same values to the same elements of {view.name}"
                advice = "mask the store to each program's own share; it is harmless only while the values agree"
            elif other.name in LOADS:
                message = f"one program writes elements of {view.name} that another loads, in no fixed order"
                advice = "write to a second buffer, split the work into two launches, or use an atomic"
            else:
                message = f"two programs write the same elements of {view.name}, in no fixed order"
                advice = "give each program its own elements, or use only atomics and initialise before the launch"
            sites = frozenset({(earlier, view), (later, view)})
            fields = {"message": message, "advice": advice, "sites": sites, **meeting.fields}
            ops = [(writer, "it is written here too"), (other, f"another program {_verb(other)} it here")]
            self.facts.note(
                KIND, "warning" if harmless else "error", [view.allocation], ops, meeting.count, fields.copy
            )
