"""What the assembler does to PTX that changes results: it fuses a `mul` and an `add` that name no rounding.

LLVM fuses nearly all such pairs itself. Those that are left come from inline assembly. On sm90 they are fused if
they share a basic block, and the product has no use but in sums. Of two products in one sum, the first is fused.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

from ...ir.ptx.model import Address, Group, Instruction, Kernel, Label, Register
from .operands import size_of

_PRODUCT = re.compile(r"mul(\.ftz|)\.(f32|f64|b?f16(?:x2)?)")
_JUMPS = ("bra", "brx", "ret", "exit", "call")
Uses = list[tuple[Instruction, int]]  # sums, each with the product's position among its operands


def _names(operand: Any) -> Iterator[str]:
    if isinstance(operand, Register):
        yield operand.name
    elif isinstance(operand, Address | Group):
        for each in operand.items if isinstance(operand, Group) else (operand.base, *operand.coordinates):
            yield from _names(each)


def _reads_and_writes(i: Instruction) -> tuple[set[str], set[str]]:
    """A wgmma adds to its result."""
    first = {name for each in i.operands[:1] for name in _names(each)}
    written = set() if first and isinstance(i.operands[0], Address) else first
    read = set(_names(Group(i.operands[1:])))
    return read | first if not written or i.opcode.startswith("wgmma") else read, written


def _blocks(code: list[Instruction]) -> list[list[Instruction]]:
    labels = [each for i in code for each in i.operands if isinstance(each, Label)]
    targets = [target for label in labels for target in label.targets]
    starts = {each.targets[0] if isinstance(each, Label) else each for each in targets}
    starts |= {0, len(code), *(i.number + 1 for i in code if i.opcode.startswith(_JUMPS))}
    return [code[start:stop] for start, stop in itertools.pairwise(sorted(starts))]


def _incoming(block: list[Instruction]) -> set[str]:
    needed = set[str]()
    for i in reversed(block):
        read, written = _reads_and_writes(i)
        needed = needed - written if i.guard is None else needed
        needed |= read
    return needed


def _sums(product: Instruction, rest: Iterator[Instruction], live: set[str]) -> Uses:
    """Nothing, unless every use of the product is a sum at which its second factor is still in its register."""
    ftz, type = product.opcode[3:].rpartition(".")[::2]
    holders, factor, uses = {product.operands[0].name}, set(_names(product.operands[2])), Uses()
    copies = [f"mov.{type}", f"mov.b{8 * size_of(type)}", *[f"neg{ftz}.{type}"] * (not type.startswith("bf"))]
    stale = False
    for i in rest:
        read, written = _reads_and_writes(i)
        if read & holders and i.opcode in copies and i.guard is None and isinstance(i.operands[0], Register):
            holders, stale = holders | written, stale or bool(written & factor)
            continue
        if read & holders:
            places = [n for n, each in enumerate(i.operands) if n and holders.intersection(_names(each))]
            if stale or len(places) != 1 or len(i.operands) != 3:
                return []
            if not re.fullmatch(rf"(add|sub){ftz}(\.sat)?\.{type}", i.opcode):
                return []
            uses.append((i, places[0]))
        if written & holders and i.guard is not None:
            return []
        holders, stale = holders - written, stale or bool(written & factor)
        if not holders:
            break
    return [] if holders & live else uses


@functools.lru_cache(maxsize=32)
def contracted(kernel: Kernel, results: frozenset[str] = frozenset()) -> Kernel:
    """A fused `mul` only hands on its first factor, so all instructions keep their numbers.

    `results` names the registers that are read after the kernel's end.
    """
    code, found = list(kernel.instructions), dict[Instruction, Uses]()
    if not any(_PRODUCT.fullmatch(i.opcode) for i in code):
        return kernel
    blocks = _blocks(code)
    live = set(results).union(*map(_incoming, blocks))
    for block in blocks:
        for position, i in enumerate(block):
            plain = len(i.operands) == 3 and i.guard is None and isinstance(i.operands[0], Register)
            if plain and _PRODUCT.fullmatch(i.opcode):
                result, a, b = i.operands
                i = dataclasses.replace(i, operands=(result, b, a)) if b == result else i
                found[i] = _sums(i, (block[n] for n in range(position + 1, len(block))), live)
    firsts = {total for uses in found.values() for total, place in uses if place == 1}
    for product, uses in found.items():
        if not uses or any(place == 2 and total in firsts for total, place in uses):
            continue
        type = product.modifiers[-1]
        code[product.number] = dataclasses.replace(product, opcode=f"mov.{type}", operands=product.operands[:2])
        for total, place in uses:
            terms = list(total.operands)
            if total.opcode.startswith("sub"):
                terms[2] = terms[2].negative()
            operands = terms[0], terms[place], product.operands[2], terms[3 - place]
            code[total.number] = dataclasses.replace(total, opcode=f"fma.rn{total.opcode[3:]}", operands=operands)
    return dataclasses.replace(kernel, instructions=code)
