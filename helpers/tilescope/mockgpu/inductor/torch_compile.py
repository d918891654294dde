"""Intercepts `torch.compile`. Where no kernels can be generated, it runs the function as it is, and says so."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from ...util.import_hooks import when_imported
from ...util.patching import Patches
from ...util.tensors import tensors_in
from ..torch.modes import DispatchMode
from .hooks import Hooks, in_brief

_OLDEST = "2.10"
_WITHOUT_KERNELS = ("eager", "aot_eager")  # backends that run torch's own ops
_EAGER = "torch._dynamo.backends.debugging"  # has more of them, which `flex_attention` and `cond` use


def intercept_compile(patches: Patches, hooks: Hooks) -> None:
    """Dynamo and Inductor are prepared only once the script imports them."""
    real, on_gpu = torch.compile, hooks.placement.holds
    later = patches.enter_context(Patches())
    obstacles = [] if torch.__version__ >= _OLDEST else [f"generating them needs torch {_OLDEST} or later"]

    def prepare(install: Callable[[], None]) -> None:
        try:
            if not obstacles:
                install()
        except (ImportError, AttributeError) as error:
            obstacles.append(f"this torch's compiler is not known to tilescope ({in_brief(error)})")

    def trace() -> None:
        from .tracing import Tracing

        Tracing(hooks).install(later)

    def run() -> None:
        from .running import run_generated_code

        run_generated_code(later, hooks)

    def compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(compile, **options)
        backend = options.get("backend") or "inductor"
        if options.get("disable") or backend in _WITHOUT_KERNELS or getattr(backend, "__module__", "") == _EAGER:
            return model
        if backend == "inductor" and not obstacles:
            importlib.import_module("torch._dynamo")
            if not obstacles:  # without `fullgraph`, a frame that cannot be traced here may still run as it is
                return real(model, **{**options, "fullgraph": False})
        reason = obstacles[0] if backend == "inductor" else "its backend is not Inductor"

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
                    hooks.not_generated(reason)

        return _Compiled(model, call) if isinstance(model, torch.nn.Module) else functools.wraps(model)(call)

    patches.set(torch, "compile", compile)
    when_imported(patches, "torch._dynamo", lambda: prepare(trace))
    when_imported(patches, "torch._inductor.async_compile", lambda: prepare(run))


class _Watch(DispatchMode):
    """Tensors come from closures and parameters too, so the ops are watched."""

    supports_higher_order_operators = True

    def __init__(self, on_gpu: Callable[[torch.Tensor], bool]) -> None:
        super().__init__()
        self.on_gpu, self.seen = on_gpu, False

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
