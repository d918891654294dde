"""Compares what the TTGIR stored with what the TTIR stored. This catches miscompiles that no other check knows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...analysis.context import Context
from ...analysis.stored import LastStores, values_of
from ...core.outcome import distance
from ...ir import Op
from ...machine import dtypes
from ...machine.dtypes import Array
from ...machine.events import Listener
from ...machine.memory import Snapshot
from ...machine.programs import Programs
from ...machine.values import Value

_ULPS = 4  # of the stored type, at the largest stored value
_NOISE_ULPS = 16
_NOISE_MARGIN = 8


class _Noise(Listener):
    """Disturbs each sum by a few roundings, as another order of additions would."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def combined(self, frame: Programs, op: Op, results: Sequence[Value]) -> None:
        for var, value in zip(op.results, results):
            if var.type.is_float:
                data, element = value.data, var.type.element
                size = np.abs(data[np.isfinite(data)]).max(initial=0) * dtypes.epsilon(element) * _NOISE_ULPS
                value.overwrite(dtypes.rounded(data + size * self._random.uniform(-1, 1, data.shape), element)[0])


def compare(context: Context, stores: LastStores, expected: Snapshot, actual: Snapshot) -> None:
    """The compiler may reorder sums, and cancellation can magnify that without bound.

    So a difference counts only if it is also far larger than what noise in the sums does to the TTIR's own result.
    """
    noisy: Snapshot | None = None
    for key, content in actual.items():
        wanted = expected.get(key, context.memory.before(key))
        if key[0] not in stores.last or np.array_equal(wanted, content):
            continue
        op, view, element = stores.last[key[0]]
        right, found = _values(wanted, element), _values(content, element)
        error = _distance(right, found)
        scale = np.abs(right[np.isfinite(right) & (error > 0)]).max(initial=0)
        tolerance = _ULPS * dtypes.epsilon(element) * scale if dtypes.held_as(element).kind == "f" else 0
        if error.max() <= tolerance:
            continue
        if noisy is None:
            context.execute(context.module, [_Noise()])
            noisy = context.memory.rewind()
        tolerance += _NOISE_MARGIN * _distance(right, _values(noisy[key], element)).max()
        if error.max() > tolerance:
            worst = int(np.argmax(error))
            index = view.coordinates((key[1] + worst * dtypes.itemsize(element)) // view.itemsize)
            fields = {
                "message": f"what the compiled kernel stores in {view.name} differs from its source, beyond rounding",
                "example": f"{view.name}{index} is {found[worst]:g} from the TTGIR, and {right[worst]:g} from the TTIR",
                "details": {"tensor": view.name, "index": index},
                "symptom": True,
            }
            context.facts.note(
                "pipeline",
                "error",
                ["differs"],
                [(op, "this differs too")],
                int((error > tolerance).sum()),
                fields.copy,
            )


def _values(content: Array, element: str) -> Array:
    return values_of(content, element).astype(np.float64)


def _distance(a: Array, b: Array) -> Array:
    return np.nan_to_num(distance(a, b), nan=np.inf, posinf=np.inf)
