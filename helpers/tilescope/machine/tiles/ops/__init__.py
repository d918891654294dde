"""One file for each family of ops. Importing them fills the machine's op table."""

from . import (
    amd,
    assembly,
    atomics,
    control,
    descriptors,
    dot,
    floats,
    integers,
    libdevice,
    loads,
    microscaling,
    reductions,
    shapes,
    shared,
    tensor_memory,
    tma,
    warps,
)

__all__ = [
    "amd", "assembly", "atomics", "control", "descriptors", "dot", "floats", "integers",
    "libdevice", "loads", "microscaling", "reductions", "shapes", "shared", "tensor_memory", "tma", "warps",
]  # fmt: skip
