"""Words the diagnostic for a kernel whose TTGIR is right and whose PTX is not."""

from __future__ import annotations

from typing import Any

from ...differential.checker import Difference
from ...differential.reruns import Reruns
from ...differential.sampling import Sample
from ...ir import Op
from ...ir.ptx.model import Instruction
from ...machine.execution import Execution
from ...machine.threads.events import Fault
from .locating import instructions, locate


def of_fault(execution: Execution, fault: Fault) -> tuple[Instruction, int, dict[str, Any]]:
    example = f"in program {execution.program(fault.program)}, thread {fault.thread}: {fault}"
    return fault.instruction, 1, _fields(execution, "makes this line fail", example, [fault.instruction.text[:110]], {})


def of_difference(
    execution: Execution, reruns: Reruns, sample: Sample, difference: Difference, division: Op | None
) -> tuple[Op, int, dict[str, Any]]:
    stored = f"{difference.tensor}{difference.index} is {difference.right:.7g}, and {difference.found:.7g} from the PTX"
    details: dict[str, Any] = {"tensor": difference.tensor, "index": difference.index}
    if division is not None:
        fields = _fields(execution, "takes this divisor to be never zero, and it is", stored, [], details)
        advice = "make the divisor 1 there before dividing: LLVM drops a later test of it, even in tl.where"
        return division, difference.count, {**fields, "advice": advice}
    if (fault := locate(execution, reruns, sample)) is None:
        op, what, example = difference.store, "changes what this line stores; no earlier value was seen to part", stored
    else:
        op, what = fault.op, f"changes the value of this line's {fault.op.name}"
        example = (
            f"in program {execution.program(fault.program)}, lane {fault.lane} should be {fault.right:.7g}, and "
            f"thread {fault.thread} holds {fault.found:.7g}. In the end {stored}"
        )
        details |= {"op": op.name, "lane": fault.lane, "thread": fault.thread}
    return op, difference.count, _fields(execution, what, example, instructions(execution.compiled, op), details)


def _fields(execution: Execution, what: str, example: str, code: list[str], details: dict[str, Any]) -> dict[str, Any]:
    compiled = execution.compiled
    return {
        "message": f"the compiler's lowering to PTX {what} (Triton {compiled.triton}, {compiled.arch})",
        "example": example,
        "advice": "write this line in another form or use another release, and report it to Triton",
        "details": {"stage": "ptx", "pass": None, "triton": compiled.triton, "instructions": code, **details},
    }
