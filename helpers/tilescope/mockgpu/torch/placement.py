"""Keeps "CUDA" tensors in host memory. They say that they are on the GPU, and moving them copies, as it would."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext, _device_constructors

from ...model.launch import RawPointer, tensor_of
from ...oracle.comparisons import CALLS, Comparisons
from ...util.callers import is_machinery
from ...util.lock import DEVICE_LOCK
from ...util.patching import Patches
from ...util.tensors import storage_of, tensors_in
from ..cuda.allocator import Allocations, align
from ..cuda.generators import refuse_foreign_generator
from ..cuda.streams import TIMELINE, Stream
from .accumulation import as_on_cuda
from .conversions import integer_rule
from .cuda_only import call, python_kernel, refuse_what_cuda_lacks
from .fake_tensors import faking
from .mixed_devices import refuse_mixing
from .modes import DispatchMode, restack
from .operations import Operation, is_composite
from .overrides import OVERRIDES
from .serialization import mock_serialization
from .tensor_types import mock_tensor_types

__tracebackhide__ = True  # for pytest
CUDA = torch.device("cuda", 0)
# The device of a tensor that is welcome anywhere. It is told by identity, so that `device=x.device` passes that on.
_ANYWHERE = torch.device("cpu")
_Tensor = torch._C.TensorBase
_QUERIES: dict[Any, Any] = {
    _Tensor.device.__get__: CUDA,
    _Tensor.is_cuda.__get__: True,
    _Tensor.is_cpu.__get__: False,
    _Tensor.get_device: 0,
}
_EMPTY = {torch.empty, torch.empty_like, torch.empty_strided, _Tensor.new_empty, _Tensor.new_empty_strided}
_EMPTY_OP = torch.ops.aten.empty.memory_format
_LOOKS = {"numpy", "tolist", "__repr__", "__array__", "__dlpack__"}
_ADDRESSES = {"data_ptr", "const_data_ptr", "untyped_storage", "storage"}
_ALIGNED_FOR_A_LAUNCH = 1 << 26  # bytes; a larger tensor is copied only if the script asks for its address


def _is_cuda(device: Any) -> bool:
    return isinstance(device, int) or torch.device(device).type == "cuda"


class TorchObserver(Protocol):
    """Is told what the script does with tensors."""

    def allocated(self, tensor: torch.Tensor, on_gpu: bool) -> None:
        """After `torch.empty` and its like."""

    def address_taken(self, tensor: torch.Tensor) -> None:
        """At `data_ptr()`."""

    def looked_at(self, tensor: torch.Tensor, shares_memory: bool) -> None:
        """Before its values leave torch."""

    def saved(self, tensor: torch.Tensor) -> None:
        """Before `torch.save` or pickle writes its bytes."""

    def run(self, func: Any, args: Any, kwargs: dict[str, Any], storages: list[Any], call: Callable[[], Any]) -> Any:
        """Wraps each op. `call` does its work, and `storages` are those of its arguments."""


class StreamObserver(Protocol):
    """Is told of the work that the script gives to its streams, and of the host's own use of tensors."""

    def looked_at(self, tensor: torch.Tensor) -> None:
        """Before its values leave torch."""

    def run(self, operation: Operation, call: Callable[[], Any]) -> Any:
        """Wraps each op. `call` does its work, and places its results."""


class _Call(threading.local):
    target: bool | None = None  # where the call in progress asked for its result


class Placement(TorchFunctionMode):
    """Intercepts torch's Python API. `_Results` intercepts the ops underneath it, those of the backward pass too."""

    def __init__(
        self,
        observer: TorchObserver,
        streams: StreamObserver,
        on_gpu: Allocations,
        pinned: Allocations,
        comparisons: Comparisons,
    ) -> None:
        super().__init__()
        self.observer, self.streams, self.comparisons = observer, streams, comparisons
        self.on_gpu, self.pinned = on_gpu, pinned
        # Only what the script itself put on the host. Tensors from before the block, and what comes of them, are in
        # neither set, and are welcome anywhere.
        self.on_host: weakref.WeakSet[Any] = weakref.WeakSet()
        self.installed = False
        self.gradients_astray = False  # an op joined the devices, and its gradients will not be moved back
        self.interpreting = False  # the script asked for Triton's interpreter, so it means its CPU tensors
        self.default: Any = None
        self.call = _Call()

    def install(self, patches: Patches) -> None:
        placement, engine = self, torch.autograd.Variable._execution_engine

        class Engine:
            """`backward` is itself a torch function, so this mode is off inside it. Custom functions need it on."""

            def run_backward(self, *args: Any, **kwargs: Any) -> Any:
                with torch._C.DisableTorchFunction():  # a gradient from the host would be moved where it is needed
                    placement.on_host.difference_update(_storages(args))
                with placement, TIMELINE.backward_pass():
                    return engine.run_backward(*args, **kwargs)

            def __getattr__(self, name: str) -> Any:
                return getattr(engine, name)

        def in_device_context(context: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func in _device_constructors() and (kwargs or {}).get("device") is None:
                return self.__torch_function__(func, types, args, {**(kwargs or {}), "device": context.device})
            return func(*args, **(kwargs or {}))

        from_numpy = torch.from_numpy  # no mode sees it
        patches.set(torch, "from_numpy", lambda array: self._leave_on_host(from_numpy(array)))
        patches.set(torch.autograd.Variable, "_execution_engine", Engine())
        patches.set(DeviceContext, "__torch_function__", in_device_context)
        patches.set(torch, "set_default_device", lambda device: setattr(self, "default", device))
        patches.set(
            torch,
            "get_default_device",
            lambda: CUDA if self.default and _is_cuda(self.default) else torch.device("cpu"),
        )
        patches.set(torch.Tensor, "record_stream", lambda tensor, stream: self._record_stream(tensor, stream))
        mock_tensor_types(patches)
        mock_serialization(patches, self.on_gpu, self.on_host, self._saved)
        patches.set(self, "installed", True)
        patches.enter_context(_Results(self))
        patches.enter_context(_beneath_the_others(self))

    def holds(self, tensor: torch.Tensor) -> bool:
        return storage_of(tensor) in self.on_gpu

    def left_on_host(self, tensor: torch.Tensor) -> bool:
        storage = storage_of(tensor)
        if storage not in self.on_host or storage in self.on_gpu:
            return False
        return not self.interpreting and os.environ.get("TRITON_INTERPRET") != "1"

    def out_of_reach(self, tensor: torch.Tensor) -> bool:
        """Whether a kernel cannot be given it. A null pointer is let through."""
        return self.left_on_host(tensor) and storage_of(tensor) not in self.pinned and tensor.data_ptr() != 0

    def align(self, tensors: Iterable[torch.Tensor]) -> None:
        """Gives a launch's tensors their final addresses, since a kernel may test those or store them."""
        for storage in map(storage_of, tensors):
            if storage in self.on_gpu and storage.nbytes() < _ALIGNED_FOR_A_LAUNCH:
                align(storage)

    def storage_at(self, address: int) -> Any:
        return next((s for s in [*self.on_gpu, *self.pinned] if 0 <= address - s.data_ptr() < s.nbytes()), None)

    def resolved(self, value: Any) -> Any:
        """A foreign pointer object is tied to the allocation that it points into. Anything else stays as it is."""
        if tensor_of(value) is None and hasattr(value, "data_ptr") and isinstance(value.dtype, torch.dtype):
            storage = self.storage_at(value.data_ptr())
            if storage is not None:
                return RawPointer.into(storage, value.data_ptr(), value.dtype)
        return value

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if func in _QUERIES and self.holds(args[0]):
            return _QUERIES[func]
        if faking(types):
            return func(*args, **kwargs)
        if func == _Tensor.device.__get__ and func(*args) == _ANYWHERE and not self.left_on_host(args[0]):
            return _ANYWHERE
        if func is torch.device and len(args) == 1 and type(args[0]) is int:  # an index alone means the accelerator
            return torch.device("cuda", args[0])
        if name in ("cuda", "cpu", "to", "type_as") and isinstance(args[0], torch.Tensor):
            return self._move(name, *args, **kwargs)
        if name in OVERRIDES and args and isinstance(args[0], torch.Tensor):
            with self:
                if (result := OVERRIDES[name](*args, **kwargs)) is not NotImplemented:
                    return result
        if name == "record_stream":
            return self._record_stream(*args, **kwargs)
        if name == "is_pinned":
            return storage_of(args[0]) in self.pinned
        if name == "pin_memory":
            return args[0] if storage_of(args[0]) in self.pinned else self._pin(self._leave_on_host(args[0].clone()))
        if name in _ADDRESSES and self.holds(args[0]):
            align(storage_of(args[0]))
        if name == "data_ptr":
            self.observer.address_taken(args[0])
        if name in _LOOKS:
            self.streams.looked_at(args[0])
            self.observer.looked_at(args[0], shares_memory=name in ("numpy", "__array__", "__dlpack__"))
        if name in _LOOKS or name == "__format__":
            self.comparisons.looked_at(args[0])
        pin = kwargs.pop("pin_memory", None)
        if self.default is not None and kwargs.get("device") is None and func in _device_constructors():
            kwargs["device"] = self.default
        if "generator" in kwargs and func in _device_constructors() and kwargs.get("device") is not _ANYWHERE:
            refuse_foreign_generator(kwargs["generator"], _is_cuda(kwargs.get("device") or "cpu"))
        if kwargs.get("device") is not None and name not in ("_parse_to", "device"):
            result = self._create(func, args, kwargs)
        else:
            result = self.comparisons.call(func, args, kwargs) if name in CALLS else func(*args, **kwargs)
            if name in ("__deepcopy__", "new_tensor", "one_hot") and self.holds(args[0]):
                self._place(result, True)
            elif all(map(self.left_on_host, tensors_in((args, tuple(kwargs.values()))))):
                self._leave_on_host(result)
        if pin:
            self._pin(result)
        if func in _EMPTY and "out" not in kwargs:
            if gpu := self.holds(result):
                align(storage_of(result), keep_contents=False)
            self.observer.allocated(result, gpu)
        return result

    def _record_stream(self, tensor: torch.Tensor, stream: Stream) -> None:
        with torch._C.DisableTorchFunction():
            if (block := self.on_gpu.blocks.get(id(storage_of(tensor)))) is not None:
                block.recorded = tuple({*block.recorded, stream})
            elif self.left_on_host(tensor):
                raise NotImplementedError("Could not run 'aten::record_stream' with arguments from the 'CPU' backend.")

    def _saved(self, tensor: torch.Tensor) -> None:
        self.streams.looked_at(tensor)
        self.observer.saved(tensor)

    def _create(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        gpu = _is_cuda(kwargs["device"])
        if func in (torch.as_tensor, torch.asarray):  # these would share the source's memory
            return self._move("to", func(*args, **{**kwargs, "device": None}), kwargs["device"])
        result = self._placing(gpu, lambda: func(*args, **{**kwargs, "device": "cpu" if gpu else kwargs["device"]}))
        return result if gpu or kwargs["device"] is _ANYWHERE else self._leave_on_host(result)

    def _move(self, name: str, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> torch.Tensor:
        here, copy = self.holds(tensor), kwargs.pop("copy", False)
        other = kwargs.pop("other", args[0] if args else None)
        layout = kwargs.pop("memory_format", None) or torch.preserve_format
        non_blocking = bool(kwargs.get("non_blocking")) or next((arg for arg in args if type(arg) is bool), False)
        if name in ("cuda", "cpu"):
            device, dtype = torch.device(name), None
        elif isinstance(other, torch.Tensor):
            device, dtype = CUDA if self.holds(other) else other.device, other.dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(
                *map(_as_device, args[:3]), **{k: _as_device(v) for k, v in kwargs.items()}
            )
        gpu = here if device is None else device.type == "cuda"
        where = "cpu" if gpu else device or tensor.device
        result: torch.Tensor = self._placing(
            gpu,
            lambda: tensor.to(where, dtype or tensor.dtype, non_blocking, copy or gpu != here, memory_format=layout),
        )
        if gpu != here and result.grad_fn is not None and (here or self.left_on_host(tensor)):
            result.grad_fn.register_hook(functools.partial(self._move_gradient, "cuda" if here else "cpu"))
        follows = isinstance(other, torch.Tensor) and not self.left_on_host(other)
        if not gpu and (follows or other is _ANYWHERE or kwargs.get("device") is _ANYWHERE):
            self.on_host.difference_update(_storages(result))
        elif not gpu and (here or self.left_on_host(tensor)):
            self._leave_on_host(result)
        return result

    def _move_gradient(self, name: str, gradients: Any, given: Any) -> Any:
        """The backward op of a move finds its gradient on the right device already, so the move back is made here."""
        if self.installed and gradients[0] is not None:
            with torch._C.DisableTorchFunction():
                return (self._move(name, gradients[0]),)
        return None

    def _leave_on_host(self, result: Any) -> Any:
        self.on_host.update(_storages(result))
        return result

    def _pin(self, result: Any) -> Any:
        self.pinned.update(_storages(result))
        return result

    def _placing(self, gpu: bool, make: Callable[[], Any]) -> Any:
        outer, self.call.target = self.call.target, gpu
        try:
            return self._place(make(), gpu)
        finally:
            self.call.target = outer

    def _place(self, result: Any, gpu: bool) -> Any:
        for storage in _storages(result) if gpu else ():
            self.on_gpu.add(storage)
        return result


@contextlib.contextmanager
def _beneath_the_others(mode: TorchFunctionMode) -> Iterator[None]:
    """Like `with mode`, but it may end and begin anew while another is open, such as `with torch.device(...)`."""
    restack([mode, *restack()])
    try:
        yield
    finally:
        restack([each for each in restack() if each is not mode])


def _as_device(value: Any) -> Any:
    return CUDA if type(value) is int else value


def _storages(value: Any) -> Iterator[Any]:
    return (storage for storage in map(storage_of, tensors_in(value)) if storage is not None)


class _Results(DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, placement: Placement) -> None:
        super().__init__()
        self.placement = placement

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        placement, kwargs = self.placement, kwargs or {}
        if faking(types):
            return func(*args, **kwargs)
        if isinstance(func, torch._ops.HigherOrderOperator):  # such as FlexAttention: Python, over torch's own ops
            if "flex_attention" not in func.name() and any(tensor.requires_grad for tensor in tensors_in(args)):
                # Its backward pass would trace with fake CUDA tensors, which ends the process in a CPU build.
                raise NotImplementedError(f"tilescope can differentiate {func.name()} only under torch.compile")
            with placement:  # some refuse to run under a dispatch mode
                result = func.dispatch(torch._C.DispatchKey.CPU, *args, **kwargs)
            with torch._C.DisableTorchFunction():
                if any(storage in placement.on_gpu for storage in _storages(args)):
                    placement.on_gpu.update(_storages(result))
            return result
        if (keys := python_kernel(func)) is not None:
            with self, placement:  # a custom op is the user's Python, which expects its GPU like any other
                return func.redispatch(keys, *args, **kwargs)
        if is_composite(func):
            with self:
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        with DEVICE_LOCK, torch._C.DisableTorchFunction():
            tensors = list(tensors_in((args, tuple(kwargs.values())) if kwargs else args))
            storages, blocks = list(map(storage_of, tensors)), placement.on_gpu.blocks
            resident = [id(storage) in blocks for storage in storages]
            on_gpu = True in resident
            mixed = on_gpu and False in resident
            operation = Operation(func, args, kwargs, tensors, storages, on_gpu, mixed, placement.call.target)
            if mixed:
                self._refuse_mixing(operation)
            if on_gpu:
                refuse_what_cuda_lacks(func, args)
            result = placement.streams.run(operation, lambda: self._run(operation))
            if func is _EMPTY_OP and not is_machinery(sys._getframe(1).f_code.co_filename):
                placement.observer.allocated(result, False)  # `torch.Tensor(2, 3)`, which no function mode sees
        return result

    def _refuse_mixing(self, operation: Operation) -> None:
        placement, func, args = self.placement, operation.func, operation.args
        carried = [tensor for tensor in operation.tensors if operation.is_transfer or not placement.holds(tensor)]
        placement.gradients_astray |= any(tensor.grad_fn is not None for tensor in carried)
        refuse_mixing(func, args, operation.kwargs, placement.holds, placement.left_on_host, placement.gradients_astray)

    def _run(self, operation: Operation) -> Any:
        placement, func, args, kwargs = self.placement, operation.func, operation.args, operation.kwargs
        run: Any = as_on_cuda if operation.on_gpu else call
        rule = integer_rule(func)
        if rule is not None and (operation.non_blocking if operation.is_transfer else operation.on_gpu):
            run = functools.partial(rule, run)  # a blocking transfer converts on the host
        inputs = [storage for storage in operation.storages if storage is not None]
        observed = functools.partial(placement.observer.run, func, args, kwargs, inputs)
        result = placement.comparisons.run(func, args, kwargs, lambda: observed(lambda: run(func, args, kwargs)))
        if operation.on_gpu if operation.target is None else operation.target:
            for storage in _storages(result):
                if storage not in inputs:
                    placement.on_gpu.add(storage)
        elif operation.on_gpu and operation.is_transfer and operation.non_blocking:
            placement.pinned.update(_storages(result))
        return result
