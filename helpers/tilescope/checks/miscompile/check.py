"""miscompile: executes the final TTGIR, the PTX and the unoptimised TTIR, and finds the pass or op where they part."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...differential.checker import Difference, DifferentialChecker
from ...differential.sampling import Depth, Sample
from ...ir import Op
from ...ir.ptx.model import Instruction
from ...machine.threads.events import Fault
from ...toolchain.passes import SOURCE, pass_by_pass
from ...util.errors import Unsupported
from ..base import Check
from ..context import Context
from ..ptx_runs import first_run
from . import bisection, lowering

_UNDEFINED = frozenset({"out-of-bounds", "race", "missing-barrier", "promise", "int-overflow", "uninitialised"})


class Miscompile(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._found: list[tuple[list[Op], Difference, dict[str, Any]]] = []
        self._lowered: tuple[Op | Instruction, int, dict[str, Any]] | None = None

    def follow_up(self) -> None:
        context = self.context
        if any(diagnostic.kind == "pipeline" and not diagnostic.symptom for diagnostic in self.diagnostics):
            return
        for sample in context.samples:
            depth: Depth = {"stage": None}
            try:
                self._follow(sample, depth)
            except Unsupported as error:
                depth["reason"] = str(error)
                if context.settings.compiler == "all":
                    context.skip(error, "launch/stages", "the comparison of the compiler's stages alone: ")
            faulty = bool(self._found) or self._lowered is not None
            context.sampler.settle(sample, depth, faulty)
            if faulty:
                break
        context.remarks["compared"] = context.sampler.conclude()

    def _follow(self, sample: Sample, depth: Depth) -> None:
        """Compares a sample stage by stage until one differs, and keeps `depth` up to date."""
        context, result = self.context, self.context.rewind()
        judge = DifferentialChecker(context, sample.programs)
        for stage, difference in self._compared(judge):
            depth["stage"] = stage
            if difference is not None:
                self._name_the_pass(judge, stage, difference)
                if stage == "ttir":  # the script's tensors get what the source means
                    result.clear()
                    context.execute(context.compiled.module(SOURCE), [])
                    result.update(context.memory.rewind())
                return
        if context.has_ptx:
            self._compare_threads(judge, sample, depth)
            depth["stage"] = "ptx"

    def _compared(self, judge: DifferentialChecker) -> Iterator[tuple[str, Difference | None]]:
        """In the compiler's order. A TTGIR that is right vouches for the TTIR, which is then not executed."""
        module = self.context.compiled.module
        if self.context.compiled.spec.is_gluon:  # its TTGIR is its source
            return
        try:
            last = judge.difference(module("ttgir"))
        except Unsupported:
            yield "ttir", judge.difference(module("ttir"))
            raise
        if last is not None:
            yield "ttir", judge.difference(module("ttir"))
        yield "ttgir", last

    def _compare_threads(self, judge: DifferentialChecker, sample: Sample, depth: Depth) -> None:
        context, result = self.context, self.context.once(first_run, sample).result
        if result.stopped is not None and not isinstance(result.stopped, Fault):
            raise result.stopped
        if self._is_open():
            if result.stopped is not None or not judge.is_matched_by(result.stored):
                depth["open"] = True
        elif isinstance(result.stopped, Fault):
            self._lowered = lowering.of_fault(context, result.stopped)
        elif (difference := judge.difference_in(result.stored, any_order=True)) is not None:
            if judge.turns_matter:
                depth["open"] = True
            else:
                self._lowered = lowering.of_difference(context, sample, difference, judge.divided_by_zero)

    def _is_open(self) -> bool:
        """Even a warning leaves the PTX free to differ, since its threads and programs take other turns."""
        context = self.context
        return (
            context.undefined
            or bool(context.memory.overrun)
            or any(diagnostic.kind in _UNDEFINED for diagnostic in self.diagnostics)
        )

    def _name_the_pass(self, judge: DifferentialChecker, stage: str, difference: Difference) -> None:
        context = self.context
        details: dict[str, Any] = {"stage": stage, "pass": None, "triton": context.compiled.triton}
        ops = [context.module.kernel]
        try:
            compiled, passes = pass_by_pass(context.launch, context.compiled, context.settings.limits)
        except Unsupported:
            compiled, passes = context.compiled, []
        passes = [each for each in passes if stage == "ttgir" or each.stage == stage]
        if culprit := bisection.bisect(judge, compiled, passes):
            ops, difference = bisection.changed_ops(compiled, culprit), culprit.difference
            details |= {"pass": culprit.guilty.name, "ir": bisection.changed_lines(compiled, culprit)}
            details["passes"] = [{"name": each.name, "right": culprit.verdicts.get(each.key)} for each in passes]
            details["unexecuted"] = culprit.skipped
        self._found.append((ops, difference, details))

    def finish(self) -> None:
        """Where the source leaves the result open, no stage is wrong. What the pipeliner broke keeps its kind."""
        if self._lowered is not None and self._is_open():
            self.context.remarks["compared"]["open"] = True
        elif self._lowered is not None:
            at, count, fields = self._lowered
            self.diagnostics.note("miscompile/lowering", "error", ["ptx"], [(at, "")], count, fields.copy)
        known = [
            diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error" and not diagnostic.symptom
        ]
        hazards = [diagnostic for diagnostic in self.diagnostics if diagnostic.kind == "pipeline"]
        for ops, difference, details in self._found:
            name, compiled = details["pass"], self.context.compiled
            if any(diagnostic.kind in _UNDEFINED for diagnostic in known):
                continue
            if hazards and (name is None or "Pipelin" in name):
                for diagnostic in hazards:
                    diagnostic.details["pass"] = name
                continue
            who = f"the pass {name}" if name else f"the making of the {details['stage'].upper()}"
            who += ", or one just before it whose IR could not be executed," if details.get("unexecuted") else ""
            fields = {
                "message": f"the compiler changes this kernel's result, in {who.rstrip(',')} "
                f"(Triton {compiled.triton}, {compiled.arch})",
                "example": f"{difference.tensor}{difference.index} is {difference.right:.7g} before, "
                f"and {difference.found:.7g} after",
                "advice": "write this line in another form or use another release, and report it to Triton",
                "details": {**details, "tensor": difference.tensor, "index": difference.index},
            }
            remarks = [(op, "the pass rewrites this line too") for op in ops]
            self.diagnostics.note("miscompile/pass", "error", [name], remarks, difference.count, fields.copy)
