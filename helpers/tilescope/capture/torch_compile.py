"""`torch.compile` runs its function as it is. The kernels that it would have made for the GPU go unchecked."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..core.tensors import tensors_in
from .patching import Patches

_WITHOUT_KERNELS = ("eager", "aot_eager")  # backends that run torch's own ops


def run_uncompiled(patches: Patches, on_gpu: Callable[[torch.Tensor], bool], used: Callable[[], None]) -> None:
    """`used` hears of each call of a compiled function that works on the GPU."""

    def compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(compile, **options)
        if options.get("disable") or options.get("backend") in _WITHOUT_KERNELS:
            return model

        def call(*args: Any, **kwargs: Any) -> Any:
            watch = _Watch(on_gpu)
            watch.see((args, tuple(kwargs.values())))
            try:
                with watch:
                    result = model(*args, **kwargs)
                watch.see(result)
                return result
            finally:
                if watch.seen:
                    used()

        return _Compiled(model, call) if isinstance(model, torch.nn.Module) else functools.wraps(model)(call)

    patches.set(torch, "compile", compile)


class _Watch(TorchDispatchMode):
    """Tensors come from closures and parameters too, so the ops are watched."""

    def __init__(self, on_gpu: Callable[[torch.Tensor], bool]) -> None:
        super().__init__()
        self.on_gpu, self.seen = on_gpu, False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes seconds

    def see(self, values: Any) -> None:
        self.seen = self.seen or any(map(self.on_gpu, tensors_in(values)))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            self.see(args)
        return func(*args, **(kwargs or {}))


class _Compiled(torch.nn.Module):
    """Like torch's wrapper, it holds the module as `_orig_mod` and shares its attributes."""

    def __init__(self, module: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.add_module("_orig_mod", module)
        self.__dict__.update(forward=call, training=module.training)

    def __getattr__(self, name: str) -> Any:
        module = super().__getattr__("_orig_mod")
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)
