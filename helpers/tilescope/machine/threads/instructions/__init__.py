"""One file for each family of instructions. Importing them fills the machine's table."""

from . import atomics, barriers, control, conversions, copies, floats, integers, matrices, moves, tma, warps, wgmma

__all__ = [
    "atomics", "barriers", "control", "conversions", "copies", "floats", "integers", "matrices", "moves", "tma",
    "warps", "wgmma",
]  # fmt: skip
