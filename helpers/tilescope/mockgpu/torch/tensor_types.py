"""Supports torch's old names for a type and a device in one, such as `torch.cuda.FloatTensor`."""

from __future__ import annotations

import numbers
from typing import Any

import torch

from ...util.patching import Patches

_DTYPES = {
    "Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "BFloat16": torch.bfloat16,
    "Byte": torch.uint8, "Char": torch.int8, "Short": torch.int16, "Int": torch.int32, "Long": torch.int64,
    "Bool": torch.bool,
}  # fmt: skip


class _CudaType(type):
    dtype: torch.dtype
    is_cuda, is_sparse, layout = True, False, torch.strided

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch.Tensor) and instance.is_cuda and instance.dtype == cls.dtype

    def __call__(cls, *args: Any, **kwargs: Any) -> torch.Tensor:
        return _constructed(cls.dtype, *args, **kwargs)


_TYPES = [
    _CudaType(f"{name}Tensor", (), {"dtype": dtype, "__module__": "torch.cuda"}) for name, dtype in _DTYPES.items()
]


def _constructed(dtype: torch.dtype, *args: Any, device: Any = None, size: Any = None) -> torch.Tensor:
    """Takes sizes, and leaves the tensor unwritten; or takes its contents."""
    given = size if size is not None else args[0] if args and isinstance(args[0], torch.Size) else args or (0,)
    if all(isinstance(length, numbers.Integral) for length in given):
        return torch.empty(given, dtype=dtype, device="cuda")
    if isinstance(args[0], torch.TypedStorage | torch.UntypedStorage):
        return torch.empty(0, dtype=dtype, device="cuda").set_(args[0])
    return torch.as_tensor(args[0], dtype=dtype, device="cuda")


def _parsed(kind: Any) -> tuple[str, torch.dtype] | None:
    """The device and the type that such a class, or its name, stands for."""
    name = kind if isinstance(kind, str) else f"{getattr(kind, '__module__', '')}.{getattr(kind, '__name__', '')}"
    home, _, short = name.rpartition(".")
    dtype = _DTYPES.get(short.removesuffix("Tensor"))
    return (
        None if dtype is None or home not in ("torch", "torch.cuda") else ("cuda" if "cuda" in home else "cpu", dtype)
    )


def new(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Stands in for `Tensor.new`."""
    return _constructed(tensor.dtype, *args, **kwargs) if tensor.is_cuda else NotImplemented


def typed(tensor: torch.Tensor, dtype: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    """Stands in for `Tensor.type`."""
    if dtype is None and tensor.is_cuda:
        with torch._C.DisableTorchFunction():
            return tensor.type().replace("torch.", "torch.cuda.")
    parsed = _parsed(dtype)
    return NotImplemented if parsed is None else tensor.to(*parsed, non_blocking=non_blocking)


def mock_tensor_types(patches: Patches) -> None:
    def set_default(kind: Any, own: Any = torch.set_default_tensor_type) -> None:
        if (parsed := _parsed(kind)) is None:
            own(kind)
        else:
            torch.set_default_device("cuda" if parsed[0] == "cuda" else None)
            torch.set_default_dtype(parsed[1])

    for kind in _TYPES:
        patches.set(torch.cuda, kind.__name__, kind)
    patches.set(torch, "set_default_tensor_type", set_default)
