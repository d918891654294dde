"""Atomics. Lanes that meet at one address take turns, in the order of programs and lanes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ....ir import Op, Type
from ... import dtypes
from ...access import Access
from ...arithmetic import maximum_number, minimum_number, turns
from ...dtypes import Array
from ...values import Value
from ..frame import Frame
from ..interpreter import Running, decide
from ..table import executes
from .integers import BINARY
from .loads import accesses, read, received

_QUIET_TURNS = 3
EXCHANGE = 10
UPDATES: dict[int, Callable[[Array, Array], Array]] = {
    1: np.bitwise_and,
    2: np.bitwise_or,
    3: np.bitwise_xor,
    4: np.add,
    5: np.add,
    6: np.maximum,
    7: np.minimum,
    8: BINARY["arith.maxui"],
    9: BINARY["arith.minui"],
    EXCHANGE: lambda old, new: new,
}
_ON_FLOATS: dict[int, Callable[[Array, Array], Array]] = {**UPDATES, 6: maximum_number, 7: minimum_number}


def updating(kind: int, tile: Type) -> Callable[[Array, Array], Array]:
    """Gives the function that a `tt.atomic_rmw` of this kind applies."""
    return (_ON_FLOATS if tile.is_float else UPDATES)[kind]


def update(
    frame: Frame, op: Op, tile: Type, pointer: Value, guard: Value | None, change: Callable[..., Array], *given: Value
) -> Value:
    """Replaces each element with `change(old, *given)`, and returns the old ones."""
    found = accesses(frame, op, "atomic", tile, pointer, guard, given[-1])
    return received(frame, [(access, take_turns(frame, access, change, given)) for access in found], None)


def take_turns(frame: Frame, access: Access, change: Callable[..., Array], given: tuple[Value, ...]) -> Array:
    active, words, element = access.full(access.mask), access.words, access.element
    index = access.full(access.index)[active]
    brought = [access.full(access.flat(value.data))[active] for value in given]
    seen = np.zeros(active.shape, words.dtype)
    if not index.size:
        return seen
    before = words[index]
    unused = not any(var.users for var in access.op.results)
    if unused and isinstance(change, np.ufunc) and element not in dtypes.NARROW:
        change.at(words.view(brought[0].dtype), index, brought[0])
    else:
        old = np.empty_like(before)
        for lanes in turns(index):
            old[lanes] = words[index[lanes]]
            new = change(dtypes.from_bits(old[lanes], element), *(values[lanes] for values in brought))
            words[index[lanes]] = dtypes.to_bits(dtypes.rounded(new, element)[0], element)
        seen[active] = old
    frame.run.changes += not np.array_equal(before, words[index])
    return seen


@executes("tt.atomic_rmw")
def read_modify_write(frame: Frame, op: Op, pointer: Value, value: Value, mask: Value | None = None) -> Value:
    return update(frame, op, op.type, pointer, mask, updating(op.attrs["atomic_rmw_op"], op.type), value)


def swap(old: Array, wanted: Array, new: Array) -> Array:
    return np.where(dtypes.unsigned(old) == dtypes.unsigned(wanted), new, old)


@executes("tt.atomic_cas")
def compare_and_swap(frame: Frame, op: Op, pointer: Value, expected: Value, value: Value) -> Value:
    return update(frame, op, op.type, pointer, None, swap, expected, value)


@executes("tt.atomic_poll")
def poll(frame: Frame, op: Op, pointer: Value, expected: Value, timeout: Value | None = None) -> Running[Value]:
    """Each lane spins until it has seen its value. Time runs out once the other programs change nothing more."""
    tile, quiet = op.operands[1].type, 0
    waiting = np.ones((1, *tile.shape), np.bool_)
    while True:
        seen = read(frame, op, tile, pointer, Value(waiting), None)
        decide(frame, op, seen, expected)
        waiting = waiting & (seen.data != expected.data)
        if not waiting.any() or (timeout is not None and quiet >= _QUIET_TURNS):
            return Value(~waiting)
        changes = frame.run.changes
        yield op, timeout is None
        quiet = quiet + 1 if changes == frame.run.changes else 0
