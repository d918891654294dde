"""Atomics. Threads that meet at one address take turns, in their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ....ir.ptx.model import Instruction
from ...arithmetic import maximum_number, minimum_number, turns
from ...dtypes import Array
from .. import leeway, spaces
from ..events import Touch
from ..operands import address, from_words, matrix_reader, matrix_writer, size_of, to_words
from ..state import Threads
from ..table import SHORT, Action, instruction
from .floats import finished
from .integers import LOGIC
from .moves import orders

UPDATES: dict[str, Callable[..., Array]] = {
    **{name: LOGIC[name] for name in ("and", "or", "xor")},
    "add": np.add,
    "min": minimum_number,
    "max": maximum_number,
    "exch": lambda old, new: new,
    "cas": lambda old, wanted, new: np.where(old == wanted, new, old),
    "inc": lambda old, top: np.where(old >= top, 0 * old, old + 1),
    "dec": lambda old, top: np.where((old == 0) | (old > top), top, old - 1),
}
_ANY_ORDER = f"(?:.(?:{SHORT['order']}|{SHORT['space']}|noftz|L2::cache_hint|v[248]))*"


def update(
    t: Threads, space: str, threads: Array, addresses: Array, name: str, type: str, given: Sequence[Array]
) -> Array:
    """`given` and the result have a row of words for each address. The result is what was there."""
    word, size = given[0].dtype, given[0].itemsize * given[0].shape[1]
    seen = np.zeros_like(given[0])
    for rows, area, offsets in spaces.locate(t, space, threads, addresses, size):
        brought = [words[rows] for words in given]
        old, new = np.empty_like(brought[0]), np.empty_like(brought[0])
        flushes = type == "f32" and area.storage is not None  # in global memory, float32 additions do
        change = finished(UPDATES[name], type, ".ftz" if flushes else None)
        for lanes in turns(offsets):
            old[lanes] = spaces.fetch(area, offsets[lanes], size).view(word)
            values = [from_words(words[lanes].reshape(-1), type) for words in (old, *brought)]
            result = change(*values)
            if name == "add":  # in another order, other partial sums are rounded
                result = leeway.moved(t, result, leeway.last_place, np.abs(values[0]) + np.abs(values[1]), type)
            new[lanes] = to_words(result, type).reshape(len(lanes), -1)
            spaces.deposit(t, area, offsets[lanes], new[lanes].view(np.uint8))
        after, before = new.view(np.uint8), old.view(np.uint8)
        spaces.announce(t, Touch(t.instruction, "atomic", area, threads[rows], offsets, after, before))
        seen[rows] = old
    return seen


@instruction("atom red", f"{_ANY_ORDER}.({'|'.join(UPDATES)}){_ANY_ORDER}.<any>", 40)
def atomic(i: Instruction, name: str, change: str, type: str) -> Action:
    place, *sources = i.operands[name == "atom" :]
    size, order = size_of(type), orders(i)
    space, where = spaces.space_of(i, place), address(place)
    given = [matrix_reader(source, size) for source in sources[: 1 + (change == "cas")]]
    write = matrix_writer(i.operands[0], f"b{8 * size}") if name == "atom" else None
    type = f"b{8 * size}" if change in ("exch", "cas") else type

    def act(t: Threads) -> None:
        threads, addresses = t.active, t.chosen(where(t))
        old = update(t, space, threads, addresses, change, type, [t.chosen(read(t)) for read in given])
        for listener in t.run.listeners:
            if order(t).releases:
                listener.on_release(threads, addresses, False)
            if order(t).acquires:
                listener.on_acquire(threads, addresses, False)
        if write is not None:
            write(t, t.spread(old))
            t.polled, t.changes = True, t.changes + 1

    return act
