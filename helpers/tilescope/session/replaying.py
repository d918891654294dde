"""Checks a saved launch inside the session that is open, and compares the GPU's outputs with the CPU's."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from ..checks.miscompile.on_gpu import Budget, GpuResult, leaves_nothing_open
from ..machine.paging import copy_sparsely
from ..model.findings import Report, Unchecked
from ..model.launch import Launch
from ..model.options import Limits, Settings
from ..model.outcome import as_array
from ..saved.contents import Allocation, Frame, Saved, aligned_zeros, view_like, with_tensors
from ..saved.reading import read
from ..toolchain import compiler, environment, releases
from ..util.errors import KernelFailed, TilescopeError, is_refusal
from ..util.files import shown, unmirrored
from ..util.tensors import unobserved
from .session import Session
from .verdict import Verdict

_LARGEST = 1 << 30  # bytes of tensors, up to which the outputs are compared
_SEEN = {"nan": "made a NaN or an infinity", "error": "faulted", "mismatch": "differed from the CPU"}


def replay(name: str, beside: str) -> None:
    """This is the whole script of a saved launch."""
    if Session.active is None:
        raise TilescopeError("a saved launch runs only under tilescope")
    path = Path(unmirrored(beside)).with_name(name)
    saved = read(path, verify=False)
    print(in_words(saved, shown(path)))
    _replay(Session.active, saved)


def check_saved(saved: Saved, settings: Settings) -> Report:
    """Checks it in a session of its own. Its tensors are left as they were."""
    copies = {each: _copy(each) for each in saved.allocations}
    launch = with_tensors(saved.launch, lambda tensor: view_like(tensor, copies[saved.allocation_of(tensor)].storage))
    copy = saved if saved.by_address else Saved(launch, list(copies.values()), saved.circumstances)
    with Session(settings) as session:
        try:
            _replay(session, copy)
        except Exception as error:
            if not isinstance(error, KernelFailed) and not is_refusal(error):  # the report has those
                raise
    return session.report


def _copy(allocation: Allocation) -> Allocation:
    before = aligned_zeros(allocation.before.size, allocation.address)
    copy_sparsely(allocation.before, before)
    return dataclasses.replace(allocation, before=before)


def _replay(session: Session, saved: Saved) -> None:
    for allocation in saved.allocations:
        session.placement.on_gpu.add(allocation.storage)
        if (known := allocation.unwritten) is not None:
            place = known.allocated and (known.allocated.file, known.allocated.line)
            shadow = session.shadows.allocate(allocation.storage, known.granule, place)
            shadow.poison, shadow.distinctive = known.poison, known.distinctive
            copy_sparsely(known.written, shadow.codes)
    with environment.setting(**saved.circumstances.knobs):
        conclude = _comparing(saved, session.verdict, session.settings.limits)
        _beneath(saved.circumstances.stack, functools.partial(session.launch, saved.launch))
        session.shadows.settle()
        conclude(saved.launch)


def in_words(saved: Saved, name: str) -> str:
    known = saved.circumstances
    job = f"rank {known.rank}" if known.rank else "the job"
    lines = [f"{name} is launch {known.number:,} of {job}: {saved.launch.name}, on {known.gpu or 'the CPU machine'}."]
    lines += [f"It was saved because {known.remark}."] * bool(known.remark)
    lines += [f"  from {frame.file}:{frame.line}, in {frame.function}: {frame.code}" for frame in known.stack[:6]]
    return "\n".join(lines)


@unobserved()
def _comparing(saved: Saved, verdict: Verdict, limits: Limits) -> Callable[[Launch], None]:
    """Keeps the inputs, and gives the function that judges the launch once the CPU has run it."""
    known, report = saved.circumstances, verdict.report
    same_binary = (report.triton, report.arch) == (releases.nearest(known.triton), known.arch)
    size = sum(each.before.size for each in saved.allocations)
    compared = bool(known.gpu and same_binary and saved.outputs and not saved.by_address)
    before = saved.launch.copy() if compared and size <= _LARGEST else None

    @unobserved()
    def conclude(after: Launch) -> None:
        if before is not None and known.gpu and leaves_nothing_open(report):
            found = {name: as_array(tensor) for name, tensor in saved.outputs.items()}
            meant = {name: after.tensors()[name] for name in found}
            compiled = compiler.compile(before, report.triton, report.arch, limits=limits)
            result = GpuResult(before, compiled, meant, found, known.gpu, is_here=False)
            verdict.admit(result.diagnostics(limits, Budget().charge))
        elif compared and not report.exit_status():
            reason = "its tensors are too large" if before is None else "a race leaves them open"
            verdict.skip(
                Unchecked(after.name, f"the GPU's outputs were not compared: {reason}", rule="saved/not-compared")
            )
        if known.when in _SEEN and same_binary and not report.exit_status():
            reason = f"in the job this launch {_SEEN[known.when]}, and no check here names a cause"
            verdict.skip(Unchecked(after.name, reason, rule="saved/not-reproduced"))

    return conclude


def _beneath(stack: list[Frame], call: Callable[[], object]) -> None:
    """Makes a call from frames that have the job's files and lines, so that a finding can point at them."""
    for frame in stack:
        code = compile("\n" * (frame.line - 1) + "lambda: call()", frame.file, "eval")
        call = eval(code, {"call": call})
    call()
