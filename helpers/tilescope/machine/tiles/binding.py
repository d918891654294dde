"""Turns a launch's Python arguments into the values that the kernel's IR takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import Module, Type
from ...model.launch import RawPointer, tensor_of
from ...toolchain.compiler import Compiled
from ...util.errors import Unsupported
from .. import dtypes
from ..memory import Memory
from ..values import Value
from .ops.descriptors import descriptor


class Arguments:
    """A launch's run-time arguments, with its tensors entered into `memory`."""

    def __init__(self, named: Sequence[tuple[str, Any]], memory: Memory) -> None:
        self._entries = []
        for name, value in named:
            tensor = tensor_of(value)
            if tensor is None and hasattr(value, "data_ptr"):
                raise Unsupported(
                    f"argument {name} is a {type(value).__name__} that points into no known tensor", f"pointer:{name}"
                )
            if tensor is not None and tensor.is_meta:
                raise Unsupported(f"argument {name} is a meta tensor, which has no memory", f"meta:{name}")
            self._entries.append((value, None if tensor is None else memory.add(name, tensor)))
        self._memory = memory
        self._values: dict[Module, list[Value]] = {}

    def values(self, module: Module) -> list[Value]:
        if module not in self._values:
            self._values[module] = self._as([var.type for var in module.kernel.regions[0][0].args])
        return self._values[module]

    def parameters(self, compiled: Compiled) -> list[tuple[Value, Type]]:
        """For the PTX or the binary. Where the IR cannot be read, the signature has the types."""
        try:
            types = [var.type for var in compiled.module("ttgir").kernel.regions[0][0].args]
        except Unsupported:
            named = (param["type"] for param in compiled.spec.params.values() if "type" in param)
            types = [Type("ptr" if name[0] == "*" else name.replace("fp", "f").replace("u", "i")) for name in named]
        return list(zip(self._as(types), types))

    def _as(self, types: list[Type]) -> list[Value]:
        values: list[Value] = []
        for value, owner in self._entries:
            scalars = [value]
            if owner is not None:
                view = self._memory.views[owner]
                offset = value.byte_offset if isinstance(value, RawPointer) else view.offset * view.itemsize
                address = view.allocation.address + offset
                pointer = Value(np.array([address]), None, owner, (address, address))
                scalars = []
                if hasattr(value, "block_shape"):
                    scalars = [*value.shape, *value.strides]
                    padded = getattr(value, "padding", None) == "nan"
                    if types[len(values)].element == "desc":
                        pointer = descriptor(pointer, [np.array([size]) for size in scalars], padded)
                    else:  # lowered to a pointer, its geometry and some flags; then the geometry comes again
                        rest = types[len(values) + 1 + len(scalars) :]
                        flags = next((i for i, type in enumerate(rest) if type.element != "i1"), 0)
                        scalars = [*scalars, *[padded, getattr(value, "round_f32_to_tf32", False)][:flags], *scalars]
                values.append(pointer)
            values += map(_scalar, scalars, types[len(values) :])
        if len(values) != len(types):
            raise Unsupported(
                f"the compiled kernel takes {len(types)} arguments where the launch has {len(values)}", "arguments"
            )
        return values


def _scalar(value: Any, type: Type) -> Value:
    if type.is_float:
        with np.errstate(over="ignore"):
            return Value(dtypes.rounded(np.array([float(value)]), type.element)[0])
    return Value(np.array([int(value) % 2**64], np.uint64).astype(dtypes.held_as(type.element)))
