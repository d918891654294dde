"""Lowering: where the same IR gives other values under another release or architecture."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from ...toolchain.compiler import Compiled
from ...toolchain.releases import order
from ...toolchain.targets import target


@dataclass(frozen=True)
class Lowering:
    tf32: bool = True  # without the hardware, a dot that allows tf32 is done in full float32
    histogram_wraps: bool = True  # it reads a value's low bits alone, and so counts what is out of range
    warp_size: int = 32
    nibble_columns: bool = False  # a bulk copy of padded 4-bit data counts its columns in half bytes
    fuses: bool = True  # the assembler may fuse a product and a sum of inline assembly
    processors: int = 1  # what `%nsmid` reads
    bulk_copies: bool = False  # descriptors reach the hardware; for other cards the compiler makes plain pointers

    @staticmethod
    def of(compiled: Compiled) -> Lowering:
        return _lowering(compiled.triton, compiled.arch, compiled.metadata.get("enable_fp_fusion", True))


@functools.cache
def _lowering(triton: str, arch: str, fuses: bool) -> Lowering:
    card, release = target(arch), order(triton)
    if card.backend != "cuda":
        return Lowering(tf32=card.name == "gfx942", warp_size=card.warp_size)
    return Lowering(
        card.capability >= (8, 0),
        histogram_wraps=release < (3, 8),
        nibble_columns=release < (3, 7),
        fuses=fuses,
        processors=card.processors,
        bulk_copies=card.capability >= (9, 0),
    )
