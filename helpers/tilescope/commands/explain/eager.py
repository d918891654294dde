"""Runs a compiled graph op by op on the host, as eager mode would."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

_NARROW = (torch.float16, torch.bfloat16)


def values_of(module: Any, inputs: Sequence[Any], unrounded: Collection[str] = ()) -> dict[str, Any]:
    """Gives each node's value by its name, up to the first that cannot be computed. The inputs are left alone.

    The `unrounded` nodes give float32 where they would give a narrower type, as they do inside a generated kernel.
    """
    values: dict[str, Any] = {}
    given = iter(inputs)
    with torch.no_grad(), torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        for node in module.graph.nodes:
            if node.op == "placeholder":
                values[node.name] = next(given)
            elif node.op == "call_function" and not isinstance(node.target, torch._ops.HigherOrderOperator):
                try:
                    values[node.name] = _computed(node, values, unrounded)
                except Exception:  # an op that only Inductor knows, or one that needs such an op's value
                    continue
    return values


def _computed(node: Any, values: dict[str, Any], unrounded: Collection[str]) -> Any:
    dtype = getattr(node.meta.get("val"), "dtype", None)
    mutates = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
    widens = node.name in unrounded and dtype in _NARROW

    def argument(each: Any) -> Any:
        if isinstance(each, torch.device):
            return torch.device("cpu")
        if isinstance(each, torch.dtype):
            return torch.float32 if widens and each in _NARROW else each
        value = values[each.name] if isinstance(each, torch.fx.Node) else each
        if not isinstance(value, torch.Tensor):
            return value
        return value.float() if widens and value.dtype in _NARROW else value.clone() if mutates else value

    args, kwargs = map_aggregate((node.args, node.kwargs), argument)
    value = node.target(*args, **kwargs)
    return value.to(dtype) if dtype in _NARROW and not widens else value
