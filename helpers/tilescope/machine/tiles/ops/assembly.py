"""Inline PTX, which the thread machine executes on the lanes of a tile."""

from __future__ import annotations

import numpy as np

from ....ir import Op
from ....ir.mlir.memory_order import order_of_fences
from ....util.errors import Unsupported
from ... import dtypes
from ...dtypes import WORDS, Array
from ...threads.inline import evaluate
from ...threads.state import CLOCKS
from ...values import Value, either
from ..frame import Frame
from ..table import executes


def _per_register(element: str, pack: int) -> int:
    """Elements narrower than 32 bits share registers."""
    return min(max(4 // dtypes.itemsize(element), 1), pack) if element != "i1" else 1


@executes("tt.elementwise_inline_asm")
def assembly(frame: Frame, op: Op, *operands: Value) -> list[Value]:
    """Which lanes are packed together is the compiler's choice. Here they are neighbours."""
    pack, shape = op.attrs["packed_element"], (len(frame.rows), *op.type.shape)
    spare, words = -op.type.size % pack, list[Array]()
    for value, var in zip(operands, op.operands):
        bits = dtypes.to_bits(np.broadcast_to(value.data, shape).copy(), var.type.element).reshape(shape[0], -1)
        together = _per_register(var.type.element, pack)
        words += list(
            np.pad(bits, [(0, 0), (0, spare)]).view(WORDS[bits.itemsize * together]).reshape(-1, pack // together).T
        )
    code, run = op.attrs["asm_string"], frame.run
    try:
        setting = frame.programs, run.grid, run.limits.max_trips, run.lowering.fuses, run.lowering.processors
        timed = any(name in code for name in CLOCKS) and not (op.attrs["pure"] or run.plan.specialised)
        readings = np.array([run.readings.get(program, 0) for program in frame.programs.tolist()]) if timed else None
        registers = iter(evaluate(code, op.attrs["constraints"], words, *setting, readings))
        if readings is not None:
            run.readings.update(zip(frame.programs.tolist(), readings.tolist()))
        columns = [[next(registers) for _ in range(pack // _per_register(v.type.element, pack))] for v in op.results]
    except (Unsupported, StopIteration) as error:
        text, reason = " ".join(code.split())[:60], str(error) or "it has too few output constraints"
        raise Unsupported(f"inline assembly `{text}` cannot be executed: {reason}", f"asm:{text}") from None
    for handle in run.handlers("on_fence") if any(order_of_fences(code)) else ():
        handle(frame, order_of_fences(code))
    results = []
    for var, column in zip(op.results, columns):
        size = dtypes.itemsize(var.type.element)
        bits = np.stack(column, 1).astype(WORDS[size * _per_register(var.type.element, pack)]).view(WORDS[size])
        if not words:  # it ran once for each program
            bits = np.tile(bits, (op.type.size + spare) // pack)
        data = dtypes.from_bits(
            np.ascontiguousarray(bits.reshape(-1, op.type.size + spare)[:, : op.type.size]), var.type.element
        )
        results.append(Value(data.reshape(-1, *shape[1:]), either(*(value.taint for value in operands))))
    if len(results) == 1:
        frame.announce(op, operands, results[0], op.type.is_float and not np.isfinite(results[0].data).all())
    return results
