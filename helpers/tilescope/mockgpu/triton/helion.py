"""Lets Helion generate its kernels as it would beside a GPU, and has the configs that it is given checked."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import torch
import triton.testing

from ...model.source import ORIGINS
from ...util.import_hooks import when_imported
from ...util.patching import Patches
from ..torch.fake_tensors import lend_a_device_guard
from .autotuning import Candidate, ConfigChecker

_SOURCE = re.compile(r"\s*# src\[(.+?):(\d+)[-\d]*\]")


def intercept_helion(patches: Patches, trials: ConfigChecker, skip: Callable[[str, str, str], None]) -> None:
    later = patches.enter_context(Patches())

    def autotune(bound: Any, args: Any, *, force: bool = True, **options: Any) -> Any:
        given = [] if force else bound.kernel.configs
        if not given and trials.all_configs:
            reason = f"only Helion's default config for {bound.kernel.name} was run; list others in its `configs=`"
            skip(reason, "autotune/helion-default", bound.kernel.name)
        elif not given:  # its search drops each config whose result is not the default's
            print(f"tilescope: Helion's default config for {bound.kernel.name} is checked, no other.", file=sys.stderr)
        configs = given or [bound.config_spec.default_config()]
        candidates = [Candidate(dict(each), functools.partial(_run, bound, each, args)) for each in configs]
        with trials.tuning():
            winner = trials.choose(bound, candidates) if len(candidates) > 1 else None
        config = configs[candidates.index(winner) if winner else 0]
        bound.set_config(config)
        return config

    def in_the_runtime() -> None:
        lend_a_device_guard(later)
        kernels = sys.modules["helion.runtime.kernel"].BoundKernel
        real = kernels.compile_config

        def compile_config(bound: Any, *args: Any, **kwargs: Any) -> Any:
            generated = real(bound, *args, **kwargs)
            if hasattr(generated, "__code__"):
                note_origins(generated.__code__.co_filename, bound.kernel.fn.__code__.co_filename)
            return generated

        later.set(kernels, "autotune", autotune)
        later.set(kernels, "compile_config", compile_config)

    def in_the_timers() -> None:
        timers = sys.modules["helion.autotuner.benchmarking"]
        later.set(timers, "compute_repeat", lambda *args, **kwargs: 1)
        later.set(timers, "do_bench", lambda *args, **kwargs: triton.testing.do_bench(*args, **kwargs))
        later.set(timers, "interleaved_bench", lambda functions, **_: list(map(triton.testing.do_bench, functions)))

    when_imported(patches, "helion.runtime.kernel", in_the_runtime)
    when_imported(patches, "helion.autotuner.benchmarking", in_the_timers)


def _run(bound: Any, config: Any, args: Any) -> None:
    """On copies, as Helion's own search does: the code around the kernel may change its arguments too."""
    bound.compile_config(config)(*(arg.detach().clone() if isinstance(arg, torch.Tensor) else arg for arg in args))


def note_origins(generated: str, source: str) -> None:
    """Helion quotes each statement in comments above its code, with the file's bare name."""
    origin, quoting = None, False
    for number, line in enumerate(linecache.getlines(generated), 1):
        quote = _SOURCE.match(line)
        if quote and not quoting:
            origin = (source, int(quote[2])) if quote[1] == os.path.basename(source) else None
        elif origin and not quote:
            ORIGINS[generated, number] = [origin]
        quoting = quote is not None
