"""Reports a replay of a CUDA graph that uses memory which was freed after the capture."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from ...machine.execution import Execution
from ...mockgpu.cuda.allocator import Allocations
from ...mockgpu.torch.graph_memory import CapturedAddress
from ...model.diagnostics import Diagnostic
from ...sanitizer.shadow.memory import Shadows
from ...util.callers import caller
from ...util.tensors import unobserved

_ADVICE = "keep the tensor alive for as long as the graph, and give it new contents with `copy_`, not by assignment"


class FreedMemory:
    """Stands in for memory that a graph captured and the script freed, and reports its use."""

    def __init__(self, shadows: Shadows, on_gpu: Allocations, admit: Callable[[list[Diagnostic]], Any]) -> None:
        self._shadows, self._on_gpu, self._admit = shadows, on_gpu, admit
        self._substitutes: weakref.WeakKeyDictionary[Any, CapturedAddress] = weakref.WeakKeyDictionary()

    @unobserved()
    def substitute(self, address: CapturedAddress, op: str | None) -> Any:
        """Gives memory with unknown contents in place of what is gone. `op` is None for a launch's argument."""
        storage = torch.zeros(address.size, dtype=torch.uint8).untyped_storage()
        self._on_gpu.add(storage)
        self._shadows.disown(storage)
        if op is None:
            self._substitutes[storage] = address
        else:
            self._report(address, "", f"a tensor to torch's {op}")
        return storage

    def executed(self, execution: Execution) -> None:
        """A launch is at fault only if its kernel accesses the argument."""
        for view in execution.memory.views if self._substitutes else ():
            storage = view.allocation.storage
            if storage is not None and storage in self._substitutes and execution.usage.ops(view.allocation):
                self._report(
                    self._substitutes.pop(storage), execution.launch.name, f"{view.name} to {execution.launch.name}"
                )

    def _report(self, address: CapturedAddress, kernel: str, what: str) -> None:
        places = [(caller(), ""), (address.captured, "the graph took its address here")]
        message = f"this replay passes {what}, and its memory was freed after the capture"
        diagnostic = Diagnostic(
            "out-of-bounds/freed", "error", kernel, [(place, note) for place, note in places if place], message
        )
        diagnostic.example = f"a {str(address.dtype).removeprefix('torch.')} tensor of shape {list(address.shape)}"
        diagnostic.advice, diagnostic.details, diagnostic.count = _ADVICE, {"in_torch": True}, address.shape.numel()
        diagnostic.places = diagnostic.places or [(("", 0), "")]
        self._admit([diagnostic])
