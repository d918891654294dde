"""Reading and writing operands as PTX's types. Each function is called once, and returns one that does the work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.ptx.model import Address, Group, Immediate, Instruction, Register, Variable
from .. import dtypes
from ..dtypes import WORDS, Array
from .state import MODULE_ADDRESS, Threads
from .table import Action

Reader = Callable[[Threads], Array]
Writer = Callable[[Threads, Array], None]
# These are computed as float64, and rounded once when they are written. A pair has a last axis of 2.
NARROW = {"f16": "f16", "bf16": "bf16", "e4m3": "f8E4M3FN", "e5m2": "f8E5M2"}
NATIVE: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(np.bool_),
    "tf32": np.dtype("f4"),
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (4, 8)},
    **{f"{kind}{8 * size}": np.dtype(f"{'i' if kind == 's' else 'u'}{size}") for kind in "bsu" for size in WORDS},
}


def size_of(type: str) -> int:
    element = type.removesuffix("x2")
    return (dtypes.itemsize(NARROW[element]) if element in NARROW else NATIVE[element].itemsize) << (element != type)


def from_words(words: Array, type: str) -> Array:
    """The values of unsigned words of the type's size."""
    if (element := type.removesuffix("x2")) != type:
        return from_words(np.ascontiguousarray(words).view(WORDS[words.itemsize // 2]), element).reshape(-1, 2)
    return dtypes.from_bits(words, NARROW[type]).astype(np.float64) if type in NARROW else words.view(NATIVE[type])


def to_words(values: Array, type: str) -> Array:
    """The inverse of `from_words`. It rounds, and gives every NaN of a narrow type the GPU's one pattern."""
    if (element := type.removesuffix("x2")) != type:
        halves = np.ascontiguousarray(to_words(values, element))
        return halves.view(WORDS[2 * halves.itemsize]).reshape(*values.shape[:-1])
    if type not in NARROW:
        return dtypes.unsigned(values.astype(NATIVE[type], copy=False))
    words = dtypes.to_bits(dtypes.rounded(values, NARROW[type])[0], NARROW[type])
    words[np.isnan(values)] = np.iinfo(words.dtype).max >> 1
    return words


def reader(operand: Any, type: str) -> Reader:
    """A register that is wider than the type is cut to it."""
    if isinstance(operand, Group) and len(operand.items) == 1:
        return reader(operand.items[0], type)
    word = WORDS[size_of(type)]
    if isinstance(operand, Immediate):
        value = np.array([operand.value])
        if (operand.float_bits, type) == (64, "f32"):  # the other way round, the assembler keeps the bits too
            words = to_words(value.astype(np.uint64).view(np.float64), type)
        elif isinstance(operand.value, int):
            words = np.array([operand.value % 256**word.itemsize], word)
        else:
            words = to_words(value, {"b32": "f32", "b64": "f64"}.get(type, type))
        constant = words != 0 if type == "pred" else from_words(words, type)
        return lambda t: constant
    if isinstance(operand, Variable | Address):
        place = address(operand)
        return lambda t: place(t).astype(NATIVE[type])
    if not isinstance(operand, Register):
        raise ValueError(operand)
    name = operand.name
    if type == "pred":
        return (lambda t: ~t.registers[name]) if operand.negated else lambda t: t.registers[name]
    if operand.negated:  # only a fused subtraction has one
        plain = reader(operand.negative(), type)
        return lambda t: -plain(t)
    if operand.bits != 8 * word.itemsize or type not in NATIVE:
        return lambda t: from_words(t.registers[name].astype(word, copy=False), type)
    native = NATIVE[type]
    return (lambda t: t.registers[name]) if native == word else lambda t: t.registers[name].view(native)


def writer(operand: Any, type: str) -> Writer:
    """A register that is wider than the type gets the value extended by its sign, or by zeros."""
    if isinstance(operand, Group):
        (operand,) = operand.items
    name, bits = operand.name, operand.bits
    if name == "_":
        return lambda t, values: None
    if not bits:
        raise ValueError(operand)
    word, native = np.dtype(np.bool_) if bits == 1 else WORDS[bits // 8], NATIVE.get(type)
    plain = native is not None and native.itemsize == word.itemsize

    def write(t: Threads, values: Array) -> None:
        if plain:
            words = (values if values.dtype == native else values.astype(native)).view(word)
        else:
            words = (values.astype(native) if type[0] == "s" and native else to_words(values, type)).astype(word)
        t.registers[name] = np.where(t.mask, words, t.registers[name]) if t.partly else words

    return write


def items(operand: Any) -> tuple[Any, ...]:
    return operand.items if isinstance(operand, Group) else (operand,)


def address(operand: Any) -> Reader:
    """As int64. A variable of the module has a global address; one in shared or local memory has its offset there."""
    base, offset = operand[:2] if isinstance(operand, Address) else (operand, 0)
    if isinstance(base, Variable):
        fixed = np.array([base.offset + offset + (MODULE_ADDRESS if base.space == "module" else 0)])
        return lambda t: fixed
    if isinstance(base, Register) and base.bits == 32:
        narrow, step = reader(base, "u32"), np.uint32(offset % 2**32)
        return lambda t: (narrow(t) + step).astype(np.int64)
    wide = reader(base, "s64")
    return (lambda t: wide(t) + offset) if offset else wide


def lanewise(i: Instruction, function: Callable[..., Array], result: str, *types: str) -> Action:
    """The first operand gets `function` of the others. The last of `types` serves for all that remain."""
    write, types = writer(i.operands[0], result), types or (result,)
    sources = [reader(operand, types[min(n, len(types) - 1)]) for n, operand in enumerate(i.operands[1:])]
    if len(sources) == 2:
        a, b = sources
        return lambda t: write(t, function(a(t), b(t)))
    return lambda t: write(t, function(*[source(t) for source in sources]))


def matrix_reader(operand: Any, size: int) -> Reader:
    """A list of registers, as a row of words for each thread."""
    sources = [reader(item, f"b{8 * size}") for item in items(operand)]

    def read(t: Threads) -> Array:
        words = np.empty((t.count, len(sources)), WORDS[size])
        for n, source in enumerate(sources):
            words[:, n] = source(t)
        return words

    return read


def matrix_writer(operand: Any, type: str) -> Writer:
    sinks = [writer(item, type) for item in items(operand)]

    def write(t: Threads, values: Array) -> None:
        for sink, column in zip(sinks, np.ascontiguousarray(values.T)):
            sink(t, column)

    return write
