"""cp.async, and the groups in which asynchronous instructions are waited for."""

from __future__ import annotations

import numpy as np

from ....ir.ptx.model import Instruction, Register
from .. import flights, spaces
from ..events import Touch
from ..operands import address, reader
from ..state import Threads
from ..table import Action, instruction


@instruction("cp", r".async.c[ag].shared(?:::cta)?.global(?:.L2::\w+)*", 36)
def copy(i: Instruction, name: str) -> Action:
    """A fourth operand says how many of the bytes are read. The rest become zero."""
    target, source, size = address(i.operands[0]), address(i.operands[1]), i.operands[2].value
    limit = next((each for each in i.operands[3:4] if not isinstance(each, Register) or each.bits == 32), i.operands[2])
    if any(isinstance(each, Register) and each.bits == 1 for each in i.operands[3:]):
        raise ValueError(i.operands)
    wanted = reader(limit, "u32")

    def act(t: Threads) -> None:
        into, out_of, counts = (t.each(read(t)) for read in (target, source, wanted))

        def work(log: list[Touch]) -> None:
            threads = t.active
            data, whole = np.zeros((len(threads), size), np.uint8), counts[threads] >= size
            data[whole] = spaces.load(t, "global", threads[whole], out_of[threads[whole]], size)
            rows, columns = np.nonzero((np.arange(size) < counts[threads, None]) & ~whole[:, None])
            data[rows, columns] = spaces.load(t, "global", threads[rows], out_of[threads[rows]] + columns, 1)[:, 0]
            spaces.store(t, "shared", threads, into[threads], data, log)

        flights.issue(t, "cp.async", work, t.run.late_fills)

    return act


def _queue(i: Instruction) -> str:
    return "wgmma" if i.opcode.startswith("wgmma") else "bulk" if "bulk" in i.modifiers else "cp.async"


@instruction("cp", ".async(?:.bulk)?.commit_group", 2)
@instruction("wgmma", ".commit_group.sync.aligned", 2)
def commit(i: Instruction, name: str) -> Action:
    queue = _queue(i)
    return lambda t: flights.commit(t, queue)


@instruction("cp", ".async(?:.bulk)?.wait_(?:all|group(?:.read)?)", 15)
@instruction("wgmma", ".wait_group.sync.aligned", 15)
def wait(i: Instruction, name: str) -> Action:
    queue, pending = _queue(i), i.operands[0].value if i.operands else -1
    return lambda t: flights.wait(t, queue, pending)
