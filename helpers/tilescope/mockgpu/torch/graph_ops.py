"""Records torch's ops while a CUDA graph is captured. Their results stay unwritten until a replay."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ...util.tensors import bytes_of, mapped, storage_of, tensors_in, unobserved
from ..cuda.streams import TIMELINE, Capture, not_while_capturing
from .cuda_only import call, python_kernel
from .graph_memory import CapturedAddress, GraphMemory
from .modes import DispatchMode
from .placement import Placement

__tracebackhide__ = True  # for pytest
Freed = Callable[
    [CapturedAddress, str | None], Any
]  # gives a storage in place of one that a replay of an op finds freed
# Told by their Python names: underneath, the CPU's ops also read values where CUDA's do not.
_READS = frozenset({"item", "tolist", "equal", "allclose", "__bool__", "__int__", "__float__", "__index__", "__repr__"})
_SIZED_BY_VALUES = ("nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive", "bincount")


class Recorder(DispatchMode):
    """The torch mode that is active during a capture."""

    def __init__(self, placement: Placement, capture: Capture, memory: GraphMemory, freed: Freed) -> None:
        super().__init__()
        self.placement, self.capture, self.memory, self._freed = placement, capture, memory, freed
        self._made_on_host: set[Any] = set()  # during the capture

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with self, _Reads(self.placement):
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not TIMELINE.capturing:  # a stream that has not joined the capture runs its work at once
            return func(*args, **kwargs)
        if (keys := python_kernel(func)) is not None:
            with self, self.placement:
                return func.redispatch(keys, *args, **kwargs)
        if func.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):  # whole only in inference mode
            with self:
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        name = func.overloadpacket.__name__
        with torch._C.DisableTorchFunction():
            if func.is_view or torch.Tag.inplace_view in func.tags or "empty" in name or name == "_unsafe_view":
                return func(*args, **kwargs)
            inputs = list(tensors_in((args, tuple(kwargs.values()))))
            if not self.placement.call.target and not any(map(self._on_device, inputs)):
                result = func(*args, **kwargs)
                self._made_on_host.update(map(storage_of, tensors_in(result)))
                return result
            if self._waits(name, args):
                raise not_while_capturing(f"{name} has to wait for the GPU")
            with unobserved():
                return self._record(func, args, kwargs)

    def _on_device(self, tensor: torch.Tensor) -> bool:
        """Tensors from before the check are in neither place, and count as the GPU's."""
        elsewhere = self.placement.left_on_host(tensor) or storage_of(tensor) in self._made_on_host
        return self.placement.holds(tensor) or (tensor.dim() > 0 and not elsewhere)

    def _waits(self, name: str, args: Any) -> bool:
        if name == "_to_copy":
            return self.placement.call.target is False and self.placement.holds(args[0])
        if name == "index":
            return any(index.dtype == torch.bool for index in tensors_in(args[1]))
        return name in _SIZED_BY_VALUES

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result, originals = _rehearsed(func, args, kwargs)
        made: list[Any] = []

        def place(output: torch.Tensor) -> torch.Tensor:
            if (given := originals.get(output)) is not None:
                made.append(None)
                self._adopt(given)
                return given if given.shape == output.shape else given.resize_(output.shape)
            output = torch.empty_like(output, device="cpu")
            self.placement.on_gpu.add(storage_of(output))
            self.placement.observer.allocated(output, True)
            made.append(self.memory.keep(output))
            return output

        result = tree_map_only(torch.Tensor, place, result)
        self.capture.add(functools.partial(_repeat, self._freed, func, *_mapped(self._kept, args, kwargs), made))
        return result

    def _adopt(self, written: torch.Tensor) -> None:
        """torch's own formulas make temporaries on the device that we really have. Each replay needs them afresh."""
        storage = storage_of(written)
        if storage in self._made_on_host and not self.placement.left_on_host(written):
            self._made_on_host.discard(storage)
            self.placement.on_gpu.add(storage)
            whole = bytes_of(storage)
            refill = torch.ops.aten.copy_.default
            self.capture.add(functools.partial(_repeat, self._freed, refill, (whole, whole.clone()), {}, []))

    def _kept(self, tensor: torch.Tensor) -> CapturedAddress | torch.Tensor:
        by_value = not tensor.dim() and not self._on_device(tensor) and storage_of(tensor) not in self.placement.pinned
        return tensor.detach().clone() if by_value else self.memory.keep(tensor)


def _mapped(change: Callable[[torch.Tensor], Any], args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    return tree_map_only(torch.Tensor, change, args), tree_map_only(torch.Tensor, change, kwargs)


def _rehearsed(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[torch.Tensor, torch.Tensor]]:
    """Runs an op on stand-ins, for the shapes of its results. Also gives the tensor behind each stand-in."""
    originals: dict[torch.Tensor, torch.Tensor] = {}

    def attempt(make: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        def stand_in(tensor: torch.Tensor) -> torch.Tensor:
            originals[made := make(tensor)] = tensor
            return made

        return call(func, *_mapped(stand_in, args, kwargs))

    try:
        return attempt(torch.clone), originals
    except (RuntimeError, IndexError):  # the values are not there yet. Meta tensors need none, but import much
        return attempt(lambda tensor: torch.empty_like(tensor, device="meta")), originals


def _repeat(freed: Freed, func: Any, args: Any, kwargs: dict[str, Any], made: list[torch.Tensor | None]) -> None:
    def viewed(address: CapturedAddress) -> torch.Tensor:
        return address.tensor(lambda gone: freed(gone, func.overloadpacket.__name__))

    args, kwargs = mapped(args, CapturedAddress, viewed), mapped(kwargs, CapturedAddress, viewed)
    with torch.autocast("cuda", enabled=False), torch._C.DisableTorchFunction(), torch.inference_mode():
        for kept, output in zip(made, tensors_in(func(*args, **kwargs))):
            if kept is not None:
                kept.copy_(output)


class _Reads(TorchFunctionMode):
    def __init__(self, placement: Placement) -> None:
        super().__init__()
        self.placement = placement

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _READS and TIMELINE.capturing:
            with unobserved():
                waits = any(map(self.placement.holds, tensors_in(args)))
            if waits and not (name == "equal" and args[0] is args[-1]):
                raise not_while_capturing(f"{name} has to wait for the GPU")
        return func(*args, **(kwargs or {}))
