"""What the threads of a warp do together: shuffles, votes and reductions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ir.ptx.model import Instruction
from ....util.errors import Unsupported
from ...dtypes import Array
from ..operands import Reader, items, reader, writer
from ..state import WARP, Threads
from ..table import Action, instruction

_LANES = np.arange(WARP)
_REDUCTIONS: dict[str, Any] = {
    "add": np.add, "min": np.minimum, "max": np.maximum,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip


def _members(t: Threads, mask: Reader) -> Array:
    """For each warp, each thread and each lane: whether the thread names that lane, and it takes part."""
    named = mask(t)
    if (named == 2**WARP - 1).all():
        t.warps()
    elif t.run.inline:
        raise Unsupported(f"{t.instruction.opcode} hangs on which thread holds which lane")
    return (t.each(named).reshape(-1, WARP, 1) >> _LANES & 1 > 0) & t.mask.reshape(-1, 1, WARP)


def _as_bits(truths: Array) -> Array:
    return np.packbits(truths, -1, "little").view(np.uint32).reshape(-1)


@instruction("shfl", ".sync.(up|down|bfly|idx).b32", 8)
def shuffle(i: Instruction, name: str, mode: str) -> Action:
    results = [writer(each, type) for each, type in zip(items(i.operands[0]), ("b32", "pred"))]
    value, by, limits = (reader(each, "s32") for each in i.operands[1:4])

    def act(t: Threads) -> None:
        t.warps()
        b, c = (each if len(each) == 1 else each.reshape(-1, WARP) for each in (by(t) & 31, limits(t)))
        segment = c >> 8 & 31
        first, last = _LANES & segment, (_LANES & segment) | (c & 31 & ~segment)
        source = {"up": _LANES - b, "down": _LANES + b, "bfly": _LANES ^ b, "idx": first | (b & ~segment)}[mode]
        valid = source >= last if mode == "up" else source <= last
        source, given = np.where(valid, source, _LANES), t.each(value(t)).reshape(-1, WARP)
        moved = given.take(source, 1) if source.ndim == 1 else np.take_along_axis(given, source, 1)
        results[0](t, moved.reshape(-1))
        for write in results[1:]:
            write(t, np.broadcast_to(valid, given.shape).reshape(-1))

    return act


@instruction("vote", ".sync.(all|any|uni|ballot).(pred|b32)", 20)
def vote(i: Instruction, name: str, mode: str, type: str) -> Action:
    write, truth, mask = writer(i.operands[0], type), reader(i.operands[1], "pred"), reader(i.operands[2], "b32")

    def act(t: Threads) -> None:
        members = _as_bits(_members(t, mask))
        ayes = members & np.repeat(_as_bits(t.each(truth(t)).reshape(-1, WARP)), WARP)
        write(
            t, {"all": ayes == members, "any": ayes > 0, "uni": (ayes == members) | (ayes == 0), "ballot": ayes}[mode]
        )

    return act


@instruction("redux", f".sync.({'|'.join(_REDUCTIONS)}).([bsu]32)", 30)
def reduce(i: Instruction, name: str, how: str, type: str) -> Action:
    write, value, mask = writer(i.operands[0], type), reader(i.operands[1], type), reader(i.operands[2], "b32")

    def act(t: Threads) -> None:
        members, values = _members(t, mask), t.each(value(t)).reshape(-1, 1, WARP)
        neutral = 0 * values if how in ("add", "xor") else values.reshape(-1, WARP, 1)
        write(t, _REDUCTIONS[how].reduce(np.where(members, values, neutral), 2, values.dtype).reshape(-1))

    return act


@instruction("match", ".(any|all).sync.(b32|b64)", 20)
def match(i: Instruction, name: str, mode: str, type: str) -> Action:
    results = [writer(each, kind) for each, kind in zip(items(i.operands[0]), ("b32", "pred"))]
    value, mask = reader(i.operands[1], type), reader(i.operands[2], "b32")

    def act(t: Threads) -> None:
        values = t.each(value(t)).reshape(-1, 1, WARP)
        members = _members(t, mask)
        alike = _as_bits(members & (values == values.reshape(-1, WARP, 1)))
        for write in results:
            write(t, alike if mode == "any" else alike * (alike == _as_bits(members)))

    return act


@instruction("elect", ".sync", 4)
def elect(i: Instruction, name: str) -> Action:
    lane, chosen = (writer(each, type) for each, type in zip(items(i.operands[0]), ("u32", "pred")))

    def act(t: Threads) -> None:
        t.warps()
        first = np.argmax(t.mask.reshape(-1, WARP), 1)
        lane(t, np.repeat(first, WARP))
        chosen(t, (first[:, None] == _LANES).reshape(-1))

    return act


@instruction("activemask", ".b32")
def active_mask(i: Instruction, name: str) -> Action:
    write, everyone = writer(i.operands[0], "b32"), np.array([2**WARP - 2])

    def act(t: Threads) -> None:
        _members(t, lambda t: everyone)
        write(t, np.repeat(_as_bits(t.mask.reshape(-1, WARP)), WARP))

    return act
