"""wgmma: four warps multiply matrices that lie in shared memory, as descriptors say."""

from __future__ import annotations

import numpy as np

from ....ir.ptx.model import Group, Instruction
from ....util.errors import Unsupported
from ...dtypes import WORDS, Array
from .. import flights, spaces
from ..events import Touch
from ..operands import matrix_reader, matrix_writer, reader, size_of
from ..state import WARP, Threads
from ..table import Action, instruction
from .matrices import INPUT, accumulated, factors, left_operand

_ROW_BYTES = np.array([16, 128, 64, 32])  # by a descriptor's top two bits; 16 is no swizzle
_DEPTH = 32  # bytes along K, for every type


def _pieces(descriptors: Array, rows: Array, size: int, transposed: bool) -> Array:
    """The addresses of the 16-byte pieces that hold `rows` of an M × K or N × K matrix, for each warp.

    A piece runs along K; or, if `transposed`, along the other axis, and then only every piece's first row is named.
    """
    d = descriptors.view(np.int64)[:, None, None]
    start, leading, stride = ((d >> at & 0x3FFF) << 4 for at in (0, 16, 32))
    width, rows = _ROW_BYTES[d >> 62 & 3], rows[:, :, None]
    if (d >> 49 & 7).any():
        raise Unsupported("a wgmma descriptor with a base offset is not modelled", "wgmma-base-offset")
    if transposed:
        k, along = np.arange(_DEPTH // size), rows * size
        leading, stride = np.where(width == 16, stride, leading), np.where(width == 16, leading, stride)
        offsets = along // width * leading + along % width + k // 8 * stride + k % 8 * width
    else:
        offsets = rows // 8 * stride + rows % 8 * width + np.arange(2) * np.where(width == 16, leading, 16)
    return spaces.swizzled(start + offsets, width)


def _matrix(t: Threads, leaders: Array, pieces: Array, type: str, transposed: bool, log: list[Touch]) -> Array:
    threads = np.repeat(leaders, pieces[0].size)
    data = spaces.load(t, "shared", threads, pieces.reshape(-1), 16, log).view(WORDS[size_of(type)])
    blocks = data.reshape(*pieces.shape, -1)
    if transposed:
        return factors(blocks.swapaxes(2, 3).reshape(len(leaders), -1, pieces.shape[2]), type)
    return factors(blocks.reshape(*pieces.shape[:2], -1), type)


@instruction("wgmma", ".fence.sync.aligned")
def fence(i: Instruction, name: str) -> Action:
    return lambda t: None


@instruction(
    "wgmma", rf".mma_async.sync.aligned.m64n(\d+)k\d+(?:.satfinite)?.(f16|f32|s32).{INPUT}.{INPUT}(?:.satfinite)?", 400
)
def multiply(i: Instruction, name: str, width: str, type: str, left: str, right: str) -> Action:
    """Each warp reads its own 16 rows of A. All of B is laid to the group's first thread, which is quicker."""
    accumulator, a, b, keeps, *rest = i.operands
    in_registers, size, flags = isinstance(a, Group), size_of(left), [each.value for each in rest]
    sign = flags[0] * flags[1] if flags else 1
    turn_a, turn_b = (bool(flag) for flag in [0, 0, *flags[2:]][-2:])
    read_a = matrix_reader(a, 4) if in_registers else reader(a, "b64")
    read_b, read_keeps = reader(b, "b64"), reader(keeps, "pred")
    read, write = matrix_reader(accumulator, 4), matrix_writer(accumulator, "b32")

    def act(t: Threads) -> None:
        t.warps(4 * WARP)
        given_a, given_b, keep = (t.each(source(t)) for source in (read_a, read_b, read_keeps))

        def work(log: list[Touch]) -> None:
            warps, groups = t.active[::WARP], t.active[:: 4 * WARP]
            if in_registers:
                x = left_operand(t.chosen(given_a), left, 2)
            else:
                rows = (warps // WARP % 4 * 16)[:, None] + np.arange(0, 16, 16 // size if turn_a else 1)
                x = _matrix(t, warps, _pieces(given_a[warps], rows, size, turn_a), left, turn_a, log)
            rows = np.arange(0, int(width), 16 // size if turn_b else 1)[None]
            y = _matrix(t, groups, _pieces(given_b[groups], rows, size, turn_b), right, turn_b, log)
            x = sign * x.reshape(len(groups), 64, -1)
            before = t.chosen(read(t) if keep.all() else read(t) * keep[:, None])
            write(t, t.spread(accumulated(t, x, y, before, type, left, "satfinite" in i.modifiers)))

        flights.issue(t, "wgmma", work, t.run.late_reads)

    return act
