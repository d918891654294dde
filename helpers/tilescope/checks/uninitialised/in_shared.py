"""Finds a Gluon kernel's reads of shared or tensor memory that nothing wrote."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from ...ir import Op
from ...machine.dtypes import Array
from ...machine.programs import Programs
from ...machine.values import Value
from ...model.diagnostics import Diagnostic
from ...sanitizer.shadow.memory import Shadows, Suspicion
from ...sanitizer.shadow.propagation import PoisonSource, PoisonUse
from ...sanitizer.shadow.taint import Taints
from ...sanitizer.undefined import UndefinedBehaviour
from ..base import Check


@dataclass(eq=False)
class UnwrittenShared(Check):
    """Taints the lanes of such a read, so that a use of them is reported."""

    taints: Taints
    shadows: Shadows
    undefined: UndefinedBehaviour

    def on_unwritten_shared_read(self, frame: Programs, op: Op, buffer: Op, lanes: Array, result: Value) -> None:
        def source() -> PoisonSource:
            row, *lane = map(int, np.unravel_index(np.argmax(lanes), lanes.shape))
            return PoisonSource(
                functools.partial(self._suspect, op, buffer, self.execution.program(frame.programs[row]), lane)
            )

        result.add_taint(lanes, self.taints.bit("unwritten", op, source, buffer))

    def _suspect(self, read: Op, buffer: Op, program: tuple[int, ...], lane: list[int], use: PoisonUse) -> int:
        execution = self.execution
        self.undefined.possible = True
        place, allocated = execution.place(read), execution.place(buffer)

        def make() -> Suspicion:
            memory = "tensor memory" if buffer.name == "ttng.tmem_alloc" else "shared memory"
            diagnostic = Diagnostic(
                "uninitialised/shared-memory",
                "error",
                execution.launch.name,
                [(place, ""), (execution.place(use.op), use.remark), (allocated, "allocated here, without contents")],
                f"this reads {memory} that nothing wrote, and it reaches a result",
                f"program {program} reads element {lane} of the tile",
                "write these elements first, or read the slot that was written",
                {"program": list(program), "lane": lane},
                origin=allocated,
            )
            return Suspicion(diagnostic)

        return self.shadows.suspect((place, execution.place(use.op), allocated), make)
