"""Shrinks a kernel's source, and its inputs, while the same finding persists."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ...model.findings import KINDS, Finding, Report
from ...model.options import Limits, Settings
from ...render.text import unchecked_text
from ...runner.jobs import Job, run_job
from ...runner.pool import Pool
from ...runner.subject import ScriptLike, read_script
from ...saved.container import SUFFIX
from ...util.errors import TilescopeError
from ...util.files import is_stream, shown, temporary_folder, write_atomically
from ...util.progress import Progress
from . import extract, symptoms
from .interestingness import InterestingnessTest
from .passes import POLISHING, SHRINKING, Candidate, Pass, drop_unused, is_plausible
from .reproducer import Reproducer
from .results import LaunchReduction, Reduction
from .saved_launch import Shrunk, shrink
from .shapes import shrink_shapes

_HANG_SECONDS = 10


class _OutOfTime(Exception):
    pass


def reduce(
    script: ScriptLike,
    arguments: Sequence[str] = (),
    *,
    output: str | os.PathLike[str] | None = None,
    triton: str | None = None,
    arch: str | None = None,
    kind: str | None = None,
    timeout: float | None = None,
    force: bool = False,
    limits: Limits | None = None,
) -> Reduction:
    """Shrinks a failing script. `output` always holds the best so far, so an interrupt or a timeout loses nothing."""
    script, path = read_script(script), None if output is None else Path(output).absolute()
    stream = path if path is not None and is_stream(path) else None  # it cannot take back a draft
    if path is not None and path.exists() and stream is None:
        if script.is_at(path):
            raise TilescopeError("the output is the script itself, which is never overwritten")
        if path.is_dir() or not force:
            raise TilescopeError(f"{shown(path)} exists; choose another name" + ", or pass --force" * path.is_file())
    if kind not in (None, *KINDS):
        raise TilescopeError(f"unknown kind {kind!r}; choose from {', '.join(KINDS)}")
    deadline = float("inf") if timeout is None else time.monotonic() + timeout
    settings = Settings(*script.target(triton, arch), limits=limits or Limits())
    if script.saved and script.path:
        return _reduce_saved(
            file := script.path, path, force, lambda: shrink(file, settings, lambda r: _target(r, kind), deadline)
        )
    job = run_job(script, arguments, settings, [extract.Extractor, symptoms.SymptomRecorder])
    if _keeps_a_comparison(job, kind):
        return shrink_shapes(script, arguments, settings, job, path, deadline)
    target = _target(job.report, kind)
    with (
        Progress("Reducing", None, "candidates") as progress,
        Pool(f"{__package__}.interestingness:CandidateChecker", progress=progress, size=1) as pool,
    ):
        test = InterestingnessTest(target, settings, pool)
        first = _first(test, job.results[extract.Extractor])
        search = _Search(test, first, job.report, None if stream else path, deadline, progress)
        finished = search.run()
    if stream is not None:
        write_atomically(stream, search.text)
    best = search.best
    sizes = (first.statements, best.statements), (len(first.source), len(best.source))
    return Reduction(test.finding, search.text, *sizes, test.tried, finished, path)


def _reduce_saved(original: Path, path: Path | None, force: bool, work: Callable[[], Shrunk]) -> Reduction:
    """Writes two files with the output's stem: the reduced launch, and its plain script."""
    script = path and path.with_suffix(".py")
    launch = path and (path.with_suffix(SUFFIX) if path == script else path)
    for each in (each for each in (script, launch) if each is not None and each.exists()):
        if each.samefile(original) or not force or each.is_dir():
            raise TilescopeError(f"{shown(each)} exists; choose another name" + ", or pass --force" * (not force))
    shrunk = work()
    with temporary_folder() as folder:
        shrunk.packed.write(draft := folder / original.name)
        sizes = original.stat().st_size, draft.stat().st_size
        if script is not None and launch is not None:
            write_atomically(launch, draft.read_bytes())
            write_atomically(script, shrunk.script)
    search = shrunk.tried, shrunk.finished
    return LaunchReduction(
        shrunk.finding, shrunk.script, (0, 0), (0, 0), *search, script, shrunk.programs, sizes, launch
    )


def _keeps_a_comparison(job: Job, kind: str | None) -> bool:
    """By default an error in a kernel comes first: it may be the cause, and its kernel can be cut down."""
    found = job.results.get(symptoms.SymptomRecorder)
    if found is None or not found.failing:
        return False
    if kind is not None:
        return kind == "mismatch"
    others = [f for f in job.report.findings if f.kind != "mismatch" and not f.details.get("in_torch")]
    return not any(finding.severity == "error" for finding in others) if found.raised else not others


def _target(report: Report, kind: str | None) -> Finding:
    findings = sorted(
        (finding for finding in report.findings if kind in (None, finding.kind)), key=lambda f: f.severity
    )
    if not findings:
        unchecked = "".join(f"; but {unchecked_text(entry)}" for entry in report.unchecked[:1])
        lacking = " ".join(filter(None, ["no", kind, "finding"]))
        raise TilescopeError(f"nothing to reduce: Triton {report.triton} for {report.arch} gives {lacking}{unchecked}")
    in_kernels = [finding for finding in findings if not finding.details.get("in_torch") and finding.kind != "mismatch"]
    if not in_kernels:
        at = findings[0]
        raise TilescopeError(f"nothing to reduce: the finding is in torch code at {at.file}:{at.line}, not in a kernel")
    return in_kernels[0]


def _first(test: InterestingnessTest, launches: list[extract.Extract]) -> Reproducer:
    """Finds a launch that has the finding on its own, preferring simple inputs and tight limits."""
    target, given = test.target, test.settings.limits
    entries = sorted(
        (entry for entry in launches if entry.kernel == target.kernel), key=lambda e: target.kind not in e.kinds
    )
    # Wrong candidates can loop or hang, and each would cost a whole limit.
    seconds = [_HANG_SECONDS] if target.kind == "compiler-hang" else [3, 15, given.compile_seconds]
    for repro in (entry.reproducer for entry in entries if entry.reproducer):
        exact = {name: dataclasses.replace(buffer, fills=buffer.fills[::-1]) for name, buffer in repro.buffers.items()}
        for patience, trips in zip(seconds, (1 << 10, 1 << 14, given.max_trips)):
            limits = dataclasses.replace(
                given, compile_seconds=min(patience, given.compile_seconds), max_trips=min(trips, given.max_trips)
            )
            test.settings = dataclasses.replace(test.settings, limits=limits)
            for candidate in (repro, dataclasses.replace(repro, buffers=exact)):
                if test.accepts(candidate):
                    return candidate
    reason = next((entry.reason for entry in entries if entry.reason), "no launch has the finding when it runs alone")
    raise TilescopeError(f"cannot reduce the {target.kind} in {target.kernel}: {reason}")


class _Search:
    def __init__(
        self,
        test: InterestingnessTest,
        first: Reproducer,
        report: Report,
        path: Path | None,
        deadline: float,
        progress: Progress,
    ) -> None:
        self.test, self.report, self.path, self.deadline, self.progress = test, report, path, deadline, progress
        self._keep(first)

    def run(self) -> bool:
        """Runs until no pass finds anything smaller. Says whether it got there in time."""
        try:
            self._clean()
            while self._any(SHRINKING) or self._any(POLISHING):
                continue
        except _OutOfTime:
            return False
        return True

    def _any(self, passes: Sequence[Pass]) -> bool:
        before = self.best
        for step in passes:
            self._apply(step)
        return self.best is not before

    def _clean(self) -> None:
        while any(self._attempt(candidate) for candidate in drop_unused(self.best)):
            continue

    def _apply(self, step: Pass) -> None:
        """After a success the list is made anew, and the pass goes on from the same position in it."""
        position, candidates = 0, list(step(self.best))
        while position < len(candidates):
            if self._attempt(candidates[position]):
                self._clean()
                candidates = list(step(self.best))
            else:
                position += 1

    def _attempt(self, build: Candidate) -> bool:
        if time.monotonic() > self.deadline:
            raise _OutOfTime
        try:
            repro = build()
        except SyntaxError:
            return False
        if repro.size() >= self.best.size() or not is_plausible(repro):
            return False
        self.progress.advance()
        if not self.test.accepts(repro):
            return False
        self._keep(repro)
        return True

    def _keep(self, repro: Reproducer) -> None:
        finding, report = self.test.finding, self.report
        message = finding.details.get("diagnostic", finding.message)
        about = f"{finding.kind}, with Triton {report.triton} for {report.arch}:\n{message}"
        self.best, self.text = repro, self.test.script(repro, about)
        if self.path is not None:
            write_atomically(self.path, self.text)
