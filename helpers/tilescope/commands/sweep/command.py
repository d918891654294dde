"""`sweep`: checks one script or launch in every combination of releases, architectures and options."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np

from ...model.findings import Report, Unchecked
from ...model.options import Limits, Settings
from ...runner.jobs import PluginType, run_job
from ...runner.nesting import refuse_inside_a_run
from ...runner.subject import Script, read_script
from ...toolchain import releases, targets
from ...util import isolation
from ...util.cache import cache_load, cache_store
from ...util.errors import TilescopeError
from ...util.files import cache_dir, digest
from ...util.process import cores
from ...util.progress import Progress
from .cells import Cell
from .results import Sweep

DEFAULT_RELEASES = ("3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.1", "3.6.0", "3.7.1", "3.8.0", "3.9.0")
_CACHE_LAYOUT = 2  # part of every key: raise it when saved cells must stop counting


def sweep(
    subject: Any,
    arguments: Sequence[str] = (),
    *,
    triton: str | Sequence[str] | None = None,
    arch: str | Sequence[str] | None = None,
    num_stages: int | Sequence[int] | None = None,
    num_warps: int | Sequence[int] | None = None,
    limits: Limits | None = None,
    timeout: float | None = None,
    cpu: str = "check",
    gpu: Any = None,
    repeats: int = 1,
) -> Sweep:
    """`subject` is a script, a Launch, or a dict of named Launches. Cells not done after `timeout` seconds say so.

    For launches only: `cpu` is `check`, `compile` (stop there) or `skip`, and `gpu` is a Recordings, which adds the
    error measured in `repeats` runs on a GPU.
    """
    named = _listed(triton) or DEFAULT_RELEASES
    chosen = releases.RELEASES if list(named) == ["all"] else sorted(set(map(_release, named)), key=releases.order)
    architectures = dict.fromkeys(targets.target(name).name for name in _listed(arch) or [None])
    stages, warps = (sorted(set(_listed(values))) or [None] for values in (num_stages, num_warps))
    if any(count is not None and count < 0 for count in stages) or any(
        n is not None and (n < 1 or n & (n - 1)) for n in warps
    ):
        raise TilescopeError("num_stages cannot be negative, and num_warps must be a power of two")
    is_script = isinstance(subject, Script | str | os.PathLike)
    if cpu not in ("check", "compile", "skip") or (is_script and (cpu != "check" or gpu is not None)):
        raise TilescopeError("cpu is check, compile or skip; and cpu= and gpu= are for launches, not scripts")
    variants = subject if isinstance(subject, Mapping) else {None: subject}
    if not variants or (cpu == "skip" and gpu is None):
        raise TilescopeError("nothing to sweep: there is no launch, or the CPU is skipped and there is no gpu=")
    cells = [Cell(*values) for values in itertools.product(variants, chosen, architectures, stages, warps)]
    deadline = None if timeout is None else time.monotonic() + timeout
    own = set(map(_release, [name for name in _listed(triton)[:1] if name != "all"]))
    queue = sorted(cells, key=lambda cell: _urgency(cell, own))
    with Progress("Sweeping", len(cells), "runs", patience=1) as progress:
        if is_script:
            _sweep_script(read_script(subject), list(arguments), queue, limits or Limits(), deadline, progress)
        else:
            _sweep_launches(variants, queue, limits or Limits(), deadline, progress, cpu, gpu, repeats)
    return Sweep(cells)


def _urgency(cell: Cell, own: set[str]) -> tuple[bool, bool, bool, str]:
    """If time runs out, the installed release and the first named matter most, and one not at hand least."""
    return (
        cell.triton != releases.installed(),
        cell.triton not in own,
        not releases.is_at_hand(cell.triton),
        cell.triton,
    )


def _listed(values: Any) -> list[Any]:
    return [] if values is None else values.split(",") if isinstance(values, str) else np.atleast_1d(values).tolist()


def _release(name: str) -> str:
    """A release that looks like one but is unknown becomes a cell that says so. Anything else is bad usage."""
    try:
        return releases.resolve(name)
    except TilescopeError:
        if len(releases.order(name)) == 3:
            return name
        raise


def _unavailable(cell: Cell, reason: object) -> Report:
    return Report(
        cell.triton, cell.arch, unchecked=[Unchecked("", str(reason), rule="run/unavailable", cause=str(reason))]
    )


def _sweep_script(
    script: Script, arguments: list[str], cells: list[Cell], limits: Limits, deadline: float | None, progress: Progress
) -> None:
    """Finished cells are kept until the whole sweep is, and no longer: a script may read anything, so they age."""
    refuse_inside_a_run()
    isolation.method()  # a refusal ends the sweep, and is no cell of it
    identity = [_CACHE_LAYOUT, script.source, str(script.path), script.module, script.node, os.getcwd(), arguments]
    cancelled, keys = threading.Event(), []

    def work(cell: Cell) -> None:
        settings = Settings(cell.triton, cell.arch, limits=limits, options=cell.options)
        key = digest([identity, settings.to_json()])
        keys.append(key)
        saved = cache_load("sweeps", key)
        if saved is None or any(
            not Path(f).is_file() or digest(Path(f).read_bytes()) != h for f, h in saved["modules"].items()
        ):
            if deadline is not None and time.monotonic() > deadline:
                cell.report = _unavailable(cell, "the time ran out")
                return
            try:
                job = run_job(script, arguments, settings, _gpu_plugins(cell.arch), deadline, cancelled)
            except TilescopeError as error:
                cell.report = _unavailable(cell, error)
                return
            saved = {
                "report": job.report.to_json(),
                "gpu": next(iter(job.results.values()), None),
                "modules": job.modules,
            }
            if job.finished:
                cache_store("sweeps", key, saved)
        cell.report = Report.from_json(saved["report"])
        cell.gpu_skipped = (saved["gpu"] or {}).get("skipped")
        if saved["gpu"] and "error" in saved["gpu"] and not cell.gpu_skipped:
            cell.gpu_errors, cell.gpu_source = [saved["gpu"]["error"]], f"run now on {saved['gpu']['gpu']}"

    _in_parallel(work, cells, progress, cancelled)
    for key in keys:
        with contextlib.suppress(OSError):  # it was never stored, or the cache cannot be written
            (cache_dir() / "sweeps" / key).unlink()


def _gpu_plugins(arch: str) -> list[PluginType]:
    if targets.present_arch() != arch:
        return []
    from ...gpu.driver import available  # these import torch, which a sweep on the CPU leaves to its jobs
    from .on_gpu import GpuComparison

    return [GpuComparison] if available() else []


def _in_parallel(work: Any, cells: list[Cell], progress: Progress, cancelled: threading.Event) -> None:
    """Threads are enough, since the work is in child processes."""
    pool = ThreadPoolExecutor(cores())
    try:
        pending = {pool.submit(work, cell) for cell in cells}
        while pending:
            done, pending = wait(pending, 1, FIRST_COMPLETED)
            for future in done:
                future.result()
            progress.advance(len(done))
    finally:
        cancelled.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _sweep_launches(
    variants: Mapping[Any, Any],
    cells: list[Cell],
    limits: Limits,
    deadline: float | None,
    progress: Progress,
    cpu: str,
    gpu: Any,
    repeats: int,
) -> None:
    from ...checks.compilation import failure_diagnostic
    from ...model.launch import Launch
    from ...session.verdict import Verdict
    from ...toolchain.compiler import compile
    from ..check.command import check

    for other in (each for each in variants.values() if not isinstance(each, Launch)):
        raise TilescopeError(f"sweep takes a script, a Launch or a dict of launches, and not a {type(other).__name__}")

    def prepare(cell: Cell) -> None:
        try:
            if deadline is not None and time.monotonic() > deadline:
                raise TilescopeError("the time ran out")
            launch = variants[cell.variant].replace(**cell.options)
            compiled = compile(launch, cell.triton, cell.arch, until="ptx", limits=limits)
        except TilescopeError as error:
            cell.report = _unavailable(cell, error)
            return
        if compiled.failure is not None or cpu == "compile":
            cell.report = Report(cell.triton, cell.arch)
            Verdict(cell.report).admit(
                [failure_diagnostic(compiled.kernel, compiled.failure)] if compiled.failure else []
            )
            cell.compiled_only = True

    if cpu != "skip":
        with Progress("Compiling", len(cells), "kernels") as compiling:
            _in_parallel(prepare, cells, compiling, threading.Event())
    for cell in cells:
        launch = variants[cell.variant].replace(**cell.options)
        if cpu == "check" and cell.report is None:
            late = deadline is not None and time.monotonic() > deadline
            cell.report = (
                _unavailable(cell, "the time ran out")
                if late
                else check(launch, triton=cell.triton, arch=cell.arch, limits=limits)
            )
        if gpu is not None and (
            cell.report is None or cell.report.launches or not (cell.report.findings or cell.report.unchecked)
        ):
            outcome = gpu.run(launch, cell.triton, repeats=repeats)
            cell.gpu_source = outcome.source
            if outcome:
                cell.gpu_errors = np.max([outcome.max_errors(name).values for name in launch.expected], 0).tolist()
        progress.advance()
