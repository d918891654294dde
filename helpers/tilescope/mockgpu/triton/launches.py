"""Catches kernel launches and benchmarking on their way into Triton's runtime."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn, Protocol

import triton
import triton.testing
from triton.runtime.jit import JITFunction

from ...model.launch import Launch
from ...toolchain.compiler import Compiled
from ...toolchain.description import symbol
from ...toolchain.registers import registers
from ...util.patching import Patches
from ..cuda.streams import TIMELINE, current_handle
from . import cublas
from .benchmarks import shorten_reports
from .precompiled import intercept_compiled

_TRITONS_OWN = ("hash", "src", "kernel", "run", "function", "module", "packed_metadata", "launch_metadata")


class Launcher(Protocol):
    """What the session does with an intercepted launch."""

    warned_of_timing: bool

    def compile(self, launch: Launch, until: str) -> Compiled: ...

    def shown(self, launch: Launch) -> Compiled:
        """The code as Triton would show it to the script."""

    def warm_up(self, launch: Launch) -> Compiled: ...

    def launch(self, launch: Launch) -> Compiled | None: ...

    def refuse(self, kernel: str, error: TypeError) -> NoReturn:
        """Reports a call from which no launch can be made, and raises the error."""

    def welcome_cpu_tensors(self) -> None: ...


class Handle:
    """Stands in for the compiled kernel that a launch returns."""

    def __init__(self, launcher: Launcher, launch: Launch, compiled: Compiled | None, real: Callable[[], Any]) -> None:
        self._launcher, self._launch = launcher, launch
        self._compiled, self._make_real = compiled, real
        self.name = symbol(launch)

    @functools.cached_property
    def metadata(self) -> SimpleNamespace:
        known = self._compiled.metadata if self._compiled else {}
        return SimpleNamespace(**{**known, "name": self.name, "shared": max(known.get("shared", 0), 1)})  # a divisor

    @functools.cached_property
    def _real(self) -> Any:
        return self._make_real()

    def __getattr__(self, name: str) -> Any:
        """What only Triton's own compiled kernel has. That takes a compile in this process, so it waits to be asked."""
        if name not in _TRITONS_OWN:
            raise AttributeError(f"a compiled kernel has no attribute {name!r}")
        return getattr(self._real, name)

    @property
    def asm(self) -> dict[str, Any]:
        compiled = self._launcher.shown(self._launch)
        return {**compiled.stages, "cubin": compiled.binary}

    @functools.cached_property
    def _registers(self) -> tuple[int, int]:
        """That takes the assembler, so it waits to be asked."""
        return registers(self._launcher.compile(self._launch, "binary"))

    @property
    def n_regs(self) -> int:
        return self._registers[0]

    @property
    def n_spills(self) -> int:
        return self._registers[1]

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        known = self._launch

        def launch(*args: Any, stream: Any = None) -> None:
            names = [p.name for p in known.kernel.params if len(args) == len(known.args) or not p.is_constexpr]
            if len(args) != len(names):
                error = TypeError(f"{self.name}: it takes {len(known.args)} arguments, and {len(args)} were given")
                self._launcher.refuse(self.name, error)
            given = {name: _as_before(value, known.args[name]) for name, value in zip(names, args)}
            again = Launch.of(known.kernel, (grid[0], grid[1], grid[2]), **{**known.args, **given})
            with TIMELINE.on_handle(stream):
                self._launcher.launch(dataclasses.replace(again, options=known.options, compiled_for=known.args))

        return launch


def _as_before(value: Any, before: Any) -> Any:
    """A compiled kernel takes a bare address for a pointer."""
    if type(value) is int and hasattr(before, "data_ptr"):
        return SimpleNamespace(data_ptr=lambda: value, dtype=before.dtype)
    return value


def _hook(*names: str) -> Any:
    """The first of these hooks of Triton's that the script has set."""
    for home, name in _places_of(names):
        if (hook := getattr(home, name)) is not None and getattr(hook, "calls", True):
            return hook
    return None


@functools.cache
def _places_of(hooks: tuple[str, ...]) -> list[tuple[Any, str]]:
    """They moved into `knobs` in 3.4."""
    homes = (getattr(getattr(triton, "knobs", None), "runtime", None), JITFunction, triton.compiler.CompiledKernel)
    return [(home, name) for name in hooks for home in homes if hasattr(home, name)]


def intercept(patches: Patches, launcher: Launcher) -> None:
    real_run, cached = JITFunction.run, dict[int, Any]()

    def forget() -> None:
        """What was compiled for the mock GPU must not meet a real one."""
        for kernel in cached.values():
            (kernel.device_caches if hasattr(kernel, "device_caches") else kernel.cache).clear()

    def tritons_own(kernel: Any, args: Any, kwargs: Any) -> Any:
        """Compiles as Triton does, which calls its hooks and fills its caches. None if a hook forbids it."""
        cached[id(kernel)] = kernel
        with Patches() as meanwhile:
            meanwhile.set(kernel, "pre_run_hooks", [])
            return real_run(kernel, *args, grid=(1,), warmup=True, **kwargs)

    def run(kernel: Any, *args: Any, grid: Any = None, warmup: bool = False, **kwargs: Any) -> Handle | None:
        for hook in getattr(kernel, "pre_run_hooks", ()):
            hook(*args, **kwargs)
        try:
            launch = Launch.of(kernel, (1,) if warmup else grid, *args, **kwargs)
        except TypeError as error:
            launcher.refuse(kernel.fn.__name__, error)
        real = functools.partial(tritons_own, kernel, args, kwargs)
        if _hook("jit_cache_hook", "jit_post_compile_hook", "cache_hook", "compiled_hook"):
            launcher.warm_up(launch)  # a failure is a finding, and a crash is best had in another process
            if real() is None:
                return None
        if warmup:
            return Handle(launcher, launch, launcher.warm_up(launch), real)
        enter, leave = _hook("launch_enter_hook"), _hook("launch_exit_hook")
        told = real().launch_metadata(launch.grid, current_handle(), *launch.args.values()) if enter or leave else None
        if enter:
            enter(told)
        handle = Handle(launcher, launch, launcher.launch(launch), real)
        if leave:
            leave(told)
        return handle

    def bench(function: Callable[[], Any], *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
        function()
        TIMELINE.synchronize()
        if not launcher.warned_of_timing:
            print(
                "tilescope: do_bench called its function once, on the CPU. Its timing means nothing.", file=sys.stderr
            )
        launcher.warned_of_timing = True
        if quantiles is not None and len(quantiles) > 1:
            return [1.0] * len(quantiles)
        return [1.0] if kwargs.get("return_mode") == "all" else 1.0

    def compiled_anyway(decorate: Any) -> Any:
        def jit(*args: Any, **kwargs: Any) -> Any:
            if os.environ.pop("TRITON_INTERPRET", None) == "1":  # it would run the source and bypass every check
                launcher.welcome_cpu_tensors()
            return decorate(*args, **kwargs)

        return jit

    patches.set(JITFunction, "run", run)
    patches.callback(forget)
    intercept_compiled(patches, launcher.launch, launcher.refuse)
    patches.set(triton, "jit", compiled_anyway(triton.jit))
    for name in ("do_bench", "do_bench_cudagraph"):
        patches.set(triton.testing, name, bench)
    shorten_reports(patches)
    cublas.stand_in(patches)
