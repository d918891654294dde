"""Suite: a session for a whole test suite, which steps aside while a test with settings of its own runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..core.findings import Report
from ..core.settings import Settings
from ..core.waivers import Waivers
from .device import Device
from .session import Session


class Suite:
    def __init__(self, settings: Settings, waivers: Waivers) -> None:
        self._device = Device()
        self.session = Session(settings, self._device)
        self.session.verdict.waivers = waivers

    @contextlib.contextmanager
    def under(self, settings: Settings, waivers: Waivers) -> Iterator[None]:
        usual, usual_waivers = self.session, self.session.verdict.waivers
        with contextlib.ExitStack() as stack:
            if settings != usual.settings:
                own = Session(settings, self._device)
                usual.__exit__()
                stack.callback(lambda: usual.verdict.absorb(own.report))
                stack.callback(usual.__enter__)
                self.session = stack.enter_context(own)
            self.session.verdict.waivers = waivers
            try:
                yield
            finally:
                self.session, usual.verdict.waivers = usual, usual_waivers

    def take(self, settle: bool, survived: bool) -> Report:
        """If the code `survived` a launch that raised, something caught the exception, and so expected it."""
        report = self.session.take_report(settle)
        if survived and not self.session.uncaught:
            report.expected += report.withdraw(lambda finding: finding.raises)
        self.session.uncaught = 0
        return report
