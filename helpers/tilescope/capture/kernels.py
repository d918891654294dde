"""Catches kernel launches, autotuning and benchmarking on their way into Triton's runtime."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any, Protocol

import triton
import triton.testing
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from ..core.launch import Launch
from ..core.settings import Settings
from ..toolchain.compiler import Compiled
from .patching import Patches


class Launcher(Protocol):
    """What becomes of the launches that are caught."""

    settings: Settings
    may_skip: bool  # inside an autotuner that has other configs to try
    warned_of_timing: bool

    def compile(self, launch: Launch, until: str) -> Compiled: ...

    def launch(self, launch: Launch) -> Compiled | None: ...

    def undone(self, arguments: list[Any]) -> AbstractContextManager[None]:
        """Whatever launches do to memory in here is taken back."""


class ConfigSkipped(Exception):
    """An autotuner's config that the real autotuner would pass over."""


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
            self._launcher.launch(
                Launch.of(known.kernel, grid, **{**known.args, **dict(zip(names, args))}, **known.options)
            )

        return launch


def intercept(patches: Patches, launcher: Launcher) -> None:
    def run(kernel: Any, *args: Any, grid: Any = None, warmup: bool = False, **kwargs: Any) -> Handle:
        for hook in getattr(kernel, "pre_run_hooks", ()):
            hook(*args, **kwargs)
        launch = Launch.of(kernel, (1,) if warmup else grid, *args, **kwargs)
        return Handle(launcher, launch, launcher.compile(launch, "llir") if warmup else launcher.launch(launch))

    def tune(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        return _Tuning(launcher, tuner, args, kwargs).run()

    def bench_config(tuner: Any, *args: Any, config: Any, **kwargs: Any) -> list[float]:
        return _Tuning(launcher, tuner, args, kwargs).bench(config)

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
            os.environ.pop("TRITON_INTERPRET", None)  # the interpreter would run the source and bypass every check
            return decorate(*args, **kwargs)

        return jit

    patches.set(JITFunction, "run", run)
    patches.set(Autotuner, "run", tune)
    patches.set(Autotuner, "_bench", bench_config)
    patches.set(triton, "jit", compiled_anyway(triton.jit))
    for name in ("do_bench", "do_bench_cudagraph"):
        patches.set(triton.testing, name, bench)


class _Tuning:
    """One call of an autotuned kernel."""

    def __init__(self, launcher: Launcher, tuner: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.launcher, self.tuner, self.args, self.kwargs = launcher, tuner, args, kwargs

    def run(self) -> Any:
        """Runs the first config that fits. With all configs, the others are tried first, and memory is put back."""
        tuner = self.tuner
        tuner.nargs = dict(zip(tuner.arg_names, self.args))
        configs = list(tuner.prune_configs(self.kwargs)) if len(tuner.configs) > 1 else tuner.configs
        if self.launcher.settings.all_configs:
            for config in configs[1:]:
                self._attempt_and_undo(config)
        for config in configs:
            tuner.best_config = config
            try:
                return self._attempt(config, config is not configs[-1])
            except ConfigSkipped:
                continue
        raise RuntimeError("the autotuner has no config left after pruning")

    def bench(self, config: Any) -> list[float]:
        """For a subclass with a `run` of its own. All configs that fit tie, so it chooses the first."""
        tuner = self.tuner
        settled = getattr(tuner, "_tilescope_settled", None) is tuner.nargs  # each call has its own `nargs`
        if not settled or self.launcher.settings.all_configs:
            if not self._attempt_and_undo(config):
                return [float("inf")] * 3
            tuner._tilescope_settled = tuner.nargs
        return [1.0] * 3

    def _attempt(self, config: Any, may_skip: bool) -> Any:
        launcher = self.launcher
        launching = {"num_warps": config.num_warps, "num_stages": config.num_stages, **config.kwargs}  # Triton 2
        settings = {**self.kwargs, **(config.all_kwargs() if hasattr(config, "all_kwargs") else launching)}
        if config.pre_hook is not None:
            config.pre_hook({**self.tuner.nargs, **settings})
        outer, launcher.may_skip = launcher.may_skip, may_skip
        try:
            return self.tuner.fn.run(*self.args, **settings)
        finally:
            launcher.may_skip = outer

    def _attempt_and_undo(self, config: Any) -> bool:
        try:
            with self.launcher.undone([*self.args, *self.kwargs.values()]):
                self._attempt(config, True)
        except ConfigSkipped:
            return False
        return True
