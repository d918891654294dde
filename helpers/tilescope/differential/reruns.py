"""Executes a sample of a launch's programs again, from the memory that the launch began with."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..ir import Op
from ..machine.execution import Execution
from ..machine.memory import Snapshot
from ..machine.threads.events import Fault, ThreadListener
from ..machine.threads.scheduler import OverBudget
from ..machine.threads.state import WARP, ThreadRun
from ..machine.tiles.plan import plan
from ..sanitizer.races.conflicts import Conflict, Conflicts
from ..sanitizer.races.happens_before import Ordering
from ..sanitizer.races.lane_hazards import may_overtake
from ..sanitizer.races.threads import ThreadRace, ThreadRaces
from ..toolchain.compiler import Compiled
from ..util.errors import Unsupported
from .behaviours import Behaviours
from .sampling import Coverage, Sample, Sampler

_SAMPLE_BUDGET = 200_000  # in the units of the machine's table: just under a second
_PATIENCE = 10  # times as much, for a sample in which lanes hand values to each other with no barrier


@dataclass(frozen=True)
class ThreadResult:
    """Holds what a run of the PTX stored."""

    stored: Snapshot
    stopped: Unsupported | None  # why it did not end; a Fault if a GPU would not either


class FirstRun(NamedTuple):
    """Holds a sample's first run thread by thread, and the races in it."""

    result: ThreadResult
    races: list[ThreadRace]
    suspect: Op | None  # an access that may lack a barrier, which the run stopped too soon to tell


class Reruns:
    """Chooses the programs to execute again, rewinds memory for them, and shares their runs between the checks."""

    def __init__(self, execution: Execution, mode: str, coverage: Coverage, programs: int, ordering: Ordering) -> None:
        """`mode` is the value of `--compiler`."""
        self._execution, self._ordering, self.mode, self.coverage = execution, ordering, mode, coverage
        self.behaviours = self._no_behaviours()
        self.sampler = Sampler(execution.compiled, self.behaviours, coverage, programs, mode)
        self._result: Snapshot | None = None
        self._first_runs: dict[Sample, FirstRun] = {}
        if self.sampler.may_be_due:
            execution.memory.remember()

    @functools.cached_property
    def samples(self) -> list[Sample]:
        """Lists the programs that are due to be followed through the stages. Ask once the launch has been executed."""
        return self.sampler.samples(self._rehearse)

    def rewind(self) -> Snapshot:
        """Puts memory back as it was before the launch, and gives the launch's result.

        If nobody asked memory to remember before the launch, it stays as the launch left it.
        """
        if self._result is None:
            self._execution.memory.remember()
            self._result = self._execution.memory.rewind()
        return self._result

    def restore(self) -> None:
        """Gives memory the launch's result again, after the last rerun."""
        if self._result is not None:
            self._execution.memory.rewind()
            self._execution.memory.restore(self._result)

    def run_threads(
        self,
        sample: Sample,
        listeners: Sequence[ThreadListener],
        compiled: Compiled | None = None,
        bounded: bool = True,
        forgiving: bool = False,
    ) -> ThreadResult:
        """Executes a sample's PTX. Memory must be as it was before the launch, and is left so."""
        execution, memory, stopped = self._execution, self._execution.memory, None
        programs = sample.programs[0] if len(sample.programs) == 1 else [n for part in sample.programs for n in part]

        def configure(run: ThreadRun) -> None:
            if bounded and self.mode == "sample":
                run.budget = _SAMPLE_BUDGET * sample.patience
            run.listeners, run.forgiving = listeners, forgiving or bool(memory.overrun)

        try:
            execution.execute_ptx(programs, configure, compiled=compiled, together=bool(plan(execution.module).polling))
        except Unsupported as error:
            stopped = error
        finally:
            stored = memory.rewind()
        return ThreadResult(stored, stopped)

    def first_run(self, sample: Sample) -> FirstRun:
        """Runs a sample's PTX once for all who ask, and looks for races, for longer if a barrier is in doubt."""
        if sample not in self._first_runs:
            self._first_runs[sample] = self._look_for_races(sample)
        return self._first_runs[sample]

    def _look_for_races(self, sample: Sample) -> FirstRun:
        execution, place = self._execution, self._execution.place
        races = ThreadRaces(execution.usage.is_written, self._ordering.possible, sample.leaders)
        result = self.run_threads(sample, [races])
        if result.stopped is None or isinstance(result.stopped, Fault):
            return FirstRun(result, races.found, None)
        cleared = set(map(place, races.reached)) - {place(race.later.touch.instruction) for race in races.found}
        suspect = next((op for op in execution.once(_lane_hazards, sample) if place(op) not in cleared), None)
        if suspect is not None and isinstance(result.stopped, OverBudget) and sample.patience < _PATIENCE:
            sample.patience = _PATIENCE
            return self._look_for_races(sample)
        return FirstRun(result, races.found, suspect)

    def _no_behaviours(self) -> Behaviours:
        execution = self._execution
        return Behaviours(execution.module, execution.arguments.values(execution.module), execution.launch.grid)

    def _rehearse(self, programs: list[range], max_trips: int) -> Behaviours | None:
        behaviours = self._no_behaviours()
        self.rewind()
        try:
            self._execution.execute(self._execution.module, [behaviours], only=programs, max_trips=max_trips)
        except Unsupported:  # they cannot end without some of the others
            return None
        finally:
            self._execution.memory.rewind()
        return behaviours


def _lane_hazards(execution: Execution, sample: Sample) -> list[Op]:
    """Finds the accesses that touch what another lane of their program did, with no barrier between."""
    usage, found = execution.usage, dict[Op, None]()
    if not any(usage.is_read(each) and usage.is_written(each) for each in execution.memory.allocations.values()):
        return []

    def on_conflict(conflict: Conflict) -> None:
        if may_overtake(execution.graph, conflict):
            found[conflict.access.op] = None

    conflicts = Conflicts(execution.graph, usage, math.prod(execution.launch.grid), WARP)
    conflicts.within_program.append(on_conflict)
    try:
        execution.execute(execution.module, [conflicts], only=sample.programs)
    finally:
        execution.memory.rewind()
    return list(found)
