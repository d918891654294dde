"""Executes the TTGIR after the TTIR, to find dependences that the software pipeliner broke."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import math
from collections import Counter
from dataclasses import dataclass

from ...differential.behaviours import Program
from ...differential.checker import DifferentialChecker
from ...differential.reruns import Reruns
from ...differential.sampling import as_ranges, representatives
from ...ir import Location, Module
from ...ir.mlir.flow import flow
from ...ir.mlir.traits import COPIES_IN, LOADS
from ...machine.access import Access
from ...machine.execution import Execution
from ...machine.memory import Snapshot
from ...machine.tiles.barriers import Deadlock
from ...machine.tiles.plan import plan
from ...model.launch import Launch
from ...sanitizer.diagnostic_log import DiagnosticLog
from ...sanitizer.stores import Stores
from ...sanitizer.undefined import UndefinedBehaviour
from ...toolchain.compiler import compile, naming_passes
from ...toolchain.passes import pass_by_pass
from ...util.errors import Unsupported
from ..base import Check
from . import hoisting
from .hoisting import History
from .slot_hazards import SlotHazards
from .unstaging import unstaged

_WHOLE_UP_TO = 1 << 19  # lanes in all programs' largest tiles
_ALONE = "launch/pipeline", "the pipeline check alone: "


@functools.lru_cache(maxsize=256)
def moved_loads(ttir: Module, ttgir: Module) -> set[tuple[Location, ...]]:
    """Where the loads are that became async copies, or were repeated ahead of their loop."""
    before = Counter(op.location for op in flow(ttir).ops if op.name in LOADS)
    copies = [op for op in flow(ttgir).ops if op.name in LOADS | COPIES_IN]
    after = Counter(op.location for op in copies)
    prefetched = {op.location for op in copies if op.name.startswith("ttg.async_copy")}
    looped = {inner.location for op in flow(ttir).ops if op.name in ("scf.for", "scf.while") for inner in op.walk()}
    return prefetched | {location for location in looped if after[location] > before[location] > 0}


@functools.lru_cache(maxsize=256)
def is_pipelined(ttir: Module, ttgir: Module) -> bool:
    inner = [op for op in flow(ttgir).ops if op.parent is not ttgir.kernel]
    staged = any(op.attrs.get("isAsync") or "is_async" in op.attrs or op.name == "ttg.warp_yield" for op in inner)
    return staged or bool(moved_loads(ttir, ttgir)) or any("insert_slice" in op.name for op in flow(ttgir).ops)


@dataclass(eq=False)
class Pipeline(Check):
    """Reports hazards in a pipelined loop. Programs that behave alike use slots alike, so one stands for them all.

    All programs are executed in a small launch of a new kind, and in any launch that may store to what a moved load
    reads.
    """

    stores: Stores
    undefined: UndefinedBehaviour
    reruns: Reruns

    def __post_init__(self) -> None:
        self._source_order: History | None = None
        self._whole, count = False, math.prod(self.execution.launch.grid)
        try:
            ttgir = self.execution.compiled.module("ttgir")
            if not self.execution.compiled.spec.is_gluon and is_pipelined(self.execution.module, ttgir):
                self._source_order = History(self.execution.usage, moved_loads(self.execution.module, ttgir))
                new = not self.reruns.coverage.pipelined and count * plan(ttgir).largest_tile <= _WHOLE_UP_TO
                at_risk = any(map(self._source_order.is_at_risk, self.execution.memory.allocations.values()))
                self._whole = new or at_risk or self.reruns.mode == "all" or bool(plan(ttgir).polling)
        except Unsupported as error:
            self.diagnostics.skip(error, *_ALONE)
        if self._whole:
            self.execution.memory.remember()
        self._programs = [range(count)]
        self._is_new = (
            self._source_order is not None and self.reruns.behaviours.key not in self.reruns.coverage.pipelined_launches
        )
        self.reruns.behaviours.wanted |= self._is_new
        self.diagnostics.remarks["pipelined"] = self._source_order is not None

    def on_access(self, access: Access) -> None:
        if self._whole and self._source_order is not None:
            self._source_order.on_access(access)

    def follow_up(self) -> None:
        if not (self._whole or self._is_new) or not self._programs[0]:
            return
        execution, compiled = self.execution, self.execution.compiled
        chosen = (
            representatives(self.reruns.behaviours.programs(), self.reruns.coverage.pipelined) if self._is_new else []
        )
        stages = compiled.metadata.get("num_stages")
        if not self._whole:
            if not chosen:
                self._cover(chosen)
                return
            self._programs = as_ranges(program.number for program in chosen)
        expected, own = self.reruns.rewind(), DiagnosticLog(compiled)
        try:
            self._examine(execution, expected, own)
            found = own.collected()
            remedy = self._remedy(expected) if found else ""
        except Unsupported as error:
            execution.memory.rewind()
            self.diagnostics.skip(error, *_ALONE)
            return
        finally:
            self.diagnostics.absorb(own)
            self.undefined.in_pipelining = any(not diagnostic.symptom for diagnostic in own.collected())
        guilty = self._pipeliner() if found and naming_passes.get() else None
        for diagnostic in found:
            diagnostic.details["pass"] = None if diagnostic.symptom else guilty  # a mere difference is bisected
            diagnostic.message += f" (Triton {compiled.triton}, {compiled.arch}, num_stages={stages})"
            diagnostic.advice = remedy
            diagnostic.details.update(triton=compiled.triton, num_stages=stages)
        if not found:
            self._cover(chosen)

    def _cover(self, programs: list[Program]) -> None:
        coverage, key = self.reruns.coverage, self.reruns.behaviours.key
        coverage.pipelined.update(*(program.behaviours for program in programs))
        if key is not None:
            coverage.pipelined_launches.add(key)

    def _examine(self, execution: Execution, expected: Snapshot, log: DiagnosticLog) -> None:
        """Executes the TTGIR, and notes what is wrong with it in `log`."""
        assert self._source_order is not None
        hazards, issued = SlotHazards(execution), self._source_order.fresh()
        try:
            execution.execute(execution.compiled.module("ttgir"), [hazards, issued], only=self._programs)
        except Deadlock as error:
            execution.memory.rewind()
            fields = {"message": str(error), "example": f"program {execution.program(error.program)} never ends"}
            log.note("pipeline/deadlock", "error", ["deadlock"], [(error.op, "")], 1, fields.copy)
        else:
            actual = execution.memory.rewind()
            hoisting.compare(self._source_order, issued, hazards, log)
            hazards.report(log)
            if not any(diagnostic.severity == "error" for diagnostic in log.collected()):
                self._compare(execution, expected, actual, log)

    def _compare(self, execution: Execution, expected: Snapshot, actual: Snapshot, log: DiagnosticLog) -> None:
        """This catches what the pipeliner breaks in ways that no rule knows."""
        checker = DifferentialChecker(
            execution, self._programs, "ttir", (self.stores, expected) if self._whole else None
        )
        if (gap := checker.difference_in(actual)) is not None:
            fields = {
                "message": f"what the compiled kernel stores in {gap.tensor} differs from its source, beyond rounding",
                "example": f"{gap.tensor}{gap.index} is {gap.found:g} from the TTGIR, and {gap.right:g} from the TTIR",
                "details": {"tensor": gap.tensor, "index": gap.index},
                "symptom": True,
            }
            log.note(
                "pipeline/differs", "error", ["differs"], [(gap.store, "this differs too")], gap.count, fields.copy
            )

    def _pipeliner(self) -> str | None:
        """The first pass after which the kernel is pipelined."""
        execution = self.execution
        with contextlib.suppress(Unsupported):
            compiled, passes = pass_by_pass(execution.launch, execution.compiled, execution.limits)
            later = (each for each in passes if each.stage == "ttgir")
            return next(
                (each.name for each in later if is_pipelined(execution.module, compiled.module(each.key))), None
            )
        return None

    def _remedy(self, expected: Snapshot) -> str:
        """Tries one stage on the launch, on the kernel's loops and on both, so that the advice is no guess."""
        launch = self.execution.launch
        remedies = {"launch with num_stages=1": launch.replace(num_stages=1)}
        if (kernel := unstaged(launch.kernel)) is not None:
            edited, words = dataclasses.replace(launch, kernel=kernel), "write tl.range(..., num_stages=1)"
            remedies |= {words: edited, f"{words} and launch with num_stages=1": edited.replace(num_stages=1)}
        for advice, remedied in remedies.items():
            if self._is_free(remedied, expected):
                return f"{advice}, which was executed too and is free of it"
        return f"no remedy was found; tried in vain: {'; '.join(remedies)}"

    def _is_free(self, launch: Launch, expected: Snapshot) -> bool:
        other, compiled = copy.copy(self.execution), self.execution.compiled
        other.launch, other.compiled = launch, compile(launch, compiled.triton, compiled.arch, until="ttgir")
        log = DiagnosticLog(other.compiled)
        if other.compiled.failure is not None:
            return False
        self._examine(other, expected, log)
        return not log.collected()
