"""Integer arithmetic, logic, shifts, comparisons and selection."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.ptx_model import Instruction
from ...arithmetic import high_product, quotient_of, remainder_of
from ...dtypes import Array, unsigned
from ..operands import items, lanewise, reader, size_of, writer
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
_CARRY = "%carry:1"
_ONES = np.uint64(2**64 - 1)


@instruction(" ".join(_ARITHMETIC), ".<int>")
def arithmetic(i: Instruction, name: str, type: str) -> Action:
    return lanewise(i, _ARITHMETIC[name], type)


@instruction("add min max", ".([su]16x2)")
def pairs(i: Instruction, name: str, type: str) -> Action:
    return lanewise(i, _ARITHMETIC[name], type)


@instruction("add sub", ".sat.s32")
def saturating(i: Instruction, name: str) -> Action:
    return lanewise(i, lambda a, b: np.clip(_ARITHMETIC[name](a.astype(np.int64), b), -(2**31), 2**31 - 1), "s32")


@instruction("min max", ".relu.s32")
def rectified(i: Instruction, name: str) -> Action:
    return lanewise(i, lambda a, b: np.maximum(_ARITHMETIC[name](a, b), 0), "s32")


def _high(a: Array, b: Array) -> Array:
    high = high_product(unsigned(a), unsigned(b)).view(a.dtype)
    return high - np.where(a < 0, b, 0 * b) - np.where(b < 0, a, 0 * a) if a.dtype.kind == "i" else high


_PRODUCTS: dict[str, Callable[[Array, Array], Array]] = {
    "lo": np.multiply,
    "hi": _high,
    "wide": lambda a, b: a.astype(f"{a.dtype.kind}{2 * a.itemsize}") * b,
}


@instruction("mul mad", ".(lo|hi|wide).<int>")
def multiply(i: Instruction, name: str, half: str, type: str) -> Action:
    product, result = _PRODUCTS[half], f"{type[0]}{16 * size_of(type)}" if half == "wide" else type
    return lanewise(i, product if name == "mul" else lambda a, b, c: product(a, b) + c, result, type, type, result)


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


@instruction("dp4a", ".([su])32.([su])32")
def dot_of_bytes(i: Instruction, name: str, *signs: str) -> Action:
    def dot(a: Array, b: Array, c: Array) -> Array:
        x, y = (each.view("i1" if sign == "s" else "u1").reshape(-1, 4) for each, sign in zip((a, b), signs))
        return (x.astype(np.int64) * y).sum(1) + c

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


@instruction("bfe", ".([su](?:32|64))", 3)
def extract(i: Instruction, name: str, type: str) -> Action:
    def field(a: Array, start: Array, length: Array) -> Array:
        moved, kept = a >> (start & 0xFF).astype(a.dtype), _low_bits(length & 0xFF).astype(a.dtype)
        if type[0] == "u":
            return moved & kept
        negative = (length & 0xFF > 0) & (moved >> ((length & 0xFF) - 1).astype(a.dtype) & 1 != 0)
        return np.where(negative, moved | ~kept, moved & kept)

    return lanewise(i, field, type, type, "u32")


@instruction("bfi", ".(b32|b64)", 3)
def insert(i: Instruction, name: str, type: str) -> Action:
    def inserted(field: Array, base: Array, start: Array, length: Array) -> Array:
        place = _low_bits(length & 0xFF) << (start & 0xFF)
        return (base & ~place) | (field.astype(np.uint64) << (start & 0xFF) & place)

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


def _bits(a: Array) -> Array:
    """A row for each value, from its lowest bit."""
    return np.unpackbits(np.ascontiguousarray(a).view(np.uint8), bitorder="little").reshape(len(a), -1)


def _leading_zeros(a: Array) -> Array:
    return np.where(a == 0, 8 * a.itemsize, np.argmax(_bits(a)[:, ::-1], 1))


@instruction("popc clz brev", ".(b32|b64)", 6)
def count_bits(i: Instruction, name: str, type: str) -> Action:
    if name == "brev":
        return lanewise(i, lambda a: np.packbits(_bits(a)[:, ::-1].reshape(-1), bitorder="little").view(a.dtype), type)
    return lanewise(i, _leading_zeros if name == "clz" else lambda a: _bits(a).sum(1), "u32", type)


@instruction("bfind", "(.shiftamt)?.([su](?:32|64))", 6)
def find_bit(i: Instruction, name: str, as_shift: str | None, type: str) -> Action:
    def top(a: Array) -> Array:
        zeros, width = _leading_zeros(np.where(a < 0, ~a, a)), 8 * a.itemsize
        return np.where(zeros == width, -1, zeros if as_shift else width - 1 - zeros)

    return lanewise(i, top, "u32", type)


@instruction("prmt", ".b32", 6)
def permute(i: Instruction, name: str) -> Action:
    """Each nibble picks one of eight bytes. With its top bit set, it spreads that byte's sign."""

    def picked(a: Array, b: Array, selector: Array) -> Array:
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


@instruction("set", f".({'|'.join(_COMPARISONS)})(.ftz)?.([su]16|[su]32|f32|b?f16(?:x2)?).<any>")
def set_value(i: Instruction, name: str, test: str, ftz: str | None, result: str, type: str) -> Action:
    compare, true = _comparison(test, ftz, type), 1.0 if "f" in result else -1
    result = "s16x2" if type.endswith("x2") and true == -1 else result
    return lanewise(i, lambda a, b: np.where(compare(a, b), true, 0), result, type)


@instruction("selp", ".<any>", 2)
def select(i: Instruction, name: str, type: str) -> Action:
    return lanewise(i, lambda a, b, truth: np.where(truth, a, b), type, type, type, "pred")


@instruction("slct", ".<any>.(s32|f32)", 2)
def select_by_sign(i: Instruction, name: str, type: str, decider: str) -> Action:
    return lanewise(i, lambda a, b, c: np.where(c >= 0, a, b), type, type, type, decider)
