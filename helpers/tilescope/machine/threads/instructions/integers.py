"""Integer arithmetic, logic, shifts, comparisons and selection."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.ptx.model import Instruction
from ...arithmetic import bits_of, high_product, leading_zeros, quotient_of, remainder_of, reversed_bits
from ...dtypes import Array, unsigned
from ..operands import NATIVE, items, lanewise, reader, size_of, writer
from ..state import Threads
from ..table import Action, instruction

_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "add": np.add, "sub": np.subtract, "div": quotient_of, "rem": remainder_of, "min": np.minimum, "max": np.maximum,
    "abs": np.abs, "neg": np.negative, "sad": lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
}  # fmt: skip
LOGIC: dict[str, Callable[..., Array]] = {
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert, "cnot": np.logical_not,
}  # fmt: skip
_COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal,
    "ne": lambda a, b: (a < b) | (a > b) if a.dtype.kind == "f" else a != b,
    "neu": np.not_equal, "equ": lambda a, b: ~((a < b) | (a > b)),
    "ltu": lambda a, b: ~(a >= b), "leu": lambda a, b: ~(a > b), "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b), "num": lambda a, b: (a == a) & (b == b), "nan": lambda a, b: (a != a) | (b != b),
}  # fmt: skip
_SELECTORS = {  # of prmt's modes, by the two lowest bits of its last operand
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543), "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333), "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210), "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}  # fmt: skip
_CARRY = "%carry:1"
_ONES = np.uint64(2**64 - 1)


@instruction(" ".join(_ARITHMETIC), ".<int>")
def arithmetic(i: Instruction, name: str, type: str) -> Action:
    if name in ("min", "max") and len(i.operands) != 3:
        raise ValueError(i.text)
    return lanewise(i, _ARITHMETIC[name], type)


@instruction("add min max", ".([su]16x2)")
def pairs(i: Instruction, name: str, type: str) -> Action:
    return lanewise(i, _ARITHMETIC[name], type)


@instruction("add sub", ".sat.s32")
def saturating(i: Instruction, name: str) -> Action:
    return lanewise(i, lambda a, b: np.clip(_ARITHMETIC[name](a.astype(np.int64), b), -(2**31), 2**31 - 1), "s32")


@instruction("min max", ".relu.(s32|s16x2)")
def rectified(i: Instruction, name: str, type: str) -> Action:
    return lanewise(i, lambda a, b: np.maximum(_ARITHMETIC[name](a, b), 0), type)


_PRODUCTS: dict[str, Callable[[Array, Array], Array]] = {
    "lo": np.multiply,
    "hi": high_product,
    "wide": lambda a, b: a.astype(f"{a.dtype.kind}{2 * a.itemsize}") * b,
}


@instruction("mul mad", ".(lo|hi|wide).<int>")
def multiply(i: Instruction, name: str, half: str, type: str) -> Action:
    product, result = _PRODUCTS[half], f"{type[0]}{16 * size_of(type)}" if half == "wide" else type
    return lanewise(i, product if name == "mul" else lambda a, b, c: product(a, b) + c, result, type, type, result)


@instruction("mad", ".hi.sat.s32")
def multiply_saturating(i: Instruction, name: str) -> Action:
    return lanewise(i, lambda a, b, c: np.clip(high_product(a, b).astype(np.int64) + c, -(2**31), 2**31 - 1), "s32")


@instruction("mul24 mad24", ".(lo|hi).([su]32)")
def multiply_24(i: Instruction, name: str, half: str, type: str) -> Action:
    def product(a: Array, b: Array, c: Any = 0) -> Array:
        return ((a << 8 >> 8).astype(np.int64) * (b << 8 >> 8) >> (16 if half == "hi" else 0)) + c

    return lanewise(i, product, type)


@instruction("add sub addc subc mad madc", "(?:.(lo|hi))?(.cc)?.([su](?:32|64))")
def with_carry(i: Instruction, name: str, half: str | None, sets: str | None, type: str) -> Action:
    write, sources = writer(i.operands[0], f"u{type[1:]}"), [reader(operand, type) for operand in i.operands[1:]]

    def act(t: Threads) -> None:
        *factors, b = (source(t) for source in sources)
        a, b = unsigned(_PRODUCTS[half](*factors) if half else factors[0]), unsigned(b)
        carry = t.registers[_CARRY] & name.endswith("c")
        result = a - b - carry if name.startswith("sub") else a + b + carry
        over = result > a if name.startswith("sub") else result < a
        write(t, result)
        if sets:
            t.registers[_CARRY] = np.where(t.mask, over | (carry & (result == a)), t.registers[_CARRY])

    return act


@instruction("dp4a", "().([su])32.([su])32")
@instruction("dp2a", ".(lo|hi).([su])32.([su])32")
def dot_of_bytes(i: Instruction, name: str, half: str, left: str, right: str) -> Action:
    """dp2a has two halves on the left, and takes two of the bytes on the right."""
    types, taken = (f"{left}{16 if half else 8}", f"{right}8"), {"": slice(4), "lo": slice(2), "hi": slice(2, 4)}[half]

    def dot(a: Array, b: Array, c: Array) -> Array:
        x, y = (each.view(NATIVE[type]).reshape(len(each), -1) for each, type in zip((a, b), types))
        return (x.astype(np.int64) * y[:, taken]).sum(1) + c

    return lanewise(i, dot, "u32")


@instruction(" ".join(LOGIC), ".(pred|b16|b32|b64)")
def logic(i: Instruction, name: str, type: str) -> Action:
    return lanewise(i, LOGIC[name], type)


@instruction("lop3", ".b32", 6)
def any_logic(i: Instruction, name: str) -> Action:
    def by_table(a: Array, b: Array, c: Array, table: Array) -> Array:
        rows = [row for row in range(8) if table[0] >> row & 1]
        terms = ((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in rows)
        return functools.reduce(np.bitwise_or, terms, 0 * a)

    return lanewise(i, by_table, "b32")


@instruction("shl shr", ".([bsu](?:16|32|64))")
def shift(i: Instruction, name: str, type: str) -> Action:
    """NumPy too gives zero, or the sign, for a shift by the width or more."""
    move, width = np.left_shift if name == "shl" else np.right_shift, np.uint32(8 * size_of(type))
    return lanewise(i, lambda a, by: move(a, np.minimum(by, width).astype(a.dtype, copy=False)), type, type, "u32")


@instruction("shf", ".(l|r).(clamp|wrap).b32", 3)
def funnel_shift(i: Instruction, name: str, side: str, mode: str) -> Action:
    def shifted(low: Array, high: Array, by: Array) -> Array:
        both, by = high.astype(np.uint64) << 32 | low, np.minimum(by, 32) if mode == "clamp" else by & 31
        return both << by >> 32 if side == "l" else both >> by

    return lanewise(i, shifted, "b32")


def _low_bits(count: Array) -> Array:
    return ~(_ONES << count.astype(np.uint64))


def _in_a_byte(count: Array, type: str) -> Array:
    """The ISA allows no more. Of a larger count, 32-bit instructions take the low byte; the others take all."""
    return count & 0xFF if type.endswith("32") else np.minimum(count, 0xFF)


@instruction("bfe", ".([su](?:32|64))", 3)
def extract(i: Instruction, name: str, type: str) -> Action:
    def field(a: Array, start: Array, length: Array) -> Array:
        start, length = _in_a_byte(start, type), _in_a_byte(length, type)
        moved, kept = a >> start.astype(a.dtype), _low_bits(length).astype(a.dtype)
        if type[0] == "u":
            return moved & kept
        negative = (length > 0) & (moved >> (length - 1).astype(a.dtype) & 1 != 0)
        return np.where(negative, moved | ~kept, moved & kept)

    return lanewise(i, field, type, type, "u32")


@instruction("bfi", ".(b32|b64)", 3)
def insert(i: Instruction, name: str, type: str) -> Action:
    def inserted(field: Array, base: Array, start: Array, length: Array) -> Array:
        start = _in_a_byte(start, type)
        place = _low_bits(_in_a_byte(length, type)) << start
        return (base & ~place) | (field.astype(np.uint64) << start & place)

    return lanewise(i, inserted, type, type, type, "u32")


@instruction("bmsk", ".(clamp|wrap).b32")
def bit_mask(i: Instruction, name: str, mode: str) -> Action:
    cut = np.uint32(31 if mode == "wrap" else 2**32 - 1)
    return lanewise(i, lambda start, length: _low_bits(length & cut) << (start & cut), "u32")


@instruction("szext", ".(clamp|wrap).([su]32)")
def extend(i: Instruction, name: str, mode: str, type: str) -> Action:
    def extended(a: Array, length: Array) -> Array:
        spare = (32 - (length & 31 if mode == "wrap" else np.minimum(length, 32))).astype(a.dtype)
        return a << spare >> spare

    return lanewise(i, extended, type, type, "u32")


@instruction("popc clz brev", ".(b32|b64)", 6)
def count_bits(i: Instruction, name: str, type: str) -> Action:
    if name == "brev":
        return lanewise(i, reversed_bits, type)
    return lanewise(i, leading_zeros if name == "clz" else lambda a: bits_of(a).sum(1), "u32", type)


@instruction("bfind", "(.shiftamt)?.([su](?:32|64))", 6)
def find_bit(i: Instruction, name: str, as_shift: str | None, type: str) -> Action:
    def top(a: Array) -> Array:
        zeros, width = leading_zeros(np.where(a < 0, ~a, a)), 8 * a.itemsize
        return np.where(zeros == width, -1, zeros if as_shift else width - 1 - zeros)

    return lanewise(i, top, "u32", type)


@instruction("prmt", f".b32(?:.({'|'.join(_SELECTORS)}))?", 6)
def permute(i: Instruction, name: str, mode: str | None) -> Action:
    """Each nibble picks one of eight bytes. With its top bit set, it spreads that byte's sign."""

    def picked(a: Array, b: Array, selector: Array) -> Array:
        selector = np.array(_SELECTORS[mode], np.uint32)[selector & 3] if mode else selector
        nibbles = selector[:, None] >> np.arange(0, 16, 4, dtype=np.uint32) & 15
        found = ((b.astype(np.uint64) << 32 | a)[:, None] >> 8 * (nibbles & 7)).astype(np.uint8)
        return np.where(nibbles & 8, (found >> 7) * np.uint8(255), found).view(np.uint32)[:, 0]

    return lanewise(i, picked, "b32")


def flushed(x: Array, type: str = "f32") -> Array:
    """Subnormal numbers become zeros of their sign."""
    return np.where(np.abs(x) < (2.0**-14 if type.startswith("f16") else 2.0**-126), np.copysign(0, x), x)


def _comparison(test: str, ftz: str | None, type: str) -> Callable[[Array, Array], Array]:
    compare = _COMPARISONS[test]
    return (lambda a, b: compare(flushed(a, type), flushed(b, type))) if ftz else compare


@instruction("setp", f".({'|'.join(_COMPARISONS)})(?:.(and|or|xor))?(.ftz)?.<any>")
def set_predicate(i: Instruction, name: str, test: str, logic: str | None, ftz: str | None, type: str) -> Action:
    """A second result gets the negation; or, of pairs, the comparison of their upper halves."""
    compare, results = _comparison(test, ftz, type), [writer(each, "pred") for each in items(i.operands[0])]
    if len(results) == 1 and not logic:
        return lanewise(i, compare, "pred", type)
    a, b, *other = (reader(operand, kind) for operand, kind in zip(i.operands[1:], (type, type, "pred")))

    def act(t: Threads) -> None:
        truth = compare(a(t), b(t))
        both = list(truth.T.copy()) if truth.ndim > 1 else [truth, ~truth]
        for write, value in zip(results, [LOGIC[logic](each, other[0](t)) for each in both] if logic else both):
            write(t, value)

    return act


@instruction("set", f".({'|'.join(_COMPARISONS)})(?:.(and|or|xor))?(.ftz)?.([su]16|[su]32|f32|b?f16(?:x2)?).<any>")
def set_value(
    i: Instruction, name: str, test: str, logic: str | None, ftz: str | None, result: str, type: str
) -> Action:
    compare, true = _comparison(test, ftz, type), 1.0 if "f" in result else -1
    result = "s16x2" if type.endswith("x2") and true == -1 else result

    def value(a: Array, b: Array, *other: Array) -> Array:
        return np.where(LOGIC[logic](compare(a, b).T, *other).T if logic else compare(a, b), true, 0)

    return lanewise(i, value, result, type, type, "pred")


@instruction("selp", ".<any>", 2)
def select(i: Instruction, name: str, type: str) -> Action:
    return lanewise(i, lambda a, b, truth: np.where(truth, a, b), type, type, type, "pred")


@instruction("slct", "(.ftz)?.<any>.(s32|f32)", 2)
def select_by_sign(i: Instruction, name: str, ftz: str | None, type: str, decider: str) -> Action:
    return lanewise(i, lambda a, b, c: np.where((flushed(c) if ftz else c) >= 0, a, b), type, type, type, decider)
