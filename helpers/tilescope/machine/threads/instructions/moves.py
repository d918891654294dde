"""Moves between registers, loads and stores, and addresses."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ....ir.mlir.memory_order import Order
from ....ir.ptx.model import Group, Instruction, Variable
from ...dtypes import WORDS
from .. import spaces
from ..operands import NATIVE, address, items, lanewise, matrix_reader, matrix_writer, reader, size_of, writer
from ..state import Threads
from ..table import SHORT, Action, instruction

_HINTS = f"(?:.(?:{SHORT['order']}|{SHORT['space']}|{SHORT['cache']}|v[248]))*"


@instruction("mov", ".(pred|b128|" + SHORT["any"] + ")")
def move(i: Instruction, name: str, type: str) -> Action:
    target, source = i.operands
    parts = max(len(items(target)), len(items(source)))
    if parts == 1:
        return lanewise(i, lambda x: x, type if type in NATIVE else f"b{8 * size_of(type)}")
    whole, part = size_of(type), size_of(type) // parts
    if isinstance(source, Group):
        pieces, write = matrix_reader(source, part), writer(target, f"b{8 * whole}")
        return lambda t: write(t, pieces(t).view(WORDS[whole])[:, 0])
    read, write = reader(source, f"b{8 * whole}"), matrix_writer(target, f"b{8 * part}")
    return lambda t: write(t, np.ascontiguousarray(read(t)).view(WORDS[part]).reshape(-1, parts))


def orders(i: Instruction) -> Callable[[Threads], Order]:
    """Gives a function that says whether the access acquires and releases. A volatile load acquires, as in tiles.

    In a kernel with a fence, every strong access does both. Whether the fence stands in the right place is judged on
    tiles, and threads are left to show whether a barrier is missing beside it.
    """
    given = set(i.modifiers)
    own = Order(
        bool(given & {"acquire", "acq_rel"}) or i.opcode.startswith("ld.volatile"), bool(given & {"release", "acq_rel"})
    )
    strong = i.opcode.startswith(("atom", "red")) or bool(given & {"relaxed", "volatile"})
    return lambda t: Order(True, True) if strong and t.run.kernel.has_fence else own


@instruction("ld ldu", f"{_HINTS}.<any>", 14)
def load(i: Instruction, name: str, type: str) -> Action:
    target, place = i.operands[:2]
    type = type if type[0] == "s" else f"b{8 * size_of(type)}"
    space, where, write = spaces.space_of(i, place), address(place), matrix_writer(target, type)
    size, polls = size_of(type) * len(items(target)), bool({"volatile", "relaxed", "acquire"} & set(i.modifiers))
    order = orders(i)

    def constant(t: Threads) -> None:
        write(t, spaces.load(t, space, t.all[:1], where(t), size).view(NATIVE[type]))

    def act(t: Threads) -> None:
        threads, addresses = t.active, t.chosen(where(t))
        write(t, t.spread(spaces.load(t, space, threads, addresses, size).view(NATIVE[type])))
        if polls:
            t.polled, t.changes = True, t.changes + 1
        for listener in t.run.listeners if order(t).acquires else ():
            listener.on_acquire(threads, addresses, False)

    return constant if isinstance(place.base, Variable) and space == "global" else act


@instruction("st", f"{_HINTS}.<any>", 16)
def store(i: Instruction, name: str, type: str) -> Action:
    place, source = i.operands[:2]
    space, where, read = spaces.space_of(i, place), address(place), matrix_reader(source, size_of(type))
    order = orders(i)

    def act(t: Threads) -> None:
        threads, addresses = t.active, t.chosen(where(t))
        spaces.store(t, space, threads, addresses, t.chosen(read(t)).view(np.uint8))
        for listener in t.run.listeners if order(t).releases else ():
            listener.on_release(threads, addresses, False)

    return act


@instruction("cvta", "(.to)?.<space>.(u32|u64)")
def convert_address(i: Instruction, name: str, back: str | None, space: str, type: str) -> Action:
    window = spaces.WINDOWS.get(space.partition("::")[0], 0)
    return lanewise(i, lambda x: x - window if back else x + window, type)


@instruction("mapa", "(?:.shared::cluster)?.(u32|u64)")
def in_another_block(i: Instruction, name: str, type: str) -> Action:
    rank = NATIVE[type].type(0xFF << spaces.RANK_SHIFT)
    return lanewise(i, lambda x, block: x & ~rank | (block + 1) << spaces.RANK_SHIFT, type, type, "u32")


@instruction("createpolicy", r".fractional(?:.L2::\w+)+.b64")
def cache_policy(i: Instruction, name: str) -> Action:
    write = writer(i.operands[0], "b64")
    return lambda t: write(t, np.zeros(1, np.uint64))
