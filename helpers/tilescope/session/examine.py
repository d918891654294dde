"""Compiles one launch, executes it in place under every check, and hands what came of it to the verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..checks import launch as refusals
from ..checks.compilation import failure_diagnostic
from ..checks.promise.rules import note_trap
from ..checks.registry import CHECKS
from ..machine.memory import Memory
from ..machine.traps import Trap
from ..model.diagnostics import Diagnostic
from ..model.findings import Unchecked
from ..model.launch import Launch
from ..model.options import Settings
from ..sanitizer.reach import writable
from ..sanitizer.shadow.memory import Shadows
from ..toolchain.compiler import Compiled, assembled_if_in_doubt, compile
from ..util.errors import KernelFailed, Unsupported, cause_of
from . import static_prints
from .context import Context, in_place
from .verdict import Verdict


def examine(
    launch: Launch,
    verdict: Verdict,
    shadows: Shadows,
    settings: Settings,
    memory: Memory,
    out_of_reach: Callable[[Any], bool] | None = None,
    executed: Callable[[Context, bool], None] = lambda context, ended: None,
) -> Compiled | None:
    """Checks one launch, and then raises where a GPU run would: KernelFailed, or a refusal in Triton's words.

    `out_of_reach` says which tensors a script left on the host. `executed` is called after the run, ended or not.
    """
    report = verdict.report
    options = {name: value for name, value in launch.options.items() if isinstance(value, int | str)}
    entry: dict[str, Any] = {"kernel": launch.name, "grid": list(launch.grid), "options": options, "kinds": []}
    report.launches.append(entry)
    diagnostics: list[Diagnostic] = []
    compiled = context = None

    def build(launch: Launch) -> Compiled:
        compiled = compile(launch, report.triton, report.arch, until="ptx", limits=settings.limits)
        return assembled_if_in_doubt(launch, compiled, settings.limits)

    def refuse(found: Iterator[refusals.Refusal]) -> None:
        for refusal in found:
            raise refusal.noted(launch.name, diagnostics)

    try:
        refuse(refusals.of_arguments(launch, report.triton))
        compiled = build(launch)
        static_prints.show(launch, compiled)
        refuse(refusals.of_options(compiled))
        if compiled.failure is not None:
            diagnostics.append(failure_diagnostic(launch.name, compiled.failure))
            raise compiled.failure.error(launch.name)
        refuse(refusals.of_resources(compiled))
        if out_of_reach is not None:
            refuse(refusals.of_host(launch, compiled, out_of_reach))
        refuse(refusals.of_grid(launch, compiled))
        diagnostics += refusals.stale_handle(launch, compiled, build)
        execution = in_place(launch, compiled, memory, shadows, settings.limits)
        context = Context(execution, shadows, settings, verdict.followed)
        entry["kinds"] = context.diagnostics.kinds
        _run_checks(context, executed)
    except Unsupported as error:
        if context and isinstance(error, Trap):
            note_trap(execution, context.diagnostics, error)
        elif context:
            context.diagnostics.skip(error)
        else:
            verdict.skip(Unchecked(launch.name, str(error), rule="launch/unsupported", cause=cause_of(error)))
        for storage in () if context else writable(launch, memory, None):
            shadows.disown(storage)
        if isinstance(error, Trap):
            raise KernelFailed(f"{launch.name}: {error}") from None
    finally:
        if context is not None:
            diagnostics += context.diagnostics.collected()
            entry.update(context.diagnostics.remarks)
            context.close()
            for reason in context.diagnostics.unchecked:
                verdict.skip(reason)
        if diagnostics:
            entry["kinds"][:] = sorted({*entry["kinds"], *(finding.kind for finding in verdict.admit(diagnostics))})
    return compiled


def _run_checks(context: Context, executed: Callable[[Context, bool], None]) -> None:
    checks = [context.make(check) for check in CHECKS]
    execution, behaviours, ended = context.execution, context.reruns.behaviours, False
    try:
        recorders = [context.stores, behaviours] if behaviours.wanted else [context.stores]
        execution.execute(execution.module, [context.propagation, *checks, context.conflicts, *recorders], print)
        ended = True
        for check in checks:
            check.follow_up()
    finally:
        context.reruns.restore()
        executed(context, ended)
        for check in checks:
            check.finish()
        context.examples.finish()
        context.propagation.finish()
        if not ended:
            for storage in writable(execution.launch, execution.memory, (execution.graph, execution.usage)):
                context.shadows.disown(storage)
