"""Overrides the calls of torch's Python API that a tensor on a GPU answers differently.

Each stand-in runs on the mock GPU, and gives NotImplemented to leave the call to torch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import tensor_types

__tracebackhide__ = True  # for pytest
_TRANSFORMS = [f"{kind}fft{axes}" for kind in ("", "i", "r", "ir", "h", "ih") for axes in ("", "2", "n")]


def _numpy(tensor: torch.Tensor, *args: Any, force: bool = False, **kwargs: Any) -> Any:
    if not tensor.is_cuda:
        return NotImplemented
    if force:
        return tensor.cpu().numpy(force=True)
    raise TypeError(
        "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor to host memory first."
    )


def _pin_memory(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if tensor.is_cuda:
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    return NotImplemented


def _transform(transform: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """cuFFT takes half precision, which the CPU's library refuses."""
    if tensor.dtype not in (torch.float16, torch.complex32) or not tensor.is_cuda or "out" in kwargs:
        return NotImplemented
    result = transform(tensor.to(torch.complex64 if tensor.is_complex() else torch.float32), *args, **kwargs)
    return result.to(torch.complex32 if result.is_complex() else torch.float16)


OVERRIDES: dict[str, Callable[..., Any]] = {
    "numpy": _numpy,
    "__array__": _numpy,
    "pin_memory": _pin_memory,
    "new": tensor_types.new,
    "type": tensor_types.typed,
    **{f"fft_{name}": functools.partial(_transform, getattr(torch.fft, name)) for name in _TRANSFORMS},
}
