"""Bulk copies between a box of a tensor and shared memory, and the making of their tensor maps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.ptx.model import Instruction
from ....util.errors import Unsupported
from ...dtypes import WORDS, Array
from .. import flights, spaces, tensor_maps
from ..events import Touch
from ..operands import address, reader, size_of
from ..state import WARP, Threads
from ..table import Action, instruction
from .atomics import UPDATES, update
from .barriers import signal

_HINT = "(?:.L2::cache_hint)?"
_NAN = 0x7FF77FF77FF77FF7  # what the hardware pads floats of any width with


def _maps(t: Threads, space: str, threads: Array, addresses: Array) -> Array:
    found = np.empty((len(threads), tensor_maps.SIZE), np.uint8)
    for rows, area, offsets in spaces.locate(t, space, threads, addresses, 64):
        found[rows] = spaces.fetch(area, offsets, tensor_maps.SIZE)
    return found.view(tensor_maps.FIELDS)[:, 0]


@instruction("tensormap", r".replace.tile.(\w+)(?:.shared::cta|.global)?.b1024.(b32|b64)", 25)
def replace(i: Instruction, name: str, field: str, type: str) -> Action:
    place, *axis, given = i.operands
    space, where, value = spaces.space_of(i, place), address(place), reader(given, type)
    if field not in (tensor_maps.FIELDS.names or ()):
        raise ValueError(field)

    def act(t: Threads) -> None:
        threads, addresses = t.active, t.chosen(where(t))
        maps, new = _maps(t, space, threads, addresses), t.chosen(value(t))
        sixteenths = field == "global_stride" and t.run.kernel.version <= (8, 5)  # as those assemblers take it
        maps[field][(slice(None), *(each.value for each in axis))] = new * 16 if sixteenths else new
        for rows, area, offsets in spaces.locate(t, space, threads, addresses, 64):
            spaces.deposit(t, area, offsets, maps[rows].view(np.uint8).reshape(-1, tensor_maps.SIZE))

    return act


@instruction("tensormap", ".cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned", 25)
def publish(i: Instruction, name: str) -> Action:
    target, source = address(i.operands[0]), address(i.operands[1])

    def act(t: Threads) -> None:
        leaders = t.all[::WARP][t.warps()]
        maps = _maps(t, "shared", leaders, t.each(source(t))[leaders])
        for rows, area, offsets in spaces.locate(t, "generic", leaders, t.each(target(t))[leaders], 64):
            spaces.deposit(t, area, offsets, maps[rows].view(np.uint8).reshape(-1, tensor_maps.SIZE))

    return act


class _Box:
    """One thread's box, in pieces: where each lies in the tensor and in shared memory, and whether it is inside."""

    def __init__(self, t: Threads, thread: int, map: Any, corner: list[int], shared: int, writes: bool) -> None:
        rank = len(corner)
        if map["elemtype"] >= len(tensor_maps.ELEMENTS) or map["interleave_layout"] or map["swizzle_mode"] > 3:
            raise Unsupported("a tensor map of this type, interleaving or swizzle is not modelled", "tensor-map-form")
        if map["rank"] + 1 != rank or (map["element_stride"][:rank] != 1).any():
            raise Unsupported(
                "a tensor map that was built as raw bytes, or that skips elements, is not modelled", "raw-tensor-map"
            )
        self.type, self.pads_with_nan = tensor_maps.ELEMENTS[map["elemtype"]], bool(map["fill_mode"])
        size, lengths, box = size_of(self.type), map["global_dim"].tolist(), map["box_dim"].tolist()
        if shared % 128 or corner[0] * size % 16:
            raise t.fault("misaligned address: a bulk copy starts off a multiple of 16 or 128 bytes", thread)
        self.piece = 16 if lengths[0] * size % 16 == 0 or corner[0] + box[0] <= lengths[0] else size
        # The hardware writes whole pieces of 16 bytes, so a row's last one spills into the gap behind the row.
        spill = -lengths[0] * size % 16 // size if writes else 0
        lengths[0] += spill
        places, inside = np.array(map["global_address"]), np.array(True)
        for axis, stride in reversed(list(enumerate([size, *map["global_stride"][: rank - 1].tolist()]))):
            index = corner[axis] + np.arange(0, box[axis], 1 if axis else self.piece // size)
            places, inside = (
                places[..., None] + index * stride,
                inside[..., None] & (index >= 0) & (index < lengths[axis]),
            )
        if spill and (area := t.run.memory.containing(int(map["global_address"]))):
            end = area.address + area.size  # an allocator pads what it hands out
            inside = inside & ((places < end) | (places >= end + -end % 16))
        self.inside, self.threads = inside.reshape(-1), np.full(inside.size, thread)
        self.in_tensor: tuple[Array, Array] = self.threads[self.inside], places.reshape(-1)[self.inside]
        self.in_shared = spaces.swizzled(shared + self.piece * np.arange(inside.size), 16 << int(map["swizzle_mode"]))


def _boxes(tensor: Any, shared: Any, writes: bool = False) -> Callable[[Threads], list[_Box]]:
    maps, corner, place = address(tensor), [reader(each, "s32") for each in tensor.coordinates], address(shared)

    def boxes(t: Threads) -> list[_Box]:
        threads, corners = t.active, np.stack([t.chosen(read(t)) for read in corner], 1).tolist()
        found = zip(threads, _maps(t, "generic", threads, t.chosen(maps(t))), corners, t.chosen(place(t)).tolist())
        return [_Box(t, thread, map, corner, at, writes) for thread, map, corner, at in found]

    return boxes


@instruction(
    "cp",
    r".async.bulk.tensor.[1-5]d.shared::(?:cluster|cta).global(?:.tile)?.mbarrier::complete_tx::bytes"
    f"(.multicast::cluster)?{_HINT}",
    300,
)
def copy_in(i: Instruction, name: str, multicast: str | None) -> Action:
    """It lands at once. Its readers are ordered behind it by the mbarrier alone."""
    boxes, barrier = _boxes(i.operands[1], i.operands[0]), address(i.operands[2])
    receivers = reader(i.operands[3], "u16") if multicast else lambda t: np.zeros(1, np.uint16)

    def act(t: Threads) -> None:
        for box, at, mask in zip(boxes(t), t.chosen(barrier(t)), t.chosen(receivers(t)).tolist()):
            data = np.zeros((len(box.inside), box.piece), np.uint8)
            if box.pads_with_nan:
                data.view(WORDS[size_of(box.type)])[:] = _NAN % 256 ** size_of(box.type)
            data[box.inside] = spaces.load(t, "global", *box.in_tensor, box.piece)
            for rank in [(rank + 1) << spaces.RANK_SHIFT for rank in range(16) if mask >> rank & 1] or [0]:
                spaces.store(t, "shared", box.threads, box.in_shared | rank, data)
                place = spaces.in_shared(t, "shared", box.threads[:1], np.array([at | rank]), 8) // 8
                signal(t, box.threads[:1], place, 0, -data.size)

    return act


@instruction(
    "cp",
    rf"(?:.reduce)?.async.bulk.tensor.[1-5]d.global.shared::cta(?:.({'|'.join(UPDATES)}))?(?:.tile)?.bulk_group{_HINT}",
    300,
)
def copy_out(i: Instruction, name: str, change: str | None) -> Action:
    boxes = _boxes(i.operands[0], i.operands[1], writes=True)

    def act(t: Threads) -> None:
        def work(log: list[Touch]) -> None:
            for box in boxes(t):
                data = spaces.load(t, "shared", box.threads, box.in_shared, box.piece, log)[box.inside]
                if change is None:
                    spaces.store(t, "global", *box.in_tensor, data)
                else:
                    update(t, "global", *box.in_tensor, change, box.type, [data.view(WORDS[size_of(box.type)])])

        flights.issue(t, "bulk", work, late=False)

    return act
