"""Executes a launch's sample of programs thread by thread, for the checks that need to know what the PTX does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..differential.sampling import Sample
from ..ir import Op
from ..machine.memory import Snapshot
from ..machine.threads.events import Fault, ThreadListener
from ..machine.threads.scheduler import OverBudget
from ..machine.threads.state import WARP, ThreadRun
from ..machine.tiles.plan import plan
from ..sanitizer.races.conflicts import Conflict, Conflicts
from ..sanitizer.races.lane_hazards import may_overtake
from ..sanitizer.races.threads import ThreadRace, ThreadRaces
from ..toolchain.compiler import Compiled
from ..util.errors import Unsupported
from .context import Context

_SAMPLE_BUDGET = 200_000  # in the units of the machine's table: just under a second
_PATIENCE = 10  # times as much, for a sample in which lanes hand values to each other with no barrier


@dataclass(frozen=True)
class ThreadResult:
    stored: Snapshot
    stopped: Unsupported | None  # why it did not end; a Fault if a GPU would not either


def run_threads(
    context: Context,
    sample: Sample,
    listeners: Sequence[ThreadListener],
    compiled: Compiled | None = None,
    bounded: bool = True,
    forgiving: bool = False,
) -> ThreadResult:
    """Memory must be as it was before the launch, and is left so."""
    memory, stopped = context.memory, None
    programs = sample.programs[0] if len(sample.programs) == 1 else [n for part in sample.programs for n in part]

    def configure(run: ThreadRun) -> None:
        if bounded and context.settings.compiler == "sample":
            run.budget = _SAMPLE_BUDGET * sample.patience
        run.listeners, run.forgiving = listeners, forgiving or bool(memory.overrun)

    try:
        context.execute_ptx(programs, configure, compiled=compiled, together=bool(plan(context.module).polling))
    except Unsupported as error:
        stopped = error
    finally:
        stored = memory.rewind()
    return ThreadResult(stored, stopped)


class FirstRun(NamedTuple):
    result: ThreadResult
    races: list[ThreadRace]
    suspect: Op | None  # an access that may lack a barrier, which the run stopped too soon to tell


def first_run(context: Context, sample: Sample) -> FirstRun:
    """Runs a sample's PTX and looks for races, for longer if a barrier is in doubt. Ask through `context.once`."""
    races = ThreadRaces(context.usage.is_written, context.conflicts.ordering.possible, sample.leaders)
    result = run_threads(context, sample, [races])
    if result.stopped is None or isinstance(result.stopped, Fault):
        return FirstRun(result, races.found, None)
    racing = {context.place(race.later.touch.instruction) for race in races.found}
    cleared = set(map(context.place, races.reached)) - racing
    suspect = next((op for op in context.once(_lane_hazards, sample) if context.place(op) not in cleared), None)
    if suspect is not None and isinstance(result.stopped, OverBudget) and sample.patience < _PATIENCE:
        sample.patience = _PATIENCE
        return first_run(context, sample)
    return FirstRun(result, races.found, suspect)


def _lane_hazards(context: Context, sample: Sample) -> list[Op]:
    """Finds the accesses that touch what another lane of their program did, with no barrier between."""
    usage, found = context.usage, dict[Op, None]()
    if not any(usage.is_read(each) and usage.is_written(each) for each in context.memory.allocations.values()):
        return []

    def judge(conflict: Conflict) -> None:
        if may_overtake(context.graph, conflict):
            found[conflict.access.op] = None

    conflicts = Conflicts(context.graph, usage, math.prod(context.launch.grid), WARP)
    conflicts.within_program.append(judge)
    try:
        context.execute(context.module, [conflicts], only=sample.programs)
    finally:
        context.memory.rewind()
    return list(found)
