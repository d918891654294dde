"""Makes ops on float16 and bfloat16 work in float32 and round once, as CUDA's do and many of the CPU's do not."""

from __future__ import annotations

import functools
import re
from typing import Any

import torch

from ...util.tensors import by_name, tensors_in
from .cuda_only import call

_HALVES = {torch.float16, torch.bfloat16}
_MOST_ELEMENTS = 1 << 28  # a float32 copy of a larger tensor would cost more than the check
# Words in the names of ops that combine many elements. Scatters are left out: CUDA's atomics round at each step too.
_COMBINING = re.compile(
    r"(^|_)(norm|softmax|(nan)?(sum|mean)|var|std|prod|logsumexp|trace|dist|v?dot|(add|badd)?b?m[mv]|matmul|linear"
    r"|einsum|conv(olution|\dd)|loss(2d)?|attention|avg_pool\dd|upsample|embedding_dense)(_|$)"
)
_WITH_STATISTICS = re.compile(r"(layer|batch|group|rms)_norm|attention")
_WITH_SCALARS = ("add", "sub", "rsub", "mul", "div", "addcmul", "addcdiv", "lerp")  # the CPU rounds the scalar first


def as_on_cuda(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls an op, on float32 copies where CUDA would work in float32."""
    name = _accumulating(func)
    if name is None:
        return call(func, args, kwargs)
    values = [*args, *kwargs.values()]
    tensors = list(tensors_in(values))
    types = {t.dtype for t in tensors if t.is_floating_point()} | {v for v in values if isinstance(v, torch.dtype)}
    statistics = _WITH_STATISTICS.search(name) is not None  # these are float32 beside half-precision data
    kinds = types - {torch.float32} if statistics else types
    if (
        len(kinds) != 1
        or not kinds <= _HALVES
        or not any(tensor.dtype in kinds for tensor in tensors)
        or any(tensor.numel() > _MOST_ELEMENTS for tensor in tensors)
        or (name.rstrip("_") in _WITH_SCALARS and not any(isinstance(value, int | float) for value in values))
    ):
        return call(func, args, kwargs)
    (half,) = kinds
    wide = {id(tensor): tensor.float() for tensor in tensors if tensor.dtype == half}

    def widened(value: Any) -> Any:
        return torch.float32 if value is half else wide.get(id(value), value)

    result = call(func, [widened(arg) for arg in args], {key: widened(value) for key, value in kwargs.items()})
    given = by_name(func, args, kwargs)
    updated = {}
    for parameter in func._schema.arguments:
        written = parameter.name.startswith("running_") or (parameter.alias_info and parameter.alias_info.is_write)
        if written and id(given.get(parameter.name)) in wide:
            tensor = given[parameter.name]
            copy = wide[id(tensor)]
            updated[id(copy)] = (tensor if tensor.shape == copy.shape else tensor.resize_(copy.shape)).copy_(copy)
    full_shapes = {t.shape for t in tensors if t.dtype != half} - {t.shape for t in tensors if t.dtype == half}

    def narrowed(value: Any, position: int) -> Any:
        if not isinstance(value, torch.Tensor) or value.dtype != torch.float32 or id(value) in updated:
            return updated.get(id(value), value)
        stays = position and statistics and ("backward" not in name or value.shape in full_shapes)
        return value if stays else value.to(half)

    return tuple(map(narrowed, result, range(len(result)))) if isinstance(result, tuple) else narrowed(result, 0)


@functools.cache
def _accumulating(func: Any) -> str | None:
    """The op's name, if its result in half precision depends on what it computes in."""
    space, _, name = func._schema.name.partition("::")
    combines = _COMBINING.search(name) is not None and "foreach" not in name
    return name if space == "aten" and (combines or name.rstrip("_") in _WITH_SCALARS) else None
