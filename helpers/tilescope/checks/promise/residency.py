"""Finds programs that wait for each other and do not all fit on the card at once."""

from __future__ import annotations

import math

from ...ir import Op
from ...toolchain.targets import target
from ..base import Check


class Residency(Check):
    """Reports a loop that waits for a program which a GPU could not start."""

    def __post_init__(self) -> None:
        self._stall: tuple[Op, int] | None = None

    def on_stall(self, loop: Op, resident: int) -> None:
        self._stall = loop, resident

    def follow_up(self) -> None:
        """The launch has ended once all its programs could start, so a lack of room is all that held it up."""
        if self._stall is None:
            return
        (loop, resident), count = self._stall, math.prod(self.execution.launch.grid)
        card = target(self.execution.compiled.arch).card
        fields = {
            "message": "this loop waits for a program that cannot start until a waiting one ends, so a GPU hangs",
            "example": f"the grid has {count:,} programs, and one {card} holds at most {resident:,} of them at once",
            "advice": "launch no more programs than the card has processors and loop over the work, "
            "or wait only for programs with lower ids, or split the kernel into two launches",
            "details": {"programs": count, "resident": resident},
        }
        self.diagnostics.note("promise/residency", "error", ["residency"], [(loop, "")], resident, fields.copy)
