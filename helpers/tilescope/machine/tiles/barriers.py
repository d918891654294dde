"""mbarriers: a phase ends once it has had all its arrivals and all its bytes.

For blocking, an async op arrives as soon as it is issued. Hardware may be that quick, so a deadlock here is one that
can happen. For hazards, the op stays in flight until a wait has seen its phase end.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...ir import Op
from ...util.errors import Unsupported
from ..dtypes import Array
from ..traps import Trap
from ..values import Value
from .frame import Frame
from .slots import Queue, Shared
from .table import CannotExecute


class Deadlock(Trap):
    """A wait on an mbarrier that nothing can end."""


class Barrier(Queue):
    """`issued` counts the phases that have ended, and `done` those that a wait has seen."""

    def __init__(self, programs: int) -> None:
        super().__init__(programs)
        self.count, self.missing, self.bytes = (np.zeros(programs, np.int64) for _ in range(3))
        self._tracked: dict[Queue, tuple[Array, Array]] = {}  # tickets of other queues: this phase's, and the last's

    def reset(self, frame: Frame, count: int) -> None:
        """A fresh barrier is in phase 0. Tickets only rise, so move on to an even one."""
        rows = frame.rows
        self.issued[rows] = (self.issued[rows] + 2) // 2 * 2
        Shared.of(frame).wait(frame, self, self.issued[rows])
        self.count[rows], self.missing[rows], self.bytes[rows] = count, count, 0
        for now, ended in self._tracked.values():
            now[rows] = ended[rows] = 0

    def track(self, frame: Frame, queue: Queue) -> None:
        """The end of this phase also means that all that the queue holds so far is complete."""
        now, _ = self._tracked.setdefault(queue, (np.zeros_like(self.done), np.zeros_like(self.done)))
        now[frame.rows] = queue.issued[frame.rows]

    def arrive(self, frame: Frame, arrivals: int = 1, bytes: int = 0) -> None:
        """`bytes` are announced if positive, and delivered if negative."""
        rows = frame.rows
        self.missing[rows] -= arrivals
        self.bytes[rows] += bytes
        if (self.missing[rows] < 0).any():
            raise Unsupported(
                "more arrivals on an mbarrier than its phase expects are not modelled", "mbarrier-arrivals"
            )
        full = rows[(self.missing[rows] == 0) & (self.bytes[rows] == 0)]
        self.issued[full] += 1
        self.missing[full] = self.count[full]
        for now, ended in self._tracked.values():
            ended[full] = now[full]
        Shared.of(frame).arrivals += 1

    def blocks(self, frame: Frame, parity: Value) -> Array:
        """A wait for the other parity means the last phase, and returns at once."""
        return np.asarray(self.issued[frame.rows] % 2 == parity.data & 1)

    def observe(self, frame: Frame) -> None:
        shared = Shared.of(frame)
        shared.wait(frame, self, self.issued[frame.rows])
        for queue, (_, ended) in self._tracked.items():
            shared.wait(frame, queue, ended[frame.rows])


def where(frame: Frame, predicate: Value, *values: Value) -> Iterator[tuple[Frame, list[Value]]]:
    """The programs for which `predicate` holds, if there are any, with their part of each value."""
    if predicate.data.all():
        yield frame, list(values)
    elif predicate.data.any():
        positions = np.flatnonzero(predicate.data)
        yield frame.subset(positions, ()), [value.take(positions) for value in values]


def barriers(
    frame: Frame, desc: Value, predicate: Value | None, *values: Value, fresh: bool = False
) -> Iterator[tuple[Frame, Barrier, list[Value]]]:
    """The programs for which `predicate` holds, grouped by the mbarrier that they name."""
    shared = Shared.of(frame)
    for slot, positions in shared.slots(frame, desc):
        if predicate is not None:
            positions = positions[frame.each(predicate.data)[positions]]
        if not positions.size:
            continue
        if fresh and slot.barrier is None:
            slot.barrier = Barrier(shared.programs)
        if not isinstance(slot.barrier, Barrier):
            raise Unsupported("an mbarrier that was not initialised is not modelled", "mbarrier-uninitialised")
        yield frame.subset(positions, ()), slot.barrier, [value.take(positions) for value in values]


def in_cluster(frame: Frame) -> bool:
    """A program of several blocks has an mbarrier in each, and they count only their own share of the bytes."""
    attrs = frame.run.plan.module.root.attrs
    return bool(attrs.get("ttg.num-ctas", attrs.get("triton_gpu.num-ctas", 1)) > 1)


def stuck(frame: Frame, op: Op, program: int) -> Unsupported:
    if in_cluster(frame):
        return CannotExecute("this use of an mbarrier by a cluster of blocks is not modelled", op, "cluster-mbarrier")
    advice = "check the barrier's count, the bytes that it expects and the parity of the wait"
    return Deadlock(
        "deadlock: this waits for a phase of an mbarrier that nothing will complete", op, program, "deadlock", advice
    )
