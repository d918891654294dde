"""Shortens `perf_report` to its smallest point. The others are there to be timed, and would take hours."""

from __future__ import annotations

import copy
import math
import sys
from typing import Any

from triton.testing import Benchmark, Mark

from ...util.patching import Patches


def shorten_reports(patches: Patches) -> None:
    real_run = Mark.run

    def run(mark: Any, *args: Any, **kwargs: Any) -> Any:
        short, whole = copy.copy(mark), mark.benchmarks
        short.benchmarks = _shortened(whole) if isinstance(whole, Benchmark) else [_shortened(each) for each in whole]
        return real_run(short, *args, **kwargs)

    patches.set(Mark, "run", run)


def _shortened(bench: Any) -> Any:
    points, bench = list(bench.x_vals), copy.copy(bench)
    bench.x_vals = sorted(points, key=_size)[:1]
    if len(points) > 1:
        print(
            f"tilescope: perf_report runs {bench.plot_name or 'a benchmark'} at its smallest point alone, "
            f"{', '.join(bench.x_names)} = {bench.x_vals[0]}, of {len(points)}. The others are not checked.",
            file=sys.stderr,
        )
    return bench


def _size(point: Any) -> float:
    """The product of its numbers. Flags, names and zeros say nothing of the work."""
    if isinstance(point, list | tuple):
        return math.prod(map(_size, point))
    return float(point) if isinstance(point, int | float) and point else 1.0
