"""Memory as the threads see it: where an address of each state space leads, and loads and stores of its bytes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...ir.ptx.model import Address, Instruction, Variable
from ...util.errors import Unsupported
from ..dtypes import Array
from ..memory import Allocation
from .events import Touch
from .state import Threads

WINDOWS = {"shared": 1 << 60, "local": 2 << 60}  # where generic addresses find those spaces; no host address is there
RANK_SHIFT = 24  # above it, an address of shared memory names a block of the cluster, from 1; 0 is the thread's own
Part = tuple[Any, Allocation, Array]  # which rows lead to an area, and their offsets there


def space_of(i: Instruction, operand: Address) -> str:
    if isinstance(operand.base, Variable):
        return "global" if operand.base.space == "module" else operand.base.space
    named = (modifier.partition("::")[0] for modifier in i.modifiers)
    spaces = {"shared": "shared", "local": "local", "global": "global", "const": "global", "param": "global"}
    return next((spaces[name] for name in named if name in spaces), "generic")


def locate(t: Threads, space: str, threads: Array, addresses: Array, size: int) -> Iterator[Part]:
    if not len(addresses):
        return
    if np.bitwise_or.reduce(addresses) & (size - 1):
        row = np.flatnonzero(addresses & (size - 1))[0]
        reason = f"misaligned address: {size} bytes are accessed {addresses[row] % size} past a multiple of {size}"
        raise t.fault(reason, threads[row])
    low, high = int(addresses.min()), int(addresses.max()) + size
    if space == "generic":
        space = next((name for name, start in WINDOWS.items() if low >> 60 == high >> 60 == start >> 60), "global")
        addresses, low, high = (each - WINDOWS.get(space, 0) for each in (addresses, low, high))  # type: ignore[assignment]
    if space == "global":
        yield from _in_global(t, threads, addresses, size, low, high)
        return
    owners, room = (threads, t.local_size) if space == "local" else (threads // t.run.block, t.shared_size)
    if space == "shared" and 1 <= high >> RANK_SHIFT <= t.run.cluster:
        rank = addresses >> RANK_SHIFT
        owners = np.where(rank, owners - owners % t.run.cluster + rank - 1, owners)
        addresses = addresses & ((1 << RANK_SHIFT) - 1)
        high = int(addresses.max()) + size
    if low < 0 or high > room:
        row = np.argmax((addresses < 0) | (addresses + size > room))
        raise t.fault(f"illegal address: byte {addresses[row]} of {space} memory, which has {room}", threads[row])
    yield slice(None), t.local if space == "local" else t.shared, owners * room + addresses


def _in_global(t: Threads, threads: Array, addresses: Array, size: int, low: int, high: int) -> Iterator[Part]:
    rows = np.arange(len(addresses))
    while len(rows):
        area = next((own for own in t.run.areas if 0 <= low - own.address < own.size), None)
        area = area or t.run.memory.containing(low)
        if area is None or low + size > area.address + area.size:
            if not t.run.forgiving:
                raise t.fault("illegal address: it is in no tensor", threads[rows[np.argmin(addresses[rows])]])
            rows = rows[addresses[rows] > low]
            low = int(addresses[rows].min()) if len(rows) else 0
            continue
        if high <= area.address + area.size and len(rows) == len(addresses):
            yield slice(None), area, addresses - area.address
            return
        inside = addresses[rows] + size <= area.address + area.size
        yield rows[inside], area, addresses[rows[inside]] - area.address
        rows = rows[~inside]
        low = int(addresses[rows].min()) if len(rows) else 0


def fetch(area: Allocation, offsets: Array, size: int) -> Array:
    """A row of bytes for each offset."""
    return _pieces(area, size)[offsets].view(np.uint8).reshape(-1, size)


def deposit(t: Threads, area: Allocation, offsets: Array, data: Array) -> None:
    size = data.shape[1]
    if area.storage is not None:
        t.run.memory.about_to_write(area, offsets.min(), offsets.max(), lambda: offsets)
    _pieces(area, size)[offsets] = np.ascontiguousarray(data).view(f"V{size}")[:, 0]


def _pieces(area: Allocation, size: int) -> Array:
    return np.ndarray((max(area.size - size + 1, 0),), f"V{size}", area.words(1), strides=(1,))


def announce(t: Threads, touch: Touch, log: list[Touch] | None = None) -> None:
    if touch.area.storage is not None or touch.area is t.__dict__.get("shared"):
        for listener in t.run.listeners:
            listener.on_access(touch)
        if log is not None:
            log.append(touch)


def load(t: Threads, space: str, threads: Array, addresses: Array, size: int, log: list[Touch] | None = None) -> Array:
    """`log` collects the touches, for an instruction that completes later."""
    data = np.zeros((len(addresses), size), np.uint8)
    for rows, area, offsets in locate(t, space, threads, addresses, size):
        found = fetch(area, offsets, size)
        if t.run.listeners:
            announce(t, Touch(t.instruction, "load", area, threads[rows], offsets, found), log)
        if isinstance(rows, slice):
            return found
        data[rows] = found
    return data


def store(
    t: Threads, space: str, threads: Array, addresses: Array, data: Array, log: list[Touch] | None = None
) -> None:
    """Where threads collide, the last one wins."""
    size = data.shape[1]
    for rows, area, offsets in locate(t, space, threads, addresses, size):
        brought = data[rows]
        if t.run.listeners:
            brought = brought.copy()
            before = fetch(area, offsets, size)
            announce(t, Touch(t.instruction, "store", area, threads[rows], offsets, brought, before), log)
        deposit(t, area, offsets, brought)


def swizzled(addresses: Array, width: Any) -> Array:
    """Within rows of `width` bytes, the pieces of 16 are exchanged by the address's bits from the eighth on."""
    return addresses ^ ((addresses >> 3) & (width - 16))


def in_shared(t: Threads, space: str, threads: Array, addresses: Array, size: int) -> Array:
    """The offsets in the batch's shared memory."""
    ((_, area, offsets),) = locate(t, space, threads, addresses, size)
    if area is not t.shared:
        raise Unsupported(f"{t.instruction.opcode} outside shared memory is not modelled", "address-space")
    return offsets
