"""Compiles one launch, executes it in place under every check, and hands what came of it to the verdict."""

from __future__ import annotations

from typing import Any

from ..analysis.context import Context
from ..analysis.shadows import Shadows
from ..checks.compiling import failure_fact
from ..checks.promise.rules import note_trap
from ..checks.registry import CHECKS
from ..core.errors import KernelFailed, Unsupported
from ..core.facts import Fact
from ..core.findings import Unchecked
from ..core.launch import Launch, flatten, tensor_of
from ..core.settings import Settings
from ..machine.memory import Memory
from ..machine.traps import Trap
from ..toolchain.compiler import Compiled, compile
from .verdict import Verdict


def examine(launch: Launch, verdict: Verdict, shadows: Shadows, settings: Settings, memory: Memory) -> Compiled | None:
    """Raises KernelFailed where a GPU run would raise, after the verdict has been told."""
    report = verdict.report
    options = {name: value for name, value in launch.options.items() if isinstance(value, int | str)}
    entry: dict[str, Any] = {"kernel": launch.name, "grid": list(launch.grid), "options": options, "kinds": []}
    report.launches.append(entry)
    facts: list[Fact] = []
    compiled = context = None
    try:
        compiled = compile(launch, report.triton, report.arch, until="llir", limits=settings.limits)
        if compiled.failure is not None:
            facts.append(failure_fact(launch.name, compiled.failure))
            raise KernelFailed(f"{launch.name} does not compile: {compiled.failure}")
        context = Context(launch, compiled, memory, shadows, settings)
        _run_checks(context)
    except Unsupported as error:
        if context and isinstance(error, Trap):
            note_trap(context, error)
        else:
            context.skip(error) if context else verdict.skip(Unchecked(launch.name, str(error)))
        for storage in _within_reach(launch, shadows):  # what it would have written is unknown, so claim nothing
            shadows.forget(storage)
        if isinstance(error, Trap):
            raise KernelFailed(f"{launch.name}: {error}") from None
    finally:
        if context is not None:
            facts += context.facts
            entry.update(context.remarks)
            for reason in context.unchecked:
                verdict.skip(reason)
        entry["kinds"] = sorted({finding.kind for finding in verdict.admit(facts)})
    return compiled


def _run_checks(context: Context) -> None:
    checks = [make(context) for make in CHECKS]
    try:
        context.execute(context.module, [*checks, context.conflicts], print)
        for check in checks:
            check.follow_up()
    finally:
        for check in checks:
            check.finish()
        context.examples.finish()


def _within_reach(launch: Launch, shadows: Shadows) -> list[Any]:
    """The storages that a launch might write: its tensors', or all if some argument may hold an address."""
    if any(_may_hold_an_address(value) for _, value in flatten(launch.args)):
        return list(shadows.by_storage)
    return [tensor.untyped_storage() for tensor in launch.tensors().values()]


def _may_hold_an_address(value: Any) -> bool:
    if (tensor := tensor_of(value)) is not None:
        return str(tensor.dtype).endswith("int64")
    return hasattr(value, "data_ptr") or (isinstance(value, int) and value >= 2**32)
