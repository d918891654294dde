"""One file for each family of ops. Importing them fills the machine's op table."""

from . import (
    amd,
    atomics,
    control,
    descriptors,
    dot,
    floats,
    integers,
    libdevice,
    loads,
    reductions,
    shapes,
    shared,
    tma,
)

__all__ = [
    "amd", "atomics", "control", "descriptors", "dot", "floats", "integers",
    "libdevice", "loads", "reductions", "shapes", "shared", "tma",
]  # fmt: skip
