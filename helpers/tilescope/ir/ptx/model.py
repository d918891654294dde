"""What the PTX parser produces: one flat list of instructions, with calls inlined and names resolved."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..mlir.memory_order import order_of_fences
from ..mlir.model import Location


class Register(NamedTuple):
    name: str
    bits: int  # 1 for a predicate; 0 for a special register, such as %tid.x, and for the sink `_`
    negated: bool = False

    def negative(self) -> Register:
        return Register(self.name, self.bits, not self.negated)


class Immediate(NamedTuple):
    value: int | float
    float_bits: int = 0  # if `value` is the bits of a float: how many

    def negative(self) -> Immediate:
        bits = self.float_bits
        return Immediate(int(self.value) ^ 1 << bits - 1 if bits else -self.value, bits)


class Variable(NamedTuple):
    """`module` holds the kernel's parameters, constants and global variables. A call's parameters are `local`."""

    space: str  # module, shared or local
    offset: int
    size: int = 0


class Address(NamedTuple):
    base: Register | Immediate | Variable
    offset: int = 0
    coordinates: tuple[Any, ...] = ()  # in the tensor that a tensor map describes


class Group(NamedTuple):
    """`{a, b}`, `(a, b)` or `a|b`."""

    items: tuple[Any, ...]


@dataclass(eq=False)
class Label:
    name: str
    targets: list[Any] = field(default_factory=list)  # its instruction's number; or, for a table, other labels


@dataclass(eq=False)
class Instruction:
    opcode: str  # with its modifiers: ld.global.v4.b32
    operands: tuple[Any, ...]
    guard: Register | None
    text: str
    location: tuple[Location, ...]  # the innermost inlined call first
    number: int

    @property
    def modifiers(self) -> list[str]:
        return self.opcode.split(".")[1:]


@dataclass(eq=False)
class Kernel:
    instructions: list[Instruction] = field(default_factory=list)
    parameters: list[Variable] = field(default_factory=list)
    module: bytearray = field(default_factory=bytearray)  # what that space holds at first
    sizes: dict[str, int] = field(default_factory=lambda: {"shared": 0, "local": 0})  # less the launch's own
    version: tuple[int, ...] = (9, 0)
    threads: int | None = None  # in a block, where it says so

    @functools.cached_property
    def has_fence(self) -> bool:
        """Says whether some fence in it can order programs."""
        return any(
            any(order_of_fences(i.opcode)) for i in self.instructions if i.opcode.startswith(("fence", "membar"))
        )
