"""Stand-ins for torch ops that have no CPU kernel."""

from __future__ import annotations

from typing import Any

_PRODUCTS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm")


def call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if func._schema.name not in _PRODUCTS or not func._schema.overload_name.startswith("dtype"):
        return func(*args, **kwargs)
    *operands, dtype = args  # a product with `out_dtype` accumulates in float32
    options = {name: value for name, value in kwargs.items() if name != "out"}
    result = func.overloadpacket(*(operand.float() for operand in operands), **options).to(dtype)
    return kwargs["out"].resize_(result.shape).copy_(result) if "out" in kwargs else result
