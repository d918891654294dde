"""Computes the ops that only CUDA has in another way, and refuses on the GPU those that only the CPU has."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import torch

from ...util.tensors import by_name, mapped
from .attention import ATTENTION

__tracebackhide__ = True  # for pytest
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
# For each op, the type that its CPU kernel lacks, and one that computes the same.
_WIDENED = {
    "abs": (torch.bool, torch.uint8),
    "trace": (torch.bool, torch.int64),
    **dict.fromkeys(("round", "polygamma", "rrelu_with_noise"), (torch.float16, torch.float32)),
}
_FLOATS_ONLY = re.compile(r"(add|badd)?b?m[mv]|v?dot|convolution|(max|avg)_pool[23]d(_with_indices)?")


def call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    stand_in = _stand_in(func)
    return func(*args, **kwargs) if stand_in is None else stand_in(func, args, kwargs)


def refuse_what_cuda_lacks(func: Any, args: Any) -> None:
    """Raises as a GPU does, for an op on its tensors that only the CPU has."""
    if (lacks := _lacking(func)) is not None and lacks(args[0].dtype):
        raise NotImplementedError(f'"{func.overloadpacket.__name__}" is not implemented on CUDA for {args[0].dtype}')


@functools.cache
def _lacking(func: Any) -> Callable[[torch.dtype], bool] | None:
    name = func._schema.name.removeprefix("aten::").rstrip("_")
    if _FLOATS_ONLY.fullmatch(name):
        return lambda dtype: not (dtype.is_floating_point or dtype.is_complex)
    if name == "histc":
        return lambda dtype: dtype in (torch.float16, torch.bfloat16)
    return (lambda dtype: True) if name.lstrip("_").startswith("histogram") else None


@functools.cache
def _stand_in(func: Any) -> Callable[[Any, Any, dict[str, Any]], Any] | None:
    space, _, name = func._schema.name.partition("::")
    if space != "aten":
        return None
    if name in _PRODUCTS and func._schema.overload_name.startswith("dtype"):
        return _product
    if name in _WIDENED:
        return functools.partial(_widened, *_WIDENED[name])
    if name in ("histc", "nansum") or name in ATTENTION:
        return {"histc": _histc, "nansum": _nansum, **ATTENTION}[name]
    dispatched = torch._C._dispatch_has_kernel(func.name())
    if dispatched and not torch._C._dispatch_has_computed_kernel_for_dispatch_key(func.name(), "CPU"):
        return _decomposed
    return None


def _given_out(result: torch.Tensor, kwargs: dict[str, Any]) -> torch.Tensor:
    return kwargs["out"].resize_(result.shape).copy_(result) if "out" in kwargs else result


def _product(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    *operands, dtype = args  # a product with `out_dtype` accumulates in float32
    options = {name: value for name, value in kwargs.items() if name != "out"}
    return _given_out(func.overloadpacket(*(operand.float() for operand in operands), **options).to(dtype), kwargs)


def _widened(narrow: torch.dtype, wide: torch.dtype, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if "out" in kwargs or not any(isinstance(arg, torch.Tensor) and arg.dtype == narrow for arg in args):
        return func(*args, **kwargs)
    copies = mapped(args, torch.Tensor, lambda tensor: tensor.to(wide))
    result = func(*copies, **kwargs)
    if "noise" in func._schema.name:
        args[1].copy_(copies[1])
    return result if "trace" in func._schema.name else result.to(narrow)


def _histc(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Counts integers in exact arithmetic, as CUDA does."""
    given = by_name(func, args, kwargs)
    if given["self"].is_floating_point():
        return func(*args, **kwargs)
    values, bins = given["self"].flatten().long(), given.get("bins", 100)
    low, high = int(given.get("min", 0)), int(given.get("max", 0))
    if low == high and len(values):
        low, high = int(values.min()), int(values.max())
    if low == high:
        low, high = low - 1, high + 1
    if bins <= 0 or low > high:
        raise RuntimeError("torch.histc: bins must be > 0, and max must be larger than min")
    places = (values[(values >= low) & (values <= high)] - low) * bins // (high - low)
    return _given_out(places.clamp(max=bins - 1).bincount(minlength=bins).to(given["self"].dtype), kwargs)


def _nansum(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not args[0].is_complex():
        return func(*args, **kwargs)
    given = by_name(func, args, kwargs)
    values = args[0].masked_fill(args[0].isnan(), 0)
    return _given_out(values.sum(given.get("dim"), given.get("keepdim", False), dtype=given.get("dtype")), kwargs)


def _decomposed(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Uses torch's own decomposition, if it has one, where the op has no kernel for these tensors."""
    try:
        return func(*args, **kwargs)
    except NotImplementedError:
        from torch._decomp import decomposition_table

        if func not in decomposition_table:
            raise
        return decomposition_table[func](*args, **kwargs)


def python_kernel(func: Any) -> Any:
    """For an op from `torch.library`, the keys that reach its GPU implementation. None if that is not Python."""
    if func.namespace == "aten" or not hasattr(func, "redispatch"):
        return None
    table = torch._C._dispatch_dump(func.name())
    for name, key in (("CUDA", "CUDA"), ("CompositeExplicitAutograd", "CPU")):
        entry = re.search(rf"^{name}\b.*registered at (\S+)", table, re.MULTILINE)
        if entry and re.search(r"\.py:|^/dev/null", entry[1]):
            return torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
    return None
