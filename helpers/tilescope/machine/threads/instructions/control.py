"""Branches, exits, and calls to what the driver provides. The parser has inlined all other calls."""

from __future__ import annotations

import numpy as np

from ....ir.ptx.model import Instruction, Register
from ....util.errors import Unsupported
from ...dtypes import Array
from .. import spaces
from ..operands import address, reader
from ..scheduler import Turn
from ..state import Threads
from ..table import Action, instruction

_MOST_PRINTED = 512  # bytes of arguments


@instruction("bra", "(?:.uni)?")
def branch(i: Instruction, name: str) -> Action:
    (target,) = i.operands[0].targets
    return lambda t: target


@instruction("brx", ".idx(?:.uni)?")
def branch_by_table(i: Instruction, name: str) -> Action:
    index, targets = reader(i.operands[0], "u32"), np.array([label.targets[0] for label in i.operands[1].targets])
    return lambda t: targets.take(index(t), mode="clip")


@instruction("ret exit", "(?:.uni)?")
def leave(i: Instruction, name: str) -> Action:
    return lambda t: Turn.EXIT


@instruction("trap")
def trap(i: Instruction, name: str) -> Action:
    def act(t: Threads) -> None:
        raise t.fault("it traps", t.active[0])

    return act


@instruction("fence membar", r"(?:.[\w:]+)*")
@instruction("setmaxnreg griddepcontrol prefetch prefetchu nanosleep pmevent discard applypriority", r"(?:.[\w:]+)*")
def nothing(i: Instruction, name: str) -> Action:
    """Each instruction takes effect at once here, launches never overlap, and there are no caches."""
    return lambda t: None


@instruction("call", "(?:.uni)?", 30)
def call(i: Instruction, name: str) -> Action:
    callee = next(each.name for each in i.operands if isinstance(each, Register))
    if callee not in ("vprintf", "__assertfail"):
        raise Unsupported(f"the PTX function {callee} is not modelled", f"ptx-function:{callee}")
    places = [address(each) for each in i.operands[-1].items[:2]]

    def act(t: Threads) -> None:
        threads = t.active
        text, values = (spaces.load(t, "local", threads, t.chosen(each(t)), 8).view(np.int64)[:, 0] for each in places)
        if callee == "__assertfail":
            raise t.fault(f"device-side assert triggered: {_string(t, text[0])}", threads[0])
        start = int(values[0]) - spaces.WINDOWS["local"]
        printed = t.local.words(1).reshape(t.count, -1)[:, max(start, 0) :][threads, :_MOST_PRINTED]
        for listener in t.run.listeners:
            listener.on_print(i, _string(t, text[0]), printed, threads)

    return act


def _string(t: Threads, at: Array) -> str:
    module = t.run.areas[0]
    return module.words(1)[int(at) - module.address :].tobytes().partition(b"\0")[0].decode(errors="replace")
