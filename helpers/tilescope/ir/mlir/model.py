"""What the parser produces. Ops, blocks and variables compare by identity."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Location(NamedTuple):
    file: str
    line: int
    column: int


@dataclass(frozen=True)
class Type:
    """A scalar has the shape (). Layouts are dropped: they say which thread holds a value, never what it is."""

    element: str  # i32, f16, f8E5M2, ...; or ptr, desc (a tensor descriptor), or an opaque type's name
    shape: tuple[int, ...] = ()
    pointee: Type | None = None  # of a ptr or a desc
    shared: bool = False  # a view of shared memory
    unsigned: bool = False  # of a desc's elements; elsewhere the op says how integers are read
    nibbles: bool = False  # of a desc whose bytes the hardware takes as two 4-bit elements each

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def is_float(self) -> bool:
        return self.element.startswith(("f", "bf"))


@dataclass(eq=False)
class Var:
    type: Type
    op: Op | None = field(default=None, repr=False)  # None for a block's argument
    users: list[Op] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Block:
    args: list[Var] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield from op.walk()


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Var] = field(default_factory=list, repr=False)
    results: list[Var] = field(default_factory=list, repr=False)
    attrs: dict[str, Any] = field(default_factory=dict, repr=False)
    regions: list[list[Block]] = field(default_factory=list, repr=False)
    successors: list[Block] = field(default_factory=list, repr=False)
    location: tuple[Location, ...] = ()  # the innermost inlined call first
    parent: Op | None = field(default=None, repr=False)
    number: int = 0  # its place in the text

    @property
    def type(self) -> Type:
        return self.results[0].type

    def walk(self) -> Iterator[Op]:
        yield self
        for region in self.regions:
            for block in region:
                yield from block.walk()

    def segments(self, operands: Any) -> list[Any]:
        """`operands`, cut into the groups that `operandSegmentSizes` names. An absent optional one is empty."""
        rest = iter(operands)
        return [[next(rest) for _ in range(size)] for size in self.attrs["operandSegmentSizes"]]


@dataclass(eq=False)
class Module:
    root: Op

    @property
    def functions(self) -> dict[str, Op]:
        return {op.attrs["sym_name"]: op for op in self.root.regions[0][0].ops if op.name == "tt.func"}

    @functools.cached_property
    def kernel(self) -> Op:
        return next(op for op in self.functions.values() if op.attrs.get("sym_visibility", "public") == "public")
