"""Finds the tensors that a launch can reach without having been passed them, and those that it may write."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..ir.mlir.flow import Flow
from ..machine.dtypes import Array
from ..machine.memory import Allocation, Memory, View
from ..machine.usage import Usage
from ..model.launch import Launch, flatten, tensor_of

_LOWEST_ADDRESS = 1 << 22
_FOREIGN = ("tt.elementwise_inline_asm", "tt.extern_elementwise")


class Offsets:
    """Says which other tensors an offset from an argument is meant to reach.

    Where a stray address lands is the allocator's whim. So it takes evidence: the script asked for a tensor's address,
    and its exact distance from the argument is among the launch's integers; or the kernel takes the addresses itself.
    """

    def __init__(self, launch: Launch, graph: Flow, memory: Memory, taken: Callable[[], Iterable[int]]) -> None:
        self._launch, self._graph, self._memory, self._taken = launch, graph, memory, taken

    @functools.cached_property
    def _integers(self) -> Array:
        return _integers(self._launch, ("int32", "int64"))

    def meant(self, view: View, pointer: Any) -> list[int]:
        """An address in each such tensor. `pointer` is the access's operand."""
        start = view.allocation.address + view.offset * view.itemsize
        taken = np.array(list(self._taken()), np.int64)
        distances = taken - start
        found = np.isin(distances, self._integers) | np.isin(distances / view.itemsize, self._integers)
        behind = self._graph.behind([pointer])
        if sum(var.op is not None and var.op.name == "tt.ptr_to_int" for var in behind) > 1:
            return [*taken[found].tolist(), *self._memory.allocations]
        return list(taken[found].tolist()) if start in taken else []


def writable(launch: Launch, memory: Memory, known: tuple[Flow, Usage] | None) -> list[Any]:
    """The storages that a launch may write. Without its IR, that is all whose address it can come by."""
    passed = [tensor.untyped_storage() for tensor in launch.tensors().values()]
    numbers = _integers(launch, ("int64",))
    memory.owners(numbers[numbers >= _LOWEST_ADDRESS], 1)  # which adds the allocations that they point into
    reached: list[Allocation] = list(memory.allocations.values())
    if known is None or _hands_out_addresses(known[0]):
        return [*passed, *(allocation.storage for allocation in reached)]
    return [allocation.storage for allocation in reached if known[1].is_written(allocation)]


def _hands_out_addresses(graph: Flow) -> bool:
    """Whether code that we cannot read gets a pointer, or perhaps an integer that holds one."""
    given = [var for op in graph.ops if op.name in _FOREIGN for var in op.operands]
    behind = graph.behind(given, lambda var: var.op is None or var.op.name != "tt.load")
    return any(var.type.element == "ptr" for var in behind)


def _integers(launch: Launch, types: tuple[str, ...]) -> Array:
    """The launch's integer arguments and foreign pointers, and the contents of its tensors of these types."""
    parts = [np.zeros(0, np.int64)]
    for _, value in flatten(launch.args):
        if (tensor := tensor_of(value)) is not None:
            if str(tensor.dtype).endswith(types) and tensor.numel() <= 1 << 20:  # a table has one entry for a tensor
                parts.append(np.array(tensor.reshape(-1).tolist() or [0]).astype(np.int64))
        elif hasattr(value, "data_ptr"):
            parts.append(np.array([value.data_ptr()], np.int64))
        elif isinstance(value, int) and abs(value) < 2**63:
            parts.append(np.array([value], np.int64))
    return np.unique(np.concatenate(parts))
