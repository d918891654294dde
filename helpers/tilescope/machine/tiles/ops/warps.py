"""TTGIR: warp specialisation. A program's groups of warps take turns, each until an mbarrier blocks it."""

from __future__ import annotations

from ....ir import Op
from ....util.errors import Unsupported
from ...values import Value
from ..barriers import stuck
from ..frame import Frame
from ..interpreter import Running, run_block
from ..slots import Queue, Shared
from ..table import executes


@executes("ttg.warp_specialize")
def specialise(frame: Frame, op: Op, *captures: Value) -> Running[list[Value]]:
    shared, holder = Shared.of(frame), op.regions[1][0].ops[-1]
    if any(len(region) != 1 for region in (op.regions[0], *holder.regions)):
        raise Unsupported("a group of warps that returns early is not modelled", "early-return")
    captures = captures or tuple(frame.env[var] for var in holder.operands)  # later releases list them there
    default, own = run_block(frame, op.regions[0][0], ()), shared.queues
    groups = {default: own}
    for (block,) in holder.regions:
        task = run_block(Frame(frame.run, frame.batch, frame.rows, {}, frame.trip), block, captures)
        groups[task] = tuple(Queue(shared.programs) for _ in own)
    results: list[Value] = []
    shared.specialised = True
    while groups:
        before, pauses = (shared.arrivals, len(groups)), []
        for task, shared.queues in list(groups.items()):
            try:
                pauses.append(next(task))
            except StopIteration as end:
                results = end.value if task is default else results
                del groups[task]
        idle = before == (shared.arrivals, len(groups))
        if polls := [pause for pause in pauses if pause[0] in frame.run.plan.polling]:
            yield polls[0][0], idle and all(same for _, same in polls)
        elif idle:
            raise stuck(frame, pauses[0][0], int(frame.programs[0]))
    shared.queues, shared.specialised = own, False
    return results
