"""Executes a piece of inline PTX by itself, with the lanes of a tile standing in for threads."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

import numpy as np

from ...core.errors import Unsupported
from ...ir.ptx_model import Kernel
from ...ir.ptx_parser import parse_ptx
from ..dtypes import Array
from ..memory import Memory
from .contraction import contracted
from .scheduler import execute
from .state import Run, Threads

_BITS = {"b": 1, "c": 16, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64}  # by constraint
_OUTSIDE = re.compile(r"(ld|ldu|st|atom|red|cp|bar|barrier|mbarrier|tensormap|ldmatrix|stmatrix|multimem)\b")


@functools.lru_cache(maxsize=256)
def assembled(code: str, constraints: str, fuses: bool) -> tuple[Kernel, list[int], list[tuple[int, int]]]:
    """The kernel; the bits of each result; and the number and bits of each input's register, `%operand0` and so on."""
    results, inputs = list[int](), list[tuple[int, int]]()
    for number, constraint in enumerate(each.strip() for each in constraints.split(",") if "~" not in each):
        if constraint.isdigit():  # it shares a result's register
            inputs.append((int(constraint), results[int(constraint)]))
        elif (bits := _BITS.get(constraint.lstrip("=&"))) is None:
            raise Unsupported(f"the constraint `{constraint}` is not modelled")
        elif constraint.startswith("="):
            results.append(bits)
        else:
            inputs.append((number, bits))
    types = {number: "pred" if bits == 1 else f"b{bits}" for number, bits in [*enumerate(results), *inputs]}
    declared = "".join(f".reg .{type} %operand{number};\n" for number, type in types.items())
    body = re.sub(r"\$\{(\d+)\}|\$(\d+)", lambda found: f"%operand{found[1] or found[2]}", code).replace("${:uid}", "0")
    kernel = parse_ptx(f".entry piece() {{\n{declared}{{\n{body.replace('$$', '$').replace('%%', '%')}\n;}}\n}}")
    if outside := next((i for i in kernel.instructions if _OUTSIDE.match(i.opcode)), None):
        raise Unsupported(f"{outside.opcode} reaches memory or other threads, behind the checks' backs")
    kept = frozenset(f"%operand{number}:{bits}" for number, bits in enumerate(results))
    return contracted(kernel, kept) if fuses else kernel, results, inputs


def evaluate(
    code: str,
    constraints: str,
    words: Sequence[Array],
    programs: Array,
    grid: tuple[int, int, int],
    max_trips: int,
    fuses: bool,
) -> list[Array]:
    """`words` has the inputs' registers: unsigned, with the same number of lanes for each of `programs`."""
    kernel, results, inputs = assembled(code, constraints, fuses)
    if len(words) != len(inputs):
        raise Unsupported(f"it has {len(inputs)} input constraints for {len(words)} registers")
    lanes = len(words[0]) // len(programs) if words else 1
    t = Threads(Run(kernel, grid, Memory(), lanes, max_trips=max_trips, inline=True), programs)
    for (number, bits), given in zip(inputs, words):
        t.registers[f"%operand{number}:{bits}"] = given.astype(np.bool_ if bits == 1 else f"u{bits // 8}")
    execute(t)
    return [t.each(t.registers[f"%operand{number}:{bits}"]) for number, bits in enumerate(results)]
