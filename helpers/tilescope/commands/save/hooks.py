"""Catches the launches of a job on a real GPU: Triton's own, those of its autotuner, and Inductor's."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from ...mockgpu.inductor.running import launch_of
from ...model.launch import Launch
from ...util.import_hooks import when_imported
from ...util.patching import Patches
from .keeper import Keeper

_INDUCTOR = "torch._inductor.runtime.triton_heuristics"


class Call(NamedTuple):
    """Holds a launch in the form in which it was made. Building a `Launch` of each would slow the job down."""

    key: Any  # calls with the same one run the same IR, and have their tensors in the same positions
    values: Sequence[Any]
    build: Callable[[Sequence[Any]], Launch]  # takes these values, or others in their place. It keeps no tensor alive
    run: Callable[[], Any]


class _State(threading.local):
    ours = False  # the launch is tilescope's own
    trials: int | None = None  # so many launches has the autotuner made of the config that it is timing


def intercept(patches: Patches, keeper: Keeper, watch: Callable[[Call], Any]) -> None:
    """Has `watch` make each launch that the keeper wants, and counts those that cannot be watched."""
    state, plain, bench = _State(), JITFunction.run, Autotuner._bench

    def watched(name: str, describe: Callable[[], Call], run: Callable[[], Any]) -> Any:
        if state.trials is not None:  # it may fault, but its values mean nothing, and the timed ones must be left alone
            state.trials += 1
            if state.trials > 1 or keeper.wish.when != "error":
                return run()
        if torch.cuda.is_current_stream_capturing() or not keeper.wants(name):
            return run()
        state.ours = True
        try:
            return watch(describe())
        finally:
            state.ours = False

    def run(kernel: Any, *args: Any, grid: Any = None, warmup: bool = False, **kwargs: Any) -> Any:
        launch = functools.partial(plain, kernel, *args, grid=grid, warmup=warmup, **kwargs)
        if warmup or state.ours:
            return launch()
        return watched(kernel.fn.__name__, lambda: _tritons(kernel, grid, args, kwargs, launch), launch)

    def timing(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        state.trials = 0
        try:
            return bench(tuner, *args, **kwargs)
        finally:
            state.trials = None

    def hook_inductor() -> None:
        tuner_type = sys.modules[_INDUCTOR].CachingAutotuner
        theirs = tuner_type.run

        def generated(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            launch, name = functools.partial(theirs, tuner, *args, **kwargs), tuner.inductor_meta.get("kernel_name", "")
            return watched(name, lambda: Call(tuner, args, functools.partial(_inductors, tuner), launch), launch)

        patches.set(tuner_type, "run", generated)

    def counting(owner: Any, name: str, reason: str) -> None:
        method = getattr(owner, name)

        def counted(*args: Any, **kwargs: Any) -> Any:
            keeper.unseen[reason] += 1
            return method(*args, **kwargs)

        patches.set(owner, name, counted)

    patches.set(JITFunction, "run", torch.compiler.disable(run))
    patches.set(Autotuner, "_bench", timing)
    when_imported(patches, _INDUCTOR, hook_inductor)
    counting(torch.cuda.CUDAGraph, "replay", "replays of a CUDA graph, with all the launches in it")
    counting(triton.compiler.CompiledKernel, "__getitem__", "uses of a compiled kernel's own handle")


def _tritons(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]) -> Call:
    names, values, count = tuple(kwargs), (*args, *kwargs.values()), len(args)
    if callable(grid):  # now, while the variables that it closes over still have their values
        grid = grid({**_defaults(kernel.fn), **dict(zip(kernel.arg_names, args)), **kwargs})
    fixed = _constexprs(kernel.fn, tuple(p.is_constexpr for p in kernel.params), count, names)
    traits = tuple(
        repr(v) if f else v == 1 if type(v) is int else getattr(v, "dtype", type(v)) for v, f in zip(values, fixed)
    )

    def build(given: Sequence[Any]) -> Launch:
        return Launch.of(kernel, grid, *given[:count], **dict(zip(names, given[count:])))

    return Call((kernel.fn, names, traits), values, build, run)


@functools.cache
def _defaults(function: Any) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return dict(zip(reversed(names), reversed(function.__defaults__ or ())))


@functools.cache
def _constexprs(function: Any, marks: tuple[bool, ...], count: int, names: tuple[str, ...]) -> tuple[bool, ...]:
    """Says for each value of a call whether the compiler sees it, as it does a constexpr or an option."""
    by_name = dict(zip(function.__code__.co_varnames, marks))
    return (*marks[:count], *(by_name.get(name, True) for name in names))


def _inductors(tuner: Any, values: Sequence[Any]) -> Launch:
    if getattr(tuner.fn, "fn", None) is None:  # it was compiled in another process, or comes from a cache
        tuner.fn = tuner._reload_kernel().fn
    configs = [each.config for each in (*tuner.launchers, *getattr(tuner, "compile_results", ()))] or tuner.configs
    return launch_of(tuner, configs[0], tuple(values), {})
