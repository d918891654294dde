"""Keeps one session open for a whole test suite, and another while a test with settings of its own runs."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..model.coverage import Coverage
from ..model.diagnostics import Diagnostic
from ..model.findings import Finding, Report
from ..model.options import Settings
from ..model.waivers import Waivers
from ..sanitizer.shadow.memory import Shadow
from .coverage import Covering
from .device import Device
from .session import Session
from .verdict import Verdict


@dataclass
class SharedWork:
    """What a fixture or an import did on behalf of several tests. Each of them judges it under its own waivers."""

    diagnostics: list[list[Diagnostic]] = field(default_factory=list)  # as they arose together
    unread: set[Shadow] = field(default_factory=set)  # suspect values that it left for the tests
    survived: bool = True
    is_counted: bool = False  # whether a test has reported its findings already

    def admit_to(self, verdict: Verdict) -> list[Finding]:
        findings = [finding for together in self.diagnostics for finding in verdict.admit(together)]
        caught = {id(finding) for finding in findings if finding.raises and self.survived}
        verdict.report.expected += verdict.report.withdraw(lambda finding: id(finding) in caught)
        return [finding for finding in findings if id(finding) not in caught]

    def judged(self, like: Report, waivers: Waivers) -> Report:
        verdict = Verdict(Report(like.triton, like.arch), waivers)
        self.admit_to(verdict)
        return verdict.report


class _Recorder(Verdict):
    def __init__(self, work: SharedWork, like: Report, waivers: Waivers) -> None:
        super().__init__(Report(like.triton, like.arch), waivers)
        self._work = work

    def admit(self, diagnostics: Iterable[Diagnostic]) -> list[Finding]:
        if together := list(diagnostics):
            self._work.diagnostics.append(together)
        return super().admit(together)


class Suite:
    """The sessions of a test suite, which share one device."""

    def __init__(self, settings: Settings, waivers: Waivers, coverage: Coverage | None = None) -> None:
        """If there is a `coverage`, every session adds to it."""
        self._device, self._coverage = Device(), coverage
        self.session = self._new_session(settings)
        self.session.verdict.waivers = waivers
        self._replayed: list[tuple[Finding, int]] = []

    def _new_session(self, settings: Settings) -> Session:
        session = Session(settings, self._device)
        if self._coverage is not None:
            session.plugins.append(Covering(session, self._coverage))
        return session

    @contextlib.contextmanager
    def under(self, settings: Settings, waivers: Waivers) -> Iterator[None]:
        usual, usual_waivers = self.session, self.session.verdict.waivers
        with contextlib.ExitStack() as stack:
            if settings != usual.settings:
                own = self._new_session(settings)
                usual.__exit__()
                stack.callback(lambda: usual.verdict.absorb(own.report))
                stack.callback(usual.__enter__)
                self.session = stack.enter_context(own)
            self.session.verdict.waivers = waivers
            try:
                yield
            finally:
                self.session, usual.verdict.waivers = usual, usual_waivers

    @contextlib.contextmanager
    def apart(self, work: SharedWork, settings: Settings, waivers: Waivers) -> Iterator[None]:
        """Facts go to `work`. Launches and unchecked reasons go to the running test, whose markers hide neither."""
        with self.under(settings, waivers), self.noting_what_is_left(work):
            session, usual, uncaught = self.session, self.session.verdict, self.session.uncaught
            session.verdict = recorder = _Recorder(work, usual.report, waivers)
            try:
                yield
            finally:
                session.verdict = usual
                work.survived &= session.uncaught == uncaught
                usual.absorb(dataclasses.replace(recorder.report, findings=[], silenced=0, ignored=0))

    @contextlib.contextmanager
    def noting_what_is_left(self, work: SharedWork) -> Iterator[None]:
        before = set(self._device.shadows.unread)
        yield
        work.unread |= self._device.shadows.unread - before

    def hand_over_what_is_left(self, work: SharedWork, for_good: bool) -> None:
        """The first test to end answers for suspect values that nobody read. If it waives them, so does the next."""
        if work.unread:
            shadows = self._device.shadows
            shadows.unread |= work.unread.intersection(shadows.by_storage.values())
            work.unread = set() if for_good else work.unread

    def replay(self, work: SharedWork, is_expected: bool) -> None:
        """Puts shared work before the running test."""
        findings = work.admit_to(self.session.verdict)
        self._replayed += [(finding, finding.count) for finding in findings if work.is_counted]
        work.is_counted |= bool(findings) and not is_expected

    def discount_replays(self) -> None:
        """A fault happened once, however many tests report it. Call this before their reports are added up."""
        for finding, count in self._replayed:
            finding.count -= count
        self._replayed.clear()

    def take(self, settle: bool, survived: bool) -> Report:
        """If the code `survived` a launch that raised, something caught the exception, and so expected it."""
        report = self.session.take_report(settle)
        if survived and not self.session.uncaught:
            report.expected += report.withdraw(lambda finding: finding.raises)
        self.session.uncaught = 0
        return report
