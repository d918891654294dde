"""`run`: executes one launch on copies of its tensors, with no checks."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..ir import Module
from ..machine.events import Listener
from ..machine.execution import Execution
from ..machine.tiles.frame import SCHEDULES
from ..model.elements import Origin
from ..model.launch import Launch
from ..model.options import Limits
from ..model.outcome import ON_CPU, Outcome, summarise
from ..toolchain.compiler import Compiled, compile_edited
from ..toolchain.passes import SOURCE, pass_by_pass
from ..util.errors import TilescopeError
from ..util.tensors import unobserved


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
    """`stage` is `source` (the TTIR before it is optimised), `ttir`, `ttgir`, a pass, for the IR just after it, or
    `ptx`, which is executed thread by thread and gives what a GPU would.

    In TTGIR and PTX, async ops take effect when they are issued (`earliest`) or when they are waited for (`latest`):
    the two extremes of what is legal. `mixed` has the earliest copies into shared memory and the latest reads of it,
    which is the worst case for a slot that is refilled too soon. `edit=(old, new)` replaces text in that stage first.
    """
    if schedule not in SCHEDULES:
        raise TilescopeError(f"schedule is earliest, latest or mixed, and not {schedule}")
    if edit is not None and stage not in ("ttgir", "ptx"):
        raise TilescopeError("an edit changes the TTGIR or the PTX, so it needs stage='ttgir' or stage='ptx'")
    compiled = compile_edited(launch, triton, arch, "ptx", None if stage == "ptx" else edit, limits)
    if stage == "ptx" and edit is not None:
        if edit[0] not in compiled.stages.get("ptx", ""):
            raise TilescopeError(f"the PTX of {launch.name} from Triton {compiled.triton} holds no `{edit[0]}`")
        compiled = dataclasses.replace(compiled, stages={"ptx": compiled.stages["ptx"].replace(*edit)})
    form: str | Module = stage
    if stage not in (SOURCE, "ttir", "ttgir", "ptx"):
        stepwise, passes = pass_by_pass(launch, compiled, limits or Limits())
        keys = {each.name: each.key for each in reversed(passes)}
        if stage not in keys:
            known = ", ".join(reversed(keys))
            raise TilescopeError(
                f"stage is source, ttir, ttgir, ptx or a pass that changes this kernel ({known}); not {stage}"
            )
        form = stepwise.module(keys[stage])
    tensors = stored(launch, compiled, form, schedule, limits)
    return Outcome(
        ON_CPU,
        summarise([tensors], launch.expected, keep=1),
        launch.expected,
        Origin(launch, compiled.triton, compiled.arch),
    )


def stored(
    launch: Launch, compiled: Compiled, stage: str | Module, schedule: str, limits: Limits | None, *listeners: Listener
) -> dict[str, Any]:
    """Copies of the launch's tensors, after it has run on them."""
    execution = Execution(launch, compiled, limits or Limits())
    if stage == "ptx":
        execution.execute_ptx(launch.numbers, schedule=schedule)
    else:
        execution.execute(
            compiled.module(stage) if isinstance(stage, str) else stage, listeners, print, schedule=schedule
        )
    return execution.launch.tensors()
