"""`pytest --tilescope`: tests run on a pretended GPU, and an error finding fails the test that caused it.

pytest imports this module wherever the package is installed, so nothing heavy loads until the flag is given.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Generator
from typing import Any

import pytest

from .core.errors import TilescopeError, needing_triton
from .core.findings import Report, Unchecked
from .core.limits import Limits, flag


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tilescope")
    group.addoption("--tilescope", action="store_true", help="run Triton kernels on the CPU, and check them")
    group.addoption("--tilescope-triton", metavar="V", help="compile with this release")
    group.addoption("--tilescope-arch", metavar="A", help="compile for this architecture")
    group.addoption("--tilescope-strict", action="store_true", help="warnings fail tests too")
    group.addoption("--tilescope-all-configs", action="store_true", help="check every autotune config")
    group.addoption("--tilescope-large", action="store_true", help="find addresses that would wrap at larger sizes")
    about = "compare the compiler's stages with the source in no, some or all programs"
    group.addoption("--tilescope-compiler", choices=("off", "sample", "all"), default="sample", help=about)
    group.addoption("--tilescope-json", metavar="FILE", help="write the whole run's report here")
    for limit in dataclasses.fields(Limits):
        name = flag(f"tilescope_{limit.name}")
        group.addoption(name, type=int, default=limit.default, metavar="N", help=limit.metadata["help"])


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Starts this early because conftest files and test modules ask for the GPU as they are imported."""
    options = early_config.known_args_namespace
    if options.tilescope:
        try:
            with needing_triton():
                early_config.pluginmanager.register(_Plugin(early_config, options))
        except TilescopeError as error:
            raise pytest.UsageError(f"tilescope: {error}") from None


class _Plugin:
    def __init__(self, config: pytest.Config, options: Any) -> None:
        from .core.settings import Settings
        from .session.session import Session
        from .session.verdict import Verdict

        limits = Limits(
            **{limit.name: getattr(options, f"tilescope_{limit.name}") for limit in dataclasses.fields(Limits)}
        )
        settings = Settings(
            options.tilescope_triton,
            options.tilescope_arch,
            options.tilescope_all_configs,
            limits,
            large=options.tilescope_large,
            compiler=options.tilescope_compiler,
        )
        self.strict, self.json = (
            options.tilescope_strict,
            options.tilescope_json and os.path.abspath(options.tilescope_json),
        )
        self.session = Session(settings).__enter__()
        self.total = Report(self.session.report.triton, self.session.report.arch)
        self.verdict = Verdict(self.total)
        config.add_cleanup(self.session.__exit__)

    def _take(self, settle: bool, survived: bool) -> Report:
        """If the code `survived` a launch that raised, something caught the exception, and so expected it."""
        report = self.session.take_report(settle)
        if survived and not self.session.uncaught:
            report.expected += report.withdraw(lambda finding: finding.raises)
        self.session.uncaught = 0
        return report

    # The innermost wrapper, so that pytest applies `xfail` to our verdict. The newer `wrapper` needs pluggy 1.1.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        outcome = (yield).get_result()
        if call.excinfo is not None and not item.get_closest_marker("xfail"):
            self.session.traced(item.name, call.excinfo.value)
        report = self._take(settle=call.when == "call", survived=not outcome.failed)
        if report.exit_status(self.strict) == 1 and not outcome.failed:
            outcome.outcome, outcome.longrepr = "failed", str(report)
            if item.get_closest_marker("xfail"):  # which looks for an exception
                call.excinfo = pytest.CallInfo.from_call(lambda: pytest.fail(str(report), False), call.when).excinfo
        elif report.findings or report.unchecked:
            outcome.sections.append(("tilescope", str(report)))
        if report != Report(report.triton, report.arch):
            outcome.tilescope = report.to_json()  # on pytest's report, so that it crosses from xdist's workers

    def pytest_runtest_logreport(self, report: Any) -> None:
        if hasattr(report, "tilescope"):
            own = Report.from_json(report.tilescope)
            if report.skipped and hasattr(report, "wasxfail"):
                own.expected += own.withdraw(lambda finding: True)
            self.verdict.absorb(own)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.session.threads.report_the_busy()
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            self.verdict.skip(Unchecked("", "the run was interrupted"))
        self.verdict.absorb(self._take(settle=True, survived=session.exitstatus == pytest.ExitCode.OK))
        if session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = self.total.exit_status(self.strict)
        if self.json and not hasattr(session.config, "workerinput"):
            self.total.save(self.json)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("tilescope")
        terminalreporter.write_line(str(self.total))
