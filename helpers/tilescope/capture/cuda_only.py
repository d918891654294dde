"""Reaches torch ops that have no CPU kernel: by a stand-in, or by their GPU implementation if that is Python."""

from __future__ import annotations

import re
from typing import Any

import torch

_PRODUCTS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm")


def call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if func._schema.name not in _PRODUCTS or not func._schema.overload_name.startswith("dtype"):
        return func(*args, **kwargs)
    *operands, dtype = args  # a product with `out_dtype` accumulates in float32
    options = {name: value for name, value in kwargs.items() if name != "out"}
    result = func.overloadpacket(*(operand.float() for operand in operands), **options).to(dtype)
    return kwargs["out"].resize_(result.shape).copy_(result) if "out" in kwargs else result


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
