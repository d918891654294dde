"""miscompile: executes the final TTGIR and the unoptimised TTIR, and bisects over the passes if they differ."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ...analysis.context import Context
from ...analysis.judging import Difference, Judge
from ...core.errors import Unsupported
from ...ir import Op
from ...toolchain.passes import SOURCE, pass_by_pass
from ..base import Check
from . import bisecting, sampling

KIND = "miscompile"
_UNDEFINED = frozenset({"out-of-bounds", "race", "missing-barrier", "promise", "int-overflow", "uninitialised"})


class Miscompile(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._kind, self._found = sampling.kind_of_launch(context), list[tuple[list[Op], Difference, dict[str, Any]]]()
        earlier = context.compared.get(self._kind) if context.settings.compiler == "sample" else None
        self._is_due = context.settings.compiler != "off" and earlier is None and math.prod(context.launch.grid) > 0
        self._is_due &= not context.compiled.description.is_gluon  # it has no earlier stage
        context.remarks["compared"] = {**earlier, "programs": 0} if earlier else {"stage": None, "programs": 0}
        if self._is_due:
            context.memory.remember()

    def follow_up(self) -> None:
        if not self._is_due or any(fact.kind == "pipeline" and not fact.symptom for fact in self.facts):
            return
        context, memory = self.context, self.context.memory
        result, depth, sample = memory.rewind(), context.remarks["compared"], sampling.programs(context)
        try:
            judge = Judge(context, sample)
            for stage, difference in self._compared(judge):
                depth.update(stage=stage, programs=sum(map(len, sample)))
                if difference is not None:
                    self._name_the_pass(judge, stage, difference)
                    if stage == "ttir":  # the script's tensors get what the source means
                        context.execute(context.compiled.module(SOURCE), [])
                        result = memory.rewind()
                    return
        except Unsupported as error:
            depth["reason"] = str(error)
            if context.settings.compiler == "all":
                context.skip(error, "the comparison of the compiler's stages alone: ")
        finally:
            memory.rewind()
            memory.restore(result)
        context.compared[self._kind] = depth

    def _compared(self, judge: Judge) -> Iterator[tuple[str, Difference | None]]:
        """In the compiler's order. A TTGIR that is right vouches for the TTIR, which is then not executed."""
        module = self.context.compiled.module
        try:
            last = judge.difference(module("ttgir"))
        except Unsupported:
            yield "ttir", judge.difference(module("ttir"))
            raise
        if last is not None:
            yield "ttir", judge.difference(module("ttir"))
        yield "ttgir", last

    def _name_the_pass(self, judge: Judge, stage: str, difference: Difference) -> None:
        context = self.context
        details: dict[str, Any] = {"stage": stage, "pass": None, "triton": context.compiled.triton}
        ops = [context.module.kernel]
        try:
            compiled, passes = pass_by_pass(context.launch, context.compiled, context.settings.limits)
        except Unsupported:
            compiled, passes = context.compiled, []
        passes = [each for each in passes if stage == "ttgir" or each.stage == stage]
        if culprit := bisecting.bisect(judge, compiled, passes):
            ops, difference = bisecting.changed_ops(compiled, culprit), culprit.difference
            details |= {"pass": culprit.guilty.name, "ir": bisecting.changed_lines(compiled, culprit)}
            details["passes"] = [{"name": each.name, "right": culprit.verdicts.get(each.key)} for each in passes]
            details["unexecuted"] = culprit.skipped
        self._found.append((ops, difference, details))

    def finish(self) -> None:
        """Where the source leaves the result open, no stage is wrong. What the pipeliner broke keeps its kind."""
        known = [fact for fact in self.facts if fact.severity == "error" and not fact.symptom]
        hazards = [fact for fact in self.facts if fact.kind == "pipeline"]
        for ops, difference, details in self._found:
            name, compiled = details["pass"], self.context.compiled
            if any(fact.kind in _UNDEFINED for fact in known):
                continue
            if hazards and (name is None or "Pipelin" in name):
                for fact in hazards:
                    fact.details["pass"] = name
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
            self.facts.note(KIND, "error", [name], remarks, difference.count, fields.copy)
