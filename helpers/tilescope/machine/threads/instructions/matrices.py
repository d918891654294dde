"""A warp's matrices: ldmatrix, stmatrix and mma.

All their fragments are made of one block: 8 rows of 4 registers, in which thread `t` holds register `t % 4` of row
`t // 4`. A register packs as many neighbours of a row as fit in it.
"""

from __future__ import annotations

import numpy as np

from ....ir.ptx.model import Instruction
from ... import dtypes
from ...arithmetic import cut_to_tf32
from ...dtypes import WORDS, Array
from .. import leeway, spaces
from ..operands import (
    NARROW,
    address,
    from_words,
    items,
    matrix_reader,
    matrix_writer,
    reader,
    size_of,
    to_words,
    writer,
)
from ..state import WARP, Threads
from ..table import Action, instruction

INPUT = "(b?f16|tf32|f64|e4m3|e5m2|[su]8)"
_SHAPE_AND_SPACE = "(?:.(?:sync|aligned|m8n8|x[124]|trans|shared(?:::cta)?))*.b16"


def _transposed(blocks: Array) -> Array:
    """Bytes whose last two axes are 8 rows of 16."""
    return np.ascontiguousarray(blocks.view(np.uint16).swapaxes(-1, -2)).view(np.uint8)


@instruction("ldmatrix stmatrix", _SHAPE_AND_SPACE, 24)
def move_matrices(i: Instruction, name: str) -> Action:
    """The first 8 threads give the addresses of the first matrix's rows, and so on."""
    registers, place = i.operands if name == "ldmatrix" else i.operands[::-1]
    space, where, count = spaces.space_of(i, place), address(place), len(items(registers))
    turn = _transposed if "trans" in i.modifiers else np.ascontiguousarray

    def rows(t: Threads) -> tuple[Array, Array]:
        threads = t.all.reshape(-1, WARP)[t.warps(), : 8 * count].reshape(-1)
        return threads, t.each(where(t))[threads]

    if name == "stmatrix":
        read = matrix_reader(registers, 4)

        def store(t: Threads) -> None:
            blocks = np.ascontiguousarray(t.chosen(read(t)).reshape(-1, WARP, count).swapaxes(1, 2))
            spaces.store(t, space, *rows(t), turn(blocks.view(np.uint8).reshape(-1, 8, 16)).reshape(-1, 16))

        return store
    write = matrix_writer(registers, "b32")

    def load(t: Threads) -> None:
        blocks = turn(spaces.load(t, space, *rows(t), 16).reshape(-1, 8, 16)).view(np.uint32)
        write(t, t.spread(blocks.reshape(-1, count, WARP).swapaxes(1, 2).reshape(-1, count)))

    return load


@instruction("movmatrix", ".sync.aligned.m8n8.trans.b16", 6)
def transpose(i: Instruction, name: str) -> Action:
    write, read = writer(i.operands[0], "b32"), reader(i.operands[1], "b32")

    def act(t: Threads) -> None:
        t.warps()
        write(t, _transposed(t.each(read(t)).view(np.uint8).reshape(-1, 8, 16)).view(np.uint32).reshape(-1))

    return act


def factors(words: Array, type: str) -> Array:
    """The elements in some words, along a longer last axis. Integers are exact in float64 too."""
    words = np.ascontiguousarray(words).view(WORDS[size_of(type)])
    if type in NARROW:
        return dtypes.from_bits(words, NARROW[type]).astype(np.float64)
    return (cut_to_tf32(words) if type == "tf32" else from_words(words, type)).astype(np.float64)


def left_operand(registers: Array, type: str, down: int) -> Array:
    """Each warp's matrix, from a row of registers for each thread. Its blocks run down first, `down` of them."""
    across = registers.shape[1] // down
    blocks = registers.reshape(-1, 8, 4, across, down).transpose(0, 4, 1, 3, 2)
    return factors(blocks.reshape(len(blocks), 8 * down, -1), type)


def accumulated(t: Threads, x: Array, y: Array, registers: Array, type: str, factor: str, saturates: bool) -> Array:
    """Adds each warp's product to its accumulator, whose threads hold pairs of neighbours. It rounds once.

    Tensor cores keep fewer bits between the terms, and cut where this rounds. `docs/architecture.md` has the bound.
    """
    warps, width, before = len(registers) // WARP, y.shape[1], factors(registers, type)

    def summed(x: Array, y: Array, before: Array) -> Array:
        blocks = (x @ y.swapaxes(1, 2)).reshape(warps, -1, 8, width // 8, 4, 2)
        return blocks.transpose(0, 2, 4, 3, 1, 5).reshape(warps * WARP, -1) + before

    total = summed(x, y, before)
    total = leeway.moved(t, total, lambda: leeway.of_tensor_cores(summed(abs(x), abs(y), abs(before)), type, factor))
    if type == "s32":
        total = (np.clip(total, -(2**31), 2**31 - 1) if saturates else total).astype(np.int64)
    return np.ascontiguousarray(to_words(total, type)).view(registers.dtype)


@instruction("mma", rf".sync.aligned.m(8|16)n8k\d+.row.col(.satfinite)?.(f16|f32|f64|s32).{INPUT}.{INPUT}.\3", 40)
def multiply(i: Instruction, name: str, height: str, saturates: str | None, type: str, left: str, right: str) -> Action:
    size = 8 if type == "f64" else 4
    write, (a, b, c) = matrix_writer(i.operands[0], f"b{8 * size}"), (matrix_reader(x, size) for x in i.operands[1:])
    if height == "8" and left == "f16":  # Volta's, whose fragments are others
        raise ValueError(left)

    def act(t: Threads) -> None:
        t.warps()
        x, y = left_operand(a(t), left, int(height) // 8), left_operand(b(t), right, 1)
        write(t, accumulated(t, x, y, c(t), type, left, bool(saturates)))

    return act
