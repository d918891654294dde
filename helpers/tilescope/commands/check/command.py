"""Checks a script, a launch or a block of code, for `tilescope.check` and `tilescope.checking`."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from ...machine.memory import Memory
from ...model.findings import Report
from ...model.launch import Launch
from ...model.options import Limits, Settings, options_of
from ...model.project import require_among
from ...runner.jobs import run_job
from ...runner.subject import ScriptLike, read_script
from ...sanitizer.shadow.memory import Shadows
from ...session.device import SHARED
from ...session.examine import examine
from ...session.replaying import check_saved
from ...session.session import Session
from ...session.verdict import Verdict
from ...toolchain import releases, targets
from ...util.errors import KernelFailed, is_refusal
from ...util.ipython import show
from ...util.tensors import unobserved
from ..trace import Tracer


def check(
    subject: Launch | ScriptLike,
    arguments: Sequence[str] = (),
    *,
    triton: str | None = None,
    arch: str | None = None,
    limits: Limits | None = None,
    **settings: Any,
) -> Report:
    """Checks a Launch, on copies of its tensors; or a script with its `arguments`, in a process of its own.

    `settings` are the other flags of the command line, such as `large=True`, `all_configs=True` or `compiler="all"`.
    """
    if not isinstance(subject, Launch):
        chosen, script = _settings(triton, arch, limits, settings), read_script(subject)
        triton, arch = script.target(triton, arch)
        job = run_job(script, arguments, dataclasses.replace(chosen, triton=triton, arch=arch), isolated=False)
        print(job.output, end="")
        return job.report
    if (saved := subject.saved) is not None:
        triton, arch = triton or releases.nearest(saved.circumstances.triton), arch or saved.circumstances.arch
    triton, arch = releases.resolve(triton), targets.target(arch).name
    chosen = _settings(triton, arch, limits, settings)
    if saved is not None:
        return check_saved(saved, chosen)
    launch = subject.copy()
    verdict = Verdict(Report(triton, arch))
    shadows = Shadows(verdict.admit)
    for name in launch.unwritten:
        tensor = launch.tensors()[name]
        shadows.allocate(tensor.untyped_storage(), tensor.element_size(), None)
    try:
        with unobserved():
            examine(launch, verdict, shadows, chosen, Memory())
    except Exception as error:
        if not isinstance(error, KernelFailed) and not is_refusal(error):  # the report has those
            raise
    shadows.settle(copies_count=True)
    return verdict.report


@contextlib.contextmanager
def checking(
    *,
    triton: str | None = None,
    arch: str | None = None,
    limits: Limits | None = None,
    trace: bool = False,
    **settings: Any,
) -> Iterator[Report]:
    """Inside, `device="cuda"` works with no GPU and every launch is checked. Shows the report on leaving.

    A later block finds this one's tensors on the GPU, and knows which of their elements are unwritten.
    With `trace`, `report.traces` has a trace of each launch. `settings` are as for `check`.
    """
    session = Session(_settings(triton, arch, limits, settings), SHARED)
    if trace:
        session.plugins.append(Tracer(session))
    try:
        with SHARED.watched(), session, session.count_launches():
            yield session.report
    except BaseException as error:
        session.ended_by("the block", error)
        raise
    finally:
        session.require_a_launch("the block")
        show(session.report)


def _settings(triton: str | None, arch: str | None, limits: Limits | None, others: dict[str, Any]) -> Settings:
    for name in others:
        require_among(name, [each.name for each in options_of(Settings)], "unknown keyword")
    return Settings(triton, arch, limits=limits or Limits(), **others)
