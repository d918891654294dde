"""Executes a launch's sample of programs thread by thread, for the checks that need to know what the PTX does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.errors import Unsupported
from ..core.progress import Progress
from ..machine.memory import Snapshot
from ..machine.threads import launching
from ..machine.threads.events import ThreadListener
from ..machine.tiles.plan import plan
from ..toolchain.compiler import Compiled
from .context import Context
from .thread_races import Race, Races

_SAMPLE_BUDGET = 200_000  # in the units of the machine's table: just under a second


@dataclass(frozen=True)
class ThreadResult:
    stored: Snapshot
    stopped: Unsupported | None  # why it did not end; a Fault if a GPU would not either


def run_threads(
    context: Context,
    listeners: Sequence[ThreadListener],
    compiled: Compiled | None = None,
    bounded: bool = True,
    forgiving: bool = False,
) -> ThreadResult:
    """Memory must be as it was before the launch, and is left so."""
    launch, compiled, memory, stopped = context.launch, compiled or context.compiled, context.memory, None
    programs = context.sample[0] if len(context.sample) == 1 else [n for part in context.sample for n in part]
    try:
        parameters = context.arguments.parameters(compiled)
        run = launching.prepare(compiled, launch.grid, memory, parameters, context.settings.limits)
        run.budget = _SAMPLE_BUDGET if bounded and context.settings.compiler == "sample" else run.budget
        with Progress(f"Running the threads of {launch.name}", len(programs), "programs") as progress:
            run.listeners, run.tick = listeners, progress.advance
            run.forgiving = forgiving or bool(memory.overrun)
            launching.launch(run, programs, together=bool(plan(context.module).polling))
    except Unsupported as error:
        stopped = error
    finally:
        stored = memory.rewind()
    return ThreadResult(stored, stopped)


def first_run(context: Context) -> tuple[ThreadResult, list[Race]]:
    """Ask for it through `context.once`."""
    races = Races(context.usage.is_written, context.conflicts.ordering.possible)
    return run_threads(context, [races]), races.found
