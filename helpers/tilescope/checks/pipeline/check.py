"""pipeline: the compiler's software pipeliner broke a dependence. Found by executing the TTGIR after the TTIR."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import math
from collections import Counter

from ...differential.behaviours import Program
from ...differential.checker import DifferentialChecker
from ...differential.sampling import as_ranges, representatives
from ...ir import Location, Module
from ...ir.mlir.flow import flow
from ...ir.mlir.traits import COPIES_IN, LOADS
from ...machine.access import Access
from ...machine.memory import Snapshot
from ...machine.tiles.barriers import Deadlock
from ...machine.tiles.plan import plan
from ...model.diagnostics import Diagnostic
from ...model.launch import Launch
from ...sanitizer.diagnostic_log import DiagnosticLog
from ...toolchain.compiler import compile, naming_passes
from ...toolchain.passes import pass_by_pass
from ...util.errors import Unsupported
from ..base import Check
from ..context import Context
from . import hoisting
from .hoisting import History
from .slot_hazards import SlotHazards
from .unstaging import unstaged

KIND = "pipeline"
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


class Pipeline(Check):
    """Slots are used alike by programs that behave alike, so one program stands for each behaviour.

    All programs are executed in a small launch of a new kind, and in any launch that may store to what a moved load
    reads.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stores = context.stores
        self._source_order: History | None = None
        self._whole, count = False, math.prod(context.launch.grid)
        try:
            ttgir = context.compiled.module("ttgir")
            if not context.compiled.spec.is_gluon and is_pipelined(context.module, ttgir):
                self._source_order = History(context.usage, moved_loads(context.module, ttgir))
                new = not context.coverage.pipelined and count * plan(ttgir).largest_tile <= _WHOLE_UP_TO
                at_risk = any(map(self._source_order.is_at_risk, context.memory.allocations.values()))
                self._whole = new or at_risk or context.settings.compiler == "all" or bool(plan(ttgir).polling)
        except Unsupported as error:
            context.skip(error, *_ALONE)
        if self._whole:
            context.memory.remember()
        self._programs = [range(count)]
        self._is_new = (
            self._source_order is not None and context.behaviours.key not in context.coverage.pipelined_launches
        )
        context.behaviours.wanted |= self._is_new
        context.remarks["pipelined"] = self._source_order is not None

    def on_access(self, access: Access) -> None:
        if self._whole and self._source_order is not None:
            self._source_order.on_access(access)

    def follow_up(self) -> None:
        if not (self._whole or self._is_new) or not self._programs[0]:
            return
        context, compiled = self.context, self.context.compiled
        chosen = representatives(context.behaviours.programs(), context.coverage.pipelined) if self._is_new else []
        stages = compiled.metadata.get("num_stages")
        if not self._whole:
            if not chosen:
                self._cover(chosen)
                return
            self._programs = as_ranges(program.number for program in chosen)
        expected = context.rewind()
        try:
            found = self._examine(context, expected)
            remedy = self._remedy(expected) if found else ""
        except Unsupported as error:
            context.memory.rewind()
            context.skip(error, *_ALONE)
            return
        guilty = self._pipeliner() if found and naming_passes.get() else None
        for diagnostic in found:
            diagnostic.details["pass"] = None if diagnostic.symptom else guilty  # a mere difference is bisected
            diagnostic.message += f" (Triton {compiled.triton}, {compiled.arch}, num_stages={stages})"
            diagnostic.advice = remedy
            diagnostic.details.update(triton=compiled.triton, num_stages=stages)
        if not found:
            self._cover(chosen)

    def _cover(self, programs: list[Program]) -> None:
        coverage, key = self.context.coverage, self.context.behaviours.key
        coverage.pipelined.update(*(program.behaviours for program in programs))
        if key is not None:
            coverage.pipelined_launches.add(key)

    def _examine(self, context: Context, expected: Snapshot) -> list[Diagnostic]:
        """Executes the context's TTGIR, and gives the diagnostics of this kind."""
        assert self._source_order is not None
        hazards, issued = SlotHazards(context), self._source_order.fresh()
        try:
            context.execute(context.compiled.module("ttgir"), [hazards, issued], only=self._programs)
        except Deadlock as error:
            context.memory.rewind()
            fields = {"message": str(error), "example": f"program {context.program(error.program)} never ends"}
            context.diagnostics.note("pipeline/deadlock", "error", ["deadlock"], [(error.op, "")], 1, fields.copy)
        else:
            actual = context.memory.rewind()
            hoisting.compare(context, self._source_order, issued, hazards)
            hazards.finish()
            if not any(
                diagnostic.kind == KIND and diagnostic.severity == "error" for diagnostic in context.diagnostics
            ):
                self._compare(context, expected, actual)
        return [diagnostic for diagnostic in context.diagnostics if diagnostic.kind == KIND]

    def _compare(self, context: Context, expected: Snapshot, actual: Snapshot) -> None:
        """This catches what the pipeliner breaks in ways that no rule knows."""
        judge = DifferentialChecker(context, self._programs, "ttir", (self._stores, expected) if self._whole else None)
        if (gap := judge.difference_in(actual)) is not None:
            fields = {
                "message": f"what the compiled kernel stores in {gap.tensor} differs from its source, beyond rounding",
                "example": f"{gap.tensor}{gap.index} is {gap.found:g} from the TTGIR, and {gap.right:g} from the TTIR",
                "details": {"tensor": gap.tensor, "index": gap.index},
                "symptom": True,
            }
            context.diagnostics.note(
                "pipeline/differs", "error", ["differs"], [(gap.store, "this differs too")], gap.count, fields.copy
            )

    def _pipeliner(self) -> str | None:
        """The first pass after which the kernel is pipelined."""
        context = self.context
        with contextlib.suppress(Unsupported):
            compiled, passes = pass_by_pass(context.launch, context.compiled, context.settings.limits)
            later = (each for each in passes if each.stage == "ttgir")
            return next((each.name for each in later if is_pipelined(context.module, compiled.module(each.key))), None)
        return None

    def _remedy(self, expected: Snapshot) -> str:
        """Tries one stage on the launch, on the kernel's loops and on both, so that the advice is no guess."""
        launch = self.context.launch
        trials = {"launch with num_stages=1": launch.replace(num_stages=1)}
        if (kernel := unstaged(launch.kernel)) is not None:
            edited, words = dataclasses.replace(launch, kernel=kernel), "write tl.range(..., num_stages=1)"
            trials |= {words: edited, f"{words} and launch with num_stages=1": edited.replace(num_stages=1)}
        for advice, trial in trials.items():
            if self._is_free(trial, expected):
                return f"{advice}, which was executed too and is free of it"
        return f"no remedy was found; tried in vain: {'; '.join(trials)}"

    def _is_free(self, launch: Launch, expected: Snapshot) -> bool:
        trial, compiled = copy.copy(self.context), self.context.compiled
        trial.launch, trial.compiled = launch, compile(launch, compiled.triton, compiled.arch, until="ttgir")
        trial.diagnostics = DiagnosticLog(trial.compiled)
        return trial.compiled.failure is None and not self._examine(trial, expected)
