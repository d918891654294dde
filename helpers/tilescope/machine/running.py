"""`run`: executes one launch on copies of its tensors, with no checks."""

from __future__ import annotations

import math
from typing import Any

from ..errors import TilescopeError
from ..launch import Launch
from ..limits import Limits
from ..modes import unobserved
from ..outcome import ON_CPU, Outcome, summarise
from ..progress import Progress
from ..toolchain.compiler import Compiled, compile_edited
from ..toolchain.portable import describe
from .binding import Arguments
from .events import Listener
from .frame import SCHEDULES, Run
from .interpreter import execute
from .memory import Memory
from .plan import plan


@unobserved()
def run(
    launch: Launch,
    triton: str | None = None,
    arch: str | None = None,
    *,
    stage: str = "ttir",
    schedule: str = "earliest",
    edit: tuple[str, str] | None = None,
    limits: Limits | None = None,
) -> Outcome:
    """`stage` is `ttir`, what the source means, or `ttgir`, what the compiler made of it.

    In TTGIR, async ops take effect when they are issued (`earliest`) or when they are waited for (`latest`): the two
    extremes of what is legal. `mixed` has the earliest copies into shared memory and the latest reads of it, which is
    the worst case for a slot that is refilled too soon. `edit=(old, new)` replaces text in the TTGIR first.
    """
    if stage not in ("ttir", "ttgir") or schedule not in SCHEDULES:
        raise TilescopeError(f"stage is ttir or ttgir, and schedule earliest, latest or mixed; not {stage}, {schedule}")
    if edit is not None and stage != "ttgir":
        raise TilescopeError("an edit changes the TTGIR, so it needs stage='ttgir'")
    tensors = stored(launch, compile_edited(launch, triton, arch, "llir", edit, limits), stage, schedule, limits)
    return Outcome(ON_CPU, summarise([tensors], launch.expected, keep=1), launch.expected)


def stored(
    launch: Launch, compiled: Compiled, stage: str, schedule: str, limits: Limits | None, *listeners: Listener
) -> dict[str, Any]:
    """Copies of the launch's tensors, after it has run on them."""
    launch, module, memory = launch.copy(), compiled._module(stage), Memory()
    arguments = Arguments(describe(launch).runtime_args, memory).values(module)
    with Progress(f"Running {launch.name}", math.prod(launch.grid), "programs") as progress:
        settings = Run(plan(module), launch.grid, memory, listeners, limits or Limits(), SCHEDULES[schedule])
        settings.tick = progress.advance
        execute(settings, arguments)
    return launch.tensors()
