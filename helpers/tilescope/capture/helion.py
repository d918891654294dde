"""Helion generates its kernels as it would beside a GPU. Nothing is timed, so its search gives way to one config."""

from __future__ import annotations

import linecache
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import triton.testing

from ..core.source import ORIGINS
from .autotuning import Trials
from .fakes import lend_a_device_guard
from .importing import when_imported
from .patching import Patches

_SOURCE = re.compile(r"\s*# src\[(.+?):(\d+)[-\d]*\]")


def intercept_helion(patches: Patches, trials: Trials, skip: Callable[[str], None]) -> None:
    later = patches.enter_context(Patches())

    def autotune(bound: Any, args: Any, *, force: bool = True, **options: Any) -> Any:
        given = [] if force else bound.kernel.configs
        if not given:
            print(f"tilescope: Helion's default config for {bound.kernel.name} is checked, no other.", file=sys.stderr)
        config, *others = given or [bound.config_spec.default_config()]
        if trials.all_configs and len(given) != 1:
            skip(f"only one of Helion's configs for {bound.kernel.name} was run; give each other as its `config=`")
        else:
            for _ in others:
                trials.passed_over()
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
