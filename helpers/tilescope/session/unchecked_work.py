"""Reports work that escaped the checks, in another process or behind an `except`, so that it never reads as clean."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator

from ..mockgpu.subprocesses.children import Children
from ..model.findings import Report, Unchecked
from ..model.options import Settings
from ..util.callers import caller, is_machinery
from ..util.errors import TilescopeError, cause_of
from ..util.files import SCRATCH, shown
from ..util.patching import Patches
from .verdict import Verdict


class UncheckedWork:
    """Collects child processes and swallowed errors, and adds them to the report as unchecked."""

    def __init__(self, patches: Patches, settings: Settings) -> None:
        self.children = Children(patches, settings)
        self._refusals: dict[BaseException, Unchecked] = {}

    def refused(self, error: TilescopeError) -> None:
        self._refusals[error] = here(f"this was refused: {error}", "script/refused", cause_of(error))

    def tie(self, verdict: Verdict, ending: BaseException | None = None) -> None:
        """`ending` is the exception that ended the script, which is reported as such."""
        for error in list(self._refusals):
            entry = self._refusals.pop(error)
            if error is not ending:
                verdict.skip(entry)
        notes = self.children.news()
        if {note["owes"] for note in notes if "owes" in note} - {note.get("paid") for note in notes}:
            verdict.skip(
                Unchecked("", "a child process launched a kernel, and has not reported on it", rule="child/no-report")
            )
        for note in notes:
            if "deed" in note:
                reason = f"a child process {note['deed']}; check what it runs on its own"
                verdict.skip(Unchecked("", reason, rule="child/not-followed", cause=note["deed"]))
            elif "report" in note:
                verdict.absorb(Report.from_json(note["report"]))

    @contextlib.contextmanager
    def told_to_the_parent(self, owner: object, verdict: Verdict) -> Iterator[None]:
        """A forked child may end at any moment and without a word, so each of its launches reports at once."""
        own = Verdict(Report(verdict.report.triton, verdict.report.arch), verdict.waivers)
        own.skip(
            here("a forked child launched a kernel, and what it did with the result is not followed", "child/forked")
        )
        with Patches() as patches:
            patches.set(owner, "verdict", own)
            patches.setenv(SCRATCH, self.children.folder)  # its compiler's files go when the parent's do
            try:
                yield
            finally:
                self.children.tell({"report": own.report.to_json()})


def here(reason: str, rule: str, cause: str = "") -> Unchecked:
    """At the line of the script that is running."""
    file, line = caller() or (None, None)
    return Unchecked("", reason, file and shown(file), line, rule, cause)


def own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [frame for frame in traceback.extract_tb(error.__traceback__) if not is_machinery(frame.filename)]


def stopped(error: BaseException, reason: str, rule: str, cause: str = "") -> Unchecked:
    """At the line of the script that raised."""
    frames = own_frames(error)
    file, line = (shown(frames[-1].filename), frames[-1].lineno) if frames else (None, None)
    return Unchecked("", reason, file, line, rule, cause)


def cut_short(who: str, error: BaseException) -> Unchecked:
    if isinstance(error, KeyboardInterrupt):
        return stopped(error, f"{who} was interrupted", "run/interrupted", who)
    message = traceback.format_exception_only(error)[-1].strip().partition("\n")[0]
    cause = cause_of(error) if isinstance(error, TilescopeError) else message
    return stopped(error, f"{who} stopped early, with {message}", "script/raised", f"{who}: {cause}")
