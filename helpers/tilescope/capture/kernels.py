"""Catches kernel launches and benchmarking on their way into Triton's runtime."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn, Protocol

import triton
import triton.testing
from triton.runtime.jit import JITFunction

from ..core.launch import Launch
from ..toolchain.compiler import Compiled
from . import cublas
from .patching import Patches


class Launcher(Protocol):
    """What becomes of the launches that are caught."""

    warned_of_timing: bool

    def compile(self, launch: Launch, until: str) -> Compiled: ...

    def launch(self, launch: Launch) -> Compiled | None: ...

    def refuse(self, kernel: str, error: TypeError) -> NoReturn:
        """Reports a call from which no launch can be made, and raises the error."""

    def welcome_cpu_tensors(self) -> None: ...


class Handle:
    """Stands in for the compiled kernel that a launch returns."""

    n_regs, n_spills = 32, 0  # only a GPU's driver knows; scripts use them to size a grid

    def __init__(self, launcher: Launcher, launch: Launch, compiled: Compiled | None) -> None:
        self._launcher, self._launch = launcher, launch
        self.name = launch.name
        self.metadata = SimpleNamespace(**{"shared": 0, **(compiled.metadata if compiled else {})})
        self.metadata.shared = max(self.metadata.shared, 1)  # they divide by it

    @property
    def asm(self) -> dict[str, Any]:
        compiled = self._launcher.compile(self._launch, "binary")
        return {**compiled.stages, "cubin": compiled.binary}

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
            self._launcher.launch(dataclasses.replace(again, options=known.options, compiled_for=known.args))

        return launch


def _as_before(value: Any, before: Any) -> Any:
    """A compiled kernel takes a bare address for a pointer."""
    if type(value) is int and hasattr(before, "data_ptr"):
        return SimpleNamespace(data_ptr=lambda: value, dtype=before.dtype)
    return value


def intercept(patches: Patches, launcher: Launcher) -> None:
    def run(kernel: Any, *args: Any, grid: Any = None, warmup: bool = False, **kwargs: Any) -> Handle:
        for hook in getattr(kernel, "pre_run_hooks", ()):
            hook(*args, **kwargs)
        try:
            launch = Launch.of(kernel, (1,) if warmup else grid, *args, **kwargs)
        except TypeError as error:
            launcher.refuse(kernel.fn.__name__, error)
        return Handle(launcher, launch, launcher.compile(launch, "ptx") if warmup else launcher.launch(launch))

    def bench(function: Callable[[], Any], *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
        function()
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
    patches.set(triton, "jit", compiled_anyway(triton.jit))
    for name in ("do_bench", "do_bench_cudagraph"):
        patches.set(triton.testing, name, bench)
    cublas.stand_in(patches)
