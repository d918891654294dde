"""Executes the unoptimised TTIR, the final TTGIR and the PTX, and finds the pass or op where they diverge."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...differential.checker import Difference, DifferentialChecker
from ...differential.reruns import Reruns
from ...differential.sampling import Depth, Sample
from ...ir import Op
from ...ir.ptx.model import Instruction
from ...machine.threads.events import Fault
from ...sanitizer.undefined import UndefinedBehaviour
from ...toolchain.passes import SOURCE, pass_by_pass
from ...util.errors import Unsupported
from ..base import Check
from . import bisection, lowering


@dataclass(eq=False)
class Miscompile(Check):
    """Reports a stage that stores other values than the source, unless the source leaves them undefined."""

    undefined: UndefinedBehaviour
    reruns: Reruns

    def __post_init__(self) -> None:
        self._found: list[tuple[list[Op], Difference, dict[str, Any]]] = []
        self._lowered: tuple[Op | Instruction, int, dict[str, Any]] | None = None

    def follow_up(self) -> None:
        if self.undefined.in_pipelining:
            return
        for sample in self.reruns.samples:
            depth: Depth = {"stage": None}
            try:
                self._follow(sample, depth)
            except Unsupported as error:
                depth["reason"] = str(error)
                if self.reruns.mode == "all":
                    self.diagnostics.skip(error, "launch/stages", "the comparison of the compiler's stages alone: ")
            faulty = bool(self._found) or self._lowered is not None
            self.reruns.sampler.settle(sample, depth, faulty)
            if faulty:
                break
        self.diagnostics.remarks["compared"] = self.reruns.sampler.conclude()

    def _follow(self, sample: Sample, depth: Depth) -> None:
        """Compares a sample stage by stage until one differs, and keeps `depth` up to date."""
        execution, result = self.execution, self.reruns.rewind()
        checker = DifferentialChecker(execution, sample.programs)
        for stage, difference in self._compared(checker):
            depth["stage"] = stage
            if difference is not None:
                self._name_the_pass(checker, stage, difference)
                if stage == "ttir":  # the script's tensors get what the source means
                    result.clear()
                    execution.execute(execution.compiled.module(SOURCE), [])
                    result.update(execution.memory.rewind())
                return
        if execution.has_ptx:
            self._compare_threads(checker, sample, depth)
            depth["stage"] = "ptx"

    def _compared(self, checker: DifferentialChecker) -> Iterator[tuple[str, Difference | None]]:
        """In the compiler's order. A TTGIR that is right vouches for the TTIR, which is then not executed."""
        module = self.execution.compiled.module
        if self.execution.compiled.spec.is_gluon:  # its TTGIR is its source
            return
        try:
            last = checker.difference(module("ttgir"))
        except Unsupported:
            yield "ttir", checker.difference(module("ttir"))
            raise
        if last is not None:
            yield "ttir", checker.difference(module("ttir"))
        yield "ttgir", last

    def _compare_threads(self, checker: DifferentialChecker, sample: Sample, depth: Depth) -> None:
        execution, result = self.execution, self.reruns.first_run(sample).result
        if result.stopped is not None and not isinstance(result.stopped, Fault):
            raise result.stopped
        if self._is_open():
            if result.stopped is not None or not checker.is_matched_by(result.stored):
                depth["open"] = True
        elif isinstance(result.stopped, Fault):
            self._lowered = lowering.of_fault(execution, result.stopped)
        elif (difference := checker.difference_in(result.stored, any_order=True)) is not None:
            if checker.turns_matter:
                depth["open"] = True
            else:
                self._lowered = lowering.of_difference(
                    execution, self.reruns, sample, difference, checker.divided_by_zero
                )

    def _is_open(self) -> bool:
        """Even a warning leaves the PTX free to differ, since its threads and programs take other turns."""
        return self.undefined.possible or bool(self.execution.memory.overrun)

    def _name_the_pass(self, checker: DifferentialChecker, stage: str, difference: Difference) -> None:
        execution = self.execution
        details: dict[str, Any] = {"stage": stage, "pass": None, "triton": execution.compiled.triton}
        ops = [execution.module.kernel]
        try:
            compiled, passes = pass_by_pass(execution.launch, execution.compiled, execution.limits)
        except Unsupported:
            compiled, passes = execution.compiled, []
        passes = [each for each in passes if stage == "ttgir" or each.stage == stage]
        if culprit := bisection.bisect(checker, compiled, passes):
            ops, difference = bisection.changed_ops(compiled, culprit), culprit.difference
            details |= {"pass": culprit.guilty.name, "ir": bisection.changed_lines(compiled, culprit)}
            details["passes"] = [{"name": each.name, "right": culprit.verdicts.get(each.key)} for each in passes]
            details["unexecuted"] = culprit.skipped
        self._found.append((ops, difference, details))

    def finish(self) -> None:
        """Where the source leaves the result open, no stage is wrong."""
        if self._lowered is not None and self._is_open():
            self.diagnostics.remarks["compared"]["open"] = True
        elif self._lowered is not None:
            at, count, fields = self._lowered
            self.diagnostics.note("miscompile/lowering", "error", ["ptx"], [(at, "")], count, fields.copy)
        for ops, difference, details in () if self.undefined.certain else self._found:
            name, compiled = details["pass"], self.execution.compiled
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
