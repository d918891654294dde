"""Finds two programs that touch one address, one of them writing, with no order between them.

Where two stores meet, the harm is a value that nobody can foresee. That is a warning until it reaches a result, since
it may lie in a slot that is there to take what is not wanted.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import Op
from ...ir.mlir.traits import READS, WRITES
from ...machine.access import Access
from ...machine.dtypes import WORDS, Array
from ...machine.memory import Allocation, View
from ...machine.paging import zeros
from ...model.diagnostics import Diagnostic
from ...sanitizer.examples import Examples
from ...sanitizer.races.conflicts import Conflict, Conflicts
from ...sanitizer.races.happens_before import Ordering
from ...sanitizer.shadow.memory import Shadows, Suspicion
from ...sanitizer.shadow.propagation import ShadowPropagation
from ...sanitizer.undefined import UndefinedBehaviour
from ..base import Check

KIND = "race"


@dataclass
class _Meeting:
    view: View
    fields: dict[str, Any]
    count: int = 0
    for_its_scope: bool = True  # it would be ordered if the atomics' scope spanned the GPU
    contested: Array | None = None  # the bytes on which two stores disagree, until this launch reads any of them

    def words(self, itemsize: int) -> Array:
        assert self.contested is not None
        return self.contested[: len(self.contested) // itemsize * itemsize].view(WORDS[itemsize])


def _verb(op: Op) -> str:
    return "loads" if op.name in READS else "stores" if op.name in WRITES else "updates"


def _ordered(conflict: Conflict, ordering: Ordering) -> Array:
    if not ordering.possible:
        return np.zeros(len(conflict.lanes), np.bool_)
    access = conflict.access
    rows = conflict.lanes // (access.height * access.width)
    _, firsts, inverse = np.unique(
        conflict.visits * len(access.frame.rows) + rows, return_index=True, return_inverse=True
    )
    questions = (conflict.visits, conflict.their_programs, access.frame.programs[rows])
    answers = map(ordering.ordered, *(array[firsts].tolist() for array in questions))
    return np.fromiter(answers, np.bool_)[inverse]


@dataclass(eq=False)
class ProgramRace(Check):
    """Reports the conflicts between programs that no release and acquire orders."""

    examples: Examples
    shadows: Shadows
    propagation: ShadowPropagation
    conflicts: Conflicts
    undefined: UndefinedBehaviour

    def __post_init__(self) -> None:
        self.ordering = self.conflicts.ordering
        self.conflicts.between_programs.append(self.on_conflict)
        self._meetings: dict[tuple[Op, Op, View, bool], _Meeting] = {}  # by earlier op, later op, tensor, equal values

    def on_access(self, access: Access) -> None:
        for meeting in self._meetings.values() if access.kind != "store" else ():
            at_stake = meeting.contested is not None and meeting.view.allocation is access.view.allocation
            if at_stake and access.gather(meeting.words(access.itemsize)).any():
                meeting.contested = None

    def on_conflict(self, conflict: Conflict) -> None:
        access = conflict.access
        if not self.ordering.polls.isdisjoint((access.op, conflict.earlier)):
            return
        unordered = ~_ordered(conflict, self.ordering)
        plain = conflict.earlier.name in WRITES or conflict.earlier.name in READS
        equal = self._equal(conflict) if plain and access.kind == "store" else np.False_
        for same, chosen in ((False, unordered & ~equal), (True, unordered & equal)):
            if chosen.any():
                key, lanes = (conflict.earlier, access.op, access.view, same), conflict.as_mask(chosen)
                rivals = conflict.lanes[chosen], conflict.their_programs[chosen], self.execution.place(conflict.earlier)
                count = self.examples.tally(KIND, access, lanes, rivals=rivals)
                if key not in self._meetings:
                    fields = self.examples.first(KIND, access, lanes)
                    other = self.execution.program(conflict.their_programs[np.argmax(chosen)])
                    fields["example"] += f", which program {other} {_verb(conflict.earlier)} too"
                    fields["details"]["other_program"] = list(other)
                    self._meetings[key] = _Meeting(access.view, fields)
                    if not same and conflict.earlier.name in WRITES and access.kind == "store":
                        self._meetings[key].contested = zeros(access.view.allocation.size, np.uint8)
                meeting = self._meetings[key]
                meeting.count += count
                unscoped = self.conflicts.unscoped
                meeting.for_its_scope &= unscoped is not None and bool(_ordered(conflict, unscoped)[chosen].all())
                if meeting.contested is not None:
                    words = meeting.words(access.itemsize)
                    words[access.full(access.index)[lanes]] = np.iinfo(words.dtype).max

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
        origins: dict[Allocation, object] = {}
        repeated = {
            op
            for earlier, later, _, same in self._meetings
            if same and earlier.name in WRITES
            for op in (earlier, later)
        }
        for (earlier, later, view, same), meeting in self._meetings.items():
            writer, other = (earlier, later) if later.name in READS or earlier.name in WRITES else (later, earlier)
            # Every program stores the same values and then reads them back.
            harmless = same or (other.name in READS and writer in repeated and other.number > writer.number)
            if same and other.name in READS:
                rule = "race/unchanged"
                message = f"one program stores, unchanged, elements of {view.name} that another loads"
                advice = "mask the store to each program's own share; it is harmless only while nothing changes"
            elif harmless:
                rule = "race/same-values"
                message = f"several programs store the same values to the same elements of {view.name}"
                advice = "mask the store to each program's own share; it is harmless only while the values agree"
            elif other.name in READS:
                rule = "race/write-read"
                message = f"one program writes elements of {view.name} that another loads, in no fixed order"
                advice = "write to a second buffer, split the work into two launches, or use an atomic"
            else:
                rule = "race/write-write"
                message = f"two programs write the same elements of {view.name}, in no fixed order"
                advice = "give each program its own elements, or use only atomics and initialise before the launch"
            ops = [(writer, "it is written here too"), (other, f"another program {_verb(other)} it here")]
            if meeting.for_its_scope:
                advice = 'give the atomics that order them scope="gpu": a narrower scope orders only one program'
                ops += [(op, "this atomic's scope is one program") for op in self.ordering.narrow]
            sites = frozenset({(earlier, view), (later, view)})
            fields = {"message": message, "advice": advice, "sites": sites, **meeting.fields}
            fields["origin"] = origins.setdefault(view.allocation, object())
            pending = meeting.contested is not None and not sites & self.undefined.overruns
            severity = "warning" if harmless or pending else "error"
            diagnostic = self.diagnostics.note(rule, severity, [view.allocation], ops, meeting.count, fields.copy)
            if pending:
                self._suspect(diagnostic, meeting)

    def _suspect(self, warning: Diagnostic, meeting: _Meeting) -> None:
        execution, allocation = self.execution, meeting.view.allocation
        error = dataclasses.replace(warning, severity="error", count=0, causes=[warning.origin], sites=frozenset())
        code = self.shadows.add(Suspicion(error))
        granule = execution.usage.granule(allocation)
        self.propagation.mark_poisoned(
            allocation.storage, np.flatnonzero(meeting.words(granule)) * granule, granule, code
        )
