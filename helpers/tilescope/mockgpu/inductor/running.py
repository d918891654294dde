"""Runs Inductor's generated Python on the mock GPU, whether it was made here or comes as `output_code.py`."""

from __future__ import annotations

import dataclasses
import linecache
import os
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from ...model.launch import Launch
from ...toolchain.description import Declared
from ...util.patching import Patches
from ..triton.autotuning import Candidate, shape_of_call
from .hooks import Hooks
from .sources import remember

_ON_BY_DEFAULT = ("sanitize_overflow", "enable_fp_fusion", "enable_reflect_ftz")


def run_generated_code(patches: Patches, hooks: Hooks) -> None:
    """Call it once `torch._inductor.async_compile` has been imported."""
    from torch._inductor import async_compile, utils
    from torch._inductor.runtime import triton_helpers, triton_heuristics

    chosen: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def define(compiler: Any, name: str, source: str, device_str: str = "cuda") -> Any:
        return _define(name, source, sys._getframe(1))

    def run(tuner: Any, *args: Any, stream: Any = None, **kwargs: Any) -> None:
        def candidate(config: Any) -> Candidate:
            launch = launch_of(tuner, config, args, kwargs)
            if hooks.release < (3, 2):  # which would refuse the option, and has no such checks to turn off
                launch = dataclasses.replace(
                    launch, options={k: v for k, v in launch.options.items() if k != "sanitize_overflow"}
                )
            return Candidate(config.all_kwargs(), lambda: hooks.launcher.launch(launch))

        trials = hooks.trials
        with trials.tuning():
            if len(tuner.configs) > 1 and (trials.is_due(tuner, shape_of_call(args)) or tuner not in chosen):
                candidates = [candidate(config) for config in tuner.configs]
                chosen[tuner] = candidates.index(trials.choose(tuner, candidates) or candidates[0])
            candidate(tuner.configs[chosen.get(tuner, 0)]).final()  # if none fits, the launch of the first says so

    def once(function: Callable[..., Any], args: Any = (), *rest: Any, **kwargs: Any) -> float:
        function(*args)
        print("tilescope: the benchmark ran once, on the CPU, and was not timed.", file=sys.stderr)
        return 1.0

    guards = torch._C._dynamo.guards
    patches.set(async_compile.AsyncCompile, "triton", define)
    patches.set(triton_heuristics.CachingAutotuner, "run", run)
    patches.set(triton_heuristics, "check_autotune_cache", lambda configs, *args: (configs, None, {}))
    patches.set(triton_helpers, "set_driver_to_gpu", lambda: None)
    patches.set(utils, "print_performance", once)
    patches.set(guards, "_empty_strided_cuda", _empty_on_gpu)
    patches.set(guards, "assert_size_stride", _conforming(guards.assert_size_stride))
    patches.set(torch.cuda, "_DeviceGuard", torch.cuda.device)


def _define(name: str, source: str, frame: Any) -> Any:
    """A kernel is a string in the file that defines it. It keeps its lines there, unless escapes have changed it."""
    file = frame.f_code.co_filename
    text = "".join(linecache.getlines(file))
    if source in text:
        source = "\n" * text.count("\n", 0, text.index(source)) + source
    else:
        file = remember(name, source)
    module = ModuleType(f"inductor_{name}")
    module.__file__ = file
    with Patches() as patches:
        patches.setenv("TRITON_CACHE_DIR", os.environ.get("TRITON_CACHE_DIR", ""))  # or the tuner sets it for good
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return getattr(module, name)


def _empty_on_gpu(size: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def _conforming(check: Callable[..., Any]) -> Callable[..., Any]:
    """A library's op ran on the CPU, which may lay its result out otherwise than the kernels that follow expect."""

    def assert_size_stride(tensor: torch.Tensor, size: Any, stride: Any, *op: str) -> Any:
        differs = any(n > 1 and a != b for n, a, b in zip(size, stride, tensor.stride()))
        if differs and tensor.shape == size and op and str(op[0]).startswith("torch.ops.aten."):
            tensor.data = _empty_on_gpu(size, stride, tensor.dtype).copy_(tensor)
        return check(tensor, size, stride, *op)

    return assert_size_stride


def launch_of(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launch:
    """Types, constants and divisibility are Inductor's, and not inferred from the values."""
    meta, kernel = tuner._create_compile_meta(config), tuner.fn
    args, grid = tuner._interpret_args_grid(args, config)
    by16 = {path[0] for path, hints in meta["configs"][0].items() if ["tt.divisibility", 16] in map(list, hints)}
    passed = [param.name for param in kernel.params if not param.is_constexpr]
    given = {**dict(zip(passed, args)), **kwargs, **meta["constants"]}
    values = {name: given[name] for name in kernel.arg_names}
    declared = {
        name: values[name] if name in meta["constants"] else Declared(meta["signature"][name], i in by16)
        for i, name in enumerate(kernel.arg_names)
    }
    options = tuner._create_compile_options(config, meta)
    options = {name: value for name, value in options.items() if value or name in _ON_BY_DEFAULT}
    return Launch(kernel, grid, values, options, compiled_for=declared)
