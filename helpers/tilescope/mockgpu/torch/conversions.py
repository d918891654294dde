"""Gives CUDA's results where C++ has none: for a float that no integer holds, and an integer divided by zero.

The rules are those that `tests/mockgpu/cuda_cases.json` records from an H100.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

Call = Callable[[Any, Any, dict[str, Any]], Any]
_WITH_A_TYPE = ("_to_copy", "sum", "nansum", "prod", "cumsum", "cumprod")
_DIVISIONS = ("floor_divide", "div", "remainder", "fmod")
# The hardware converts to 32 or 64 bits, and narrower types take the low bits of that. torch sends uint8 through int64.
_CONVERTED_AS = {"int8": "int32", "int16": "int32", "uint8": "int64", "uint16": "uint32"}


def _is_integer(dtype: Any) -> bool:
    return dtype is not None and not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


def saturated(tensor: Any, dtype: Any) -> Any:
    """Converts floats to integers as PTX's `cvt.rzi` does. What the CPU would convert alike is returned as it is."""
    if not isinstance(tensor, torch.Tensor) or not _is_integer(dtype) or tensor.layout != torch.strided:
        return tensor
    if not (tensor.is_floating_point() or tensor.is_complex()) or not tensor.numel():
        return tensor
    values = tensor.real if tensor.is_complex() else tensor.float() if tensor.element_size() == 1 else tensor
    low, high = map(float, values.aminmax())
    if torch.iinfo(dtype).min <= low and high <= torch.iinfo(dtype).max:
        return tensor
    name = str(dtype).removeprefix("torch.")
    wide, exact = torch.iinfo(getattr(torch, _CONVERTED_AS.get(name, name))), values.double().trunc()
    above, inside = exact >= float(wide.max + 1), exact.clamp(min=wide.min).nan_to_num()
    bits = torch.where(inside >= 2.0**63, inside - 2.0**64, inside).masked_fill(above, 0).long()
    bits.masked_fill_(above, wide.max if wide.max < 2**63 else -1)
    if wide.bits == 64 or values.dtype == torch.float64:
        bits.masked_fill_(exact.isnan(), -(2 ** (wide.bits - 1)))
    return bits.to(dtype)


def _convert(call: Call, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return call(func, (saturated(args[0], kwargs.get("dtype")), *args[1:]), kwargs)


def _copy(call: Call, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    targets, sources, *rest = args
    if isinstance(targets, torch.Tensor):
        return call(func, (targets, saturated(sources, targets.dtype), *rest), kwargs)
    return call(func, (targets, [saturated(s, t.dtype) for t, s in zip(targets, sources)], *rest), kwargs)


def _divide(call: Call, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The CPU raises. A GPU gives all ones, in 32 bits where a dividend of 64 fits in those."""
    name, (dividend, divisor, *rest) = func._schema.name, args
    if ("::div" in name and not kwargs.get("rounding_mode")) or not _is_integer(torch.result_type(dividend, divisor)):
        return call(func, args, kwargs)
    if not (zero := torch.as_tensor(divisor == 0)).any():
        return call(func, args, kwargs)
    wide = torch.as_tensor(dividend).long()
    ones = torch.where((wide >= 0) & (wide < 2**32), 2**32 - 1, -1)
    if "floor" in name or kwargs.get("rounding_mode") == "floor":
        ones -= (wide < 0).long()
    result = call(func, (dividend, divisor + (divisor == 0), *rest), kwargs)
    return result.copy_(torch.where(zero, ones.to(result.dtype), result))


@functools.cache
def integer_rule(func: Any) -> Callable[[Call, Any, Any, dict[str, Any]], Any] | None:
    """Gives the wrapper with which an op gets CUDA's results, if it needs one."""
    space, _, name = func._schema.name.partition("::")
    if space != "aten":
        return None
    if name in ("copy_", "fill_", "_foreach_copy_"):
        return _copy
    return _convert if name in _WITH_A_TYPE else _divide if name.rstrip("_") in _DIVISIONS else None
