"""Executes a piece of inline PTX by itself, with the lanes of a tile standing in for threads."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from ...ir.ptx.inline_assembly import parse_inline_assembly
from ...util.errors import Unsupported
from ..dtypes import Array
from ..memory import Memory
from .contraction import contracted
from .scheduler import execute
from .state import CLOCKS, ThreadRun, Threads

_OUTSIDE = re.compile(r"(ld|ldu|st|atom|red|cp|bar|barrier|mbarrier|tensormap|ldmatrix|stmatrix|multimem)\b")


def evaluate(
    code: str,
    constraints: str,
    words: Sequence[Array],
    programs: Array,
    grid: tuple[int, int, int],
    max_trips: int,
    fuses: bool,
    processors: int,
    readings: Array | None,
) -> list[Array]:
    """`words` has the inputs' registers: unsigned, with the same number of lanes for each of `programs`.

    `readings` counts, for each program, how often it has read a clock. It is None where its threads may differ in that.
    """
    kernel, results, inputs = parse_inline_assembly(code, constraints)
    if outside := next((i for i in kernel.instructions if _OUTSIDE.match(i.opcode)), None):
        raise Unsupported(f"{outside.opcode} reaches memory or other threads, in a way that the checks cannot follow")
    kernel = contracted(kernel, frozenset(each.name for each in results)) if fuses else kernel
    if len(words) != len(inputs):
        raise Unsupported(f"it has {len(inputs)} input constraints for {len(words)} registers")
    lanes = len(words[0]) // len(programs) if words else 1
    t = Threads(
        ThreadRun(kernel, grid, Memory(), lanes, max_trips=max_trips, processors=processors, inline=True), programs
    )
    if readings is not None and lanes == 1:
        t.readings = readings
    elif clock := next((name for name in CLOCKS if name in code), None):
        raise Unsupported(f"when {clock} is read hangs on the compiler, or on which thread holds which lane")
    for (name, bits, _), given in zip(inputs, words):
        t.registers[name] = given.astype(np.bool_ if bits == 1 else f"u{bits // 8}")
    execute(t)
    if readings is not None and lanes == 1:
        readings[:] = t.readings
    return [t.each(t.registers[each.name]) for each in results]
