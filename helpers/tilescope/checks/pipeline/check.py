"""pipeline: the compiler's software pipeliner broke a dependence. Found by executing the TTGIR after the TTIR."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from ...analysis.scene import Scene
from ...ir import Location, Module
from ...ir.flow import flow
from ...ir.traits import LOADS
from ...machine.events import Listener
from ...machine.memory import Snapshot
from ...toolchain.compiler import Compiled, compile
from . import comparison as miscompile
from . import hoisting
from .hoisting import History
from .slot_hazards import SlotHazards

KIND = "pipeline"
Execute = Callable[[Module, Sequence[Listener]], None]


def moved_loads(ttir: Module, ttgir: Module) -> set[tuple[Location, ...]]:
    """Where the loads are that became async copies, or were repeated ahead of their loop."""
    before = Counter(op.location for op in flow(ttir).ops if op.name in LOADS)
    copies = [
        op
        for op in flow(ttgir).ops
        if op.name in LOADS or "global_to_local" in op.name or "_load" in op.name.removeprefix("ttg.local_")
    ]
    after = Counter(op.location for op in copies)
    prefetched = {op.location for op in copies if op.name.startswith("ttg.async_copy")}
    return prefetched | {location for location, count in after.items() if count > before[location] > 0}


def is_pipelined(ttir: Module, ttgir: Module) -> bool:
    staged = any(op.attrs.get("isAsync") and op.parent is not ttgir.kernel for op in flow(ttgir).ops)
    return staged or bool(moved_loads(ttir, ttgir)) or any("insert_slice" in op.name for op in flow(ttgir).ops)


def check(scene: Scene, execute: Execute, source_order: History, stores: miscompile.Stores) -> None:
    """Call after the TTIR has run, with memory remembered from before it. Leaves memory as the TTIR left it."""
    memory, compiled = scene.memory, scene.compiled
    stages = compiled.metadata.get("num_stages")
    expected = memory.rewind()
    try:
        _examine(scene, execute, source_order, stores, expected)
        found = [finding for finding in scene.findings if finding.kind == KIND]
        remedy = _remedy(scene, execute, source_order, stores, expected) if found else ""
        for finding in found:
            finding.message += f" (Triton {compiled.triton}, {compiled.arch}, num_stages={stages})"
            finding.advice = remedy
            finding.details.update(triton=compiled.triton, num_stages=stages)
    finally:
        memory.rewind()
        memory.restore(expected)


def _examine(
    scene: Scene, execute: Execute, source_order: History, stores: miscompile.Stores, expected: Snapshot
) -> None:
    ttir, ttgir = (scene.compiled.module(stage) for stage in ("ttir", "ttgir"))
    hazards, issued = SlotHazards(scene), source_order.fresh()
    execute(ttgir, [hazards, issued])
    actual = scene.memory.rewind()
    hoisting.compare(scene, source_order, issued, hazards)
    hazards.finish()
    # After a race, memory depends on the schedule, and after a wild read on nothing at all.
    explained = {KIND, "race", "out-of-bounds", "int-overflow"}
    if not any(finding.kind in explained for finding in scene.findings) and not scene.silenced:
        miscompile.compare(scene, stores, expected, actual, lambda listener: execute(ttir, [listener]))


def _remedy(
    scene: Scene, execute: Execute, source_order: History, stores: miscompile.Stores, expected: Snapshot
) -> str:
    """Tries the launch with one stage, so that the advice is a result and no guess."""
    launch, compiled = scene.launch.replace(num_stages=1), scene.compiled
    other: Compiled = compile(launch, compiled.triton, compiled.arch, until="ttgir")
    trial = Scene(launch, other, scene.memory)
    if other.failure is None:
        _examine(trial, execute, source_order, stores, expected)
        if not trial.findings:
            return "launch with num_stages=1, which was executed too and is free of it"
    return "write the loop as tl.range(..., num_stages=1); num_stages=1 on the launch alone does not remove it"
