"""Compiles one launch, executes it in place under every check, and adds what came of it to a report."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..analysis.conflicts import Conflicts
from ..analysis.ordering import Ordering
from ..analysis.scene import Scene
from ..analysis.shadows import Shadows
from ..analysis.usage import Usage
from ..checks import broadcast
from ..checks.bounds import Bounds
from ..checks.missing_barrier import MissingBarrier
from ..checks.numeric import Numeric
from ..checks.overflow import Overflow
from ..checks.pipeline import check as pipeline
from ..checks.pipeline.comparison import Stores
from ..checks.pipeline.hoisting import History
from ..checks.race import Race
from ..checks.uninitialised.in_kernels import Uninitialised
from ..core.errors import KernelFailed, Unsupported
from ..core.files import shown
from ..core.findings import Finding, Unchecked
from ..core.launch import Launch, flatten, tensor_of
from ..core.limits import Limits
from ..core.progress import Progress
from ..core.source import related
from ..ir import Module
from ..ir.flow import flow
from ..machine.events import Listener
from ..machine.memory import Memory
from ..machine.tiles.binding import Arguments
from ..machine.tiles.frame import Run
from ..machine.tiles.interpreter import execute
from ..machine.tiles.ops.control import AssertionFailed
from ..machine.tiles.plan import plan
from ..machine.tiles.table import CannotExecute
from ..toolchain.compiler import Compiled, compile
from ..toolchain.releases import fences_atomics
from . import merging

_COMPILER_ADVICE = {
    "source": "the front end refuses this source, so a GPU run stops here too",
    "passes": "`tilescope sweep` shows which releases compile it, and `tilescope reduce` shrinks it for a bug report",
}


def examine(launch: Launch, shadows: Shadows, limits: Limits, memory: Memory) -> Compiled | None:
    """Raises KernelFailed where a GPU run would raise, after the report has been told."""
    report = shadows.report
    options = {name: value for name, value in launch.options.items() if isinstance(value, int | str)}
    entry: dict[str, Any] = {"kernel": launch.name, "grid": list(launch.grid), "options": options, "kinds": []}
    report.launches.append(entry)
    scene = None
    try:
        compiled = compile(launch, report.triton, report.arch, until="llir", limits=limits)
        if compiled.failure is not None:
            merging.add(report, compiler_finding(compiled))
            entry["kinds"] = [compiled.failure.kind]
            raise KernelFailed(f"{launch.name} does not compile: {compiled.failure}")
        scene = Scene(launch, compiled, memory)
        _execute(scene, shadows, limits, entry)
    except Unsupported as error:
        merging.skip(report, _unchecked(launch, scene, error))
        for storage in _within_reach(launch, shadows):  # what it would have written is unknown, so claim nothing
            shadows.forget(storage)
        if isinstance(error, AssertionFailed):
            raise KernelFailed(f"{launch.name}: {error}") from None
    finally:
        if scene is not None:
            scene.finish_pictures()
            report.silenced += len(scene.silenced)
            entry["kinds"] = sorted({finding.kind for finding in scene.findings})
            for finding in scene.findings:
                merging.add(report, finding)
    return scene.compiled if scene else None


def _within_reach(launch: Launch, shadows: Shadows) -> list[Any]:
    """The storages that a launch might write: its tensors', or all if some argument may hold an address."""
    if any(_may_hold_an_address(value) for _, value in flatten(launch.args)):
        return list(shadows.by_storage)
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
    if scene is not None and isinstance(error, CannotExecute):
        file, line = scene.place(error.op)
        return Unchecked(launch.name, prefix + str(error), shown(file), line)
    return Unchecked(launch.name, prefix + str(error))


def _execute(scene: Scene, shadows: Shadows, limits: Limits, entry: dict[str, Any]) -> None:
    launch, compiled, memory, report = scene.launch, scene.compiled, scene.memory, shadows.report
    programs, ttir = math.prod(launch.grid), compiled.module("ttir")
    arguments = Arguments(compiled.description.runtime_args, memory)
    for allocation in memory.allocations.values():
        if shadow := shadows.shadow(allocation.storage):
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
    listeners = [Overflow(scene), Bounds(scene), Uninitialised(scene, shadows), Numeric(scene)]
    if 0 < programs <= limits.max_programs:
        judges = race.judge, MissingBarrier(scene, graph).judge, ordering.visited
        listeners.append(Conflicts(graph, usage, programs, fences_atomics(compiled.triton), *judges))
    stores, history = Stores(), None
    try:
        if pipeline.is_pipelined(ttir, ttgir := compiled.module("ttgir")):
            history = History(usage, pipeline.moved_loads(ttir, ttgir))
            listeners += [stores, history]
            memory.remember()
    except Unsupported as error:
        merging.skip(report, _unchecked(launch, scene, error, "the pipeline check alone: "))
    entry["pipelined"] = history is not None
    try:
        run(ttir, listeners, print)
    finally:
        race.finish()
    if history is not None:
        try:
            pipeline.check(scene, run, history, stores)
        except Unsupported as error:
            merging.skip(report, _unchecked(launch, scene, error, "the pipeline check alone: "))
