"""Trap: a GPU would end the kernel here, and its script would get an error."""

from __future__ import annotations

from ..ir import Op
from ..util.errors import Unsupported


class Trap(Unsupported):
    """Nothing after it can be executed."""

    def __init__(self, reason: str, op: Op, program: int, cause: str, advice: str = "") -> None:
        super().__init__(reason, cause)
        self.op, self.program, self.advice = op, program, advice
