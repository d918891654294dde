"""Makes `torch.autocast("cuda")` work on the mock GPU.

torch's own kernels for it pass over tensors in host memory. So the same ops get kernels from here, under the same
dispatch key, and torch goes on keeping the state.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ...util.patching import Patches
from ...util.tensors import by_name, is_traced, tensors_in

KEY = torch._C.DispatchKey.AutocastCUDA
# An op is lowered by how its name ends, or takes its widest operand's type, or else runs in float32.
_LOWERED = ("mm", "mv", "matmul", "addr", "linear", "prelu", "einsum", "linalg_multi_dot", "linalg_vecdot")
_WIDEST = (
    "addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "tensordot", "grid_sampler", "index_put",
    "scatter_add",
)  # fmt: skip
_BANNED = "aten::binary_cross_entropy"  # torch's kernel raises, wherever the tensors are


def mock_autocast(patches: Patches, on_gpu: Callable[[torch.Tensor], bool]) -> None:
    enter, later = torch.autocast.__enter__, patches.enter_context(Patches())

    @functools.cache
    def register() -> None:
        library = torch.library.Library("aten", "IMPL")
        later.callback(library._destroy)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            for name in torch._C._dispatch_get_registrations_for_dispatch_key(KEY.name):
                if name.startswith("aten::") and name != _BANNED:
                    library.impl(name[6:], _kernel(name[6:], on_gpu), KEY.name)

    def begin(context: Any) -> Any:
        if context.device == "cuda":
            register()
        return enter(context)

    patches.set(torch.autocast, "__enter__", begin)
    patches.enter_context(torch._C._IncludeDispatchKeyGuard(KEY))  # a tensor on a real GPU carries the key itself


def _kernel(full_name: str, on_gpu: Callable[[torch.Tensor], bool]) -> Callable[..., Any]:
    name, _, overload = full_name.partition(".")
    lowered = name not in _WIDEST and (
        name.endswith((*_LOWERED, "_attention", "_cell")) or any(word.startswith("conv") for word in name.split("_"))
    )

    def eligible(value: Any) -> bool:
        floating = isinstance(value, torch.Tensor) and value.is_floating_point()
        return floating and value.dtype != torch.float64 and (on_gpu(value) or is_traced(value))

    def cast(value: Any, dtype: torch.dtype) -> Any:
        if isinstance(value, list | tuple):
            return [cast(item, dtype) for item in value]
        return value.to(dtype) if eligible(value) else value

    def kernel(*args: Any, **kwargs: Any) -> Any:
        op = getattr(getattr(torch.ops.aten, name), overload or "default")
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(KEY)), torch._C.DisableTorchFunction():
            present = {tensor.dtype for tensor in tensors_in(args) if eligible(tensor)}
            lower = lowered or (name in _WIDEST and torch.float32 not in present)
            dtype = _lower_precision() if lower else torch.float32
            if by_name(op, args, kwargs).get("dtype") is not None:
                return op(*args, **kwargs)
            return op(*cast(args, dtype), **{key: cast(value, dtype) for key, value in kwargs.items()})

    return kernel


def _lower_precision() -> Any:
    return torch.get_autocast_dtype("cuda") if hasattr(torch, "get_autocast_dtype") else torch.get_autocast_gpu_dtype()
