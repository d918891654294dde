"""Compiles one launch, executes it in place under every check, and adds what came of it to a report."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import KernelFailed, Unsupported
from ..files import shown
from ..ir import Module
from ..ir.flow import flow
from ..launch import Launch, flatten, tensor_of
from ..limits import Limits
from ..machine.binding import Arguments
from ..machine.events import Listener
from ..machine.frame import Run
from ..machine.interpreter import execute
from ..machine.memory import Memory
from ..machine.ops.control import AssertionFailed
from ..machine.plan import Stuck, plan
from ..progress import Progress
from ..toolchain.compiler import Compiled, compile
from ..toolchain.releases import fences_atomics
from . import broadcast, pipeline
from .bounds import Bounds
from .conflicts import Conflicts
from .findings import Finding, Unchecked
from .hoisting import History
from .ledger import Ledger
from .miscompile import Stores
from .missing_barrier import MissingBarrier
from .numeric import Numeric
from .ordering import Ordering
from .overflow import Overflow
from .race import Race
from .scene import Scene
from .source import related
from .uninitialised import Uninitialised
from .usage import Usage

_COMPILER_ADVICE = {
    "source": "the front end refuses this source, so a GPU run stops here too",
    "passes": "`tilescope sweep` shows which releases compile it, and `tilescope reduce` shrinks it for a bug report",
}


def examine(launch: Launch, ledger: Ledger, limits: Limits, memory: Memory) -> Compiled | None:
    """Raises KernelFailed where a GPU run would raise, after the report has been told."""
    report = ledger.report
    options = {name: value for name, value in launch.options.items() if isinstance(value, int | str)}
    entry: dict[str, Any] = {"kernel": launch.name, "grid": list(launch.grid), "options": options, "kinds": []}
    report.launches.append(entry)
    scene = None
    try:
        compiled = compile(launch, report.triton, report.arch, until="llir", limits=limits)
        if compiled.failure is not None:
            report._add(compiler_finding(compiled))
            entry["kinds"] = [compiled.failure.kind]
            raise KernelFailed(f"{launch.name} does not compile: {compiled.failure}")
        scene = Scene(launch, compiled, memory)
        _execute(scene, ledger, limits, entry)
    except Unsupported as error:
        report._skip(_unchecked(launch, scene, error))
        for storage in _within_reach(launch, ledger):  # what it would have written is unknown, so claim nothing
            ledger.forget(storage)
        if isinstance(error, AssertionFailed):
            raise KernelFailed(f"{launch.name}: {error}") from None
    finally:
        if scene is not None:
            scene.finish_pictures()
            report.silenced += len(scene.silenced)
            entry["kinds"] = sorted({finding.kind for finding in scene.findings})
            for finding in scene.findings:
                report._add(finding)
    return scene.compiled if scene else None


def _within_reach(launch: Launch, ledger: Ledger) -> list[Any]:
    """The storages that a launch might write: its tensors', or all if some argument may hold an address."""
    if any(_may_hold_an_address(value) for _, value in flatten(launch.args)):
        return list(ledger.shadows)
    return [tensor.untyped_storage() for tensor in launch.tensors().values()]


def _may_hold_an_address(value: Any) -> bool:
    if (tensor := tensor_of(value)) is not None:
        return str(tensor.dtype).endswith("int64")
    return hasattr(value, "data_ptr") or (isinstance(value, int) and value >= 2**32)


def compiler_finding(compiled: Compiled) -> Finding:
    failure = compiled.failure
    assert failure is not None
    at = related(failure.place)
    return Finding(
        failure.kind,
        "error",
        compiled.kernel,
        at.file,
        at.line,
        str(failure),
        code=at.code,
        advice=_COMPILER_ADVICE["source" if failure.stage == "source" else "passes"],
        details={
            "stage": failure.stage,
            "pass": failure.compiler_pass,
            "step": failure.step,
            "diagnostic": failure.message,
        },
    )


def _unchecked(launch: Launch, scene: Scene | None, error: Unsupported, prefix: str = "") -> Unchecked:
    if scene is not None and isinstance(error, Stuck):
        file, line = scene.place(error.op)
        return Unchecked(launch.name, prefix + str(error), shown(file), line)
    return Unchecked(launch.name, prefix + str(error))


def _execute(scene: Scene, ledger: Ledger, limits: Limits, entry: dict[str, Any]) -> None:
    launch, compiled, memory, report = scene.launch, scene.compiled, scene.memory, ledger.report
    programs, ttir = math.prod(launch.grid), compiled._module("ttir")
    arguments = Arguments(compiled._portable.runtime_args, memory)
    for allocation in memory.allocations.values():
        if shadow := ledger.shadow(allocation.storage):
            shadow.watched = True

    def run(module: Module, listeners: Sequence[Listener], output: Callable[[str], Any] = lambda text: None) -> None:
        with Progress(f"Checking {launch.name}", programs, "programs") as progress:
            settings = Run(plan(module), launch.grid, memory, listeners, limits, output=output, tick=progress.advance)
            settings.batch_size = plan(ttir).batch_size  # the same for both stages, so that atomics keep their order
            execute(settings, arguments.values(module))

    broadcast.check(scene, ttir)
    graph, usage = flow(ttir), Usage(ttir, arguments.values(ttir), memory)
    ordering = Ordering(graph)
    race = Race(scene, ordering)
    listeners = [Overflow(scene), Bounds(scene), Uninitialised(scene, ledger), Numeric(scene)]
    if 0 < programs <= limits.max_programs:
        judges = race.judge, MissingBarrier(scene, graph).judge, ordering.visited
        listeners.append(Conflicts(graph, usage, programs, fences_atomics(compiled.triton), *judges))
    stores, history = Stores(), None
    try:
        if pipeline.is_pipelined(ttir, ttgir := compiled._module("ttgir")):
            history = History(usage, pipeline.moved_loads(ttir, ttgir))
            listeners += [stores, history]
            memory.remember()
    except Unsupported as error:
        report._skip(_unchecked(launch, scene, error, "the pipeline check alone: "))
    entry["pipelined"] = history is not None
    try:
        run(ttir, listeners, print)
    finally:
        race.finish()
    if history is not None:
        try:
            pipeline.check(scene, run, history, stores)
        except Unsupported as error:
            report._skip(_unchecked(launch, scene, error, "the pipeline check alone: "))
