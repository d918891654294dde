"""`pytest --tilescope`: tests run on a pretended GPU, and an error finding fails the test that caused it.

pytest imports this module wherever the package is installed, so nothing heavy loads until the flag is given.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
from collections.abc import Generator
from typing import Any

import pytest

from .core.errors import TilescopeError, needing_triton
from .core.files import ORIGINALS
from .core.findings import Report, Unchecked
from .core.limits import Limits, flag
from .core.settings import DEPTHS


def pytest_addoption(parser: pytest.Parser) -> None:
    """A flag that is not given is None, so that `[tool.tilescope]` can decide."""
    group = parser.getgroup("tilescope")
    group.addoption("--tilescope", action="store_true", help="run Triton kernels on the CPU, and check them")
    group.addoption("--tilescope-triton", metavar="V", help="compile with this release")
    group.addoption("--tilescope-arch", metavar="A", help="compile for this architecture")
    switch = argparse.BooleanOptionalAction
    group.addoption("--tilescope-strict", action=switch, help="warnings fail tests too")
    group.addoption("--tilescope-all-configs", action=switch, help="check every autotune config")
    group.addoption("--tilescope-large", action=switch, help="find addresses that would wrap at larger sizes")
    about = "compare the compiler's stages with the source in no, some or all programs"
    group.addoption("--tilescope-compiler", choices=DEPTHS, help=about)
    group.addoption("--tilescope-json", metavar="FILE", help="write the whole run's report here")
    group.addoption("--tilescope-sarif", metavar="FILE", help="write it here as SARIF")
    group.addoption("--tilescope-baseline", metavar="FILE", help="fail only on what this file does not accept")
    for mode, about in ("update", "make the baseline what this run finds"), ("extend", "add that to the baseline"):
        group.addoption(
            f"--tilescope-{mode}-baseline", dest="tilescope_mode", action="store_const", const=mode, help=about
        )
    for limit in dataclasses.fields(Limits):
        group.addoption(flag(f"tilescope_{limit.name}"), type=int, metavar="N", help=limit.metadata["help"])


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "tilescope(ignore=[kinds], **options): how --tilescope checks this test")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Starts this early because conftest files and test modules ask for the GPU as they are imported."""
    flags = early_config.known_args_namespace
    if flags.tilescope:
        try:
            with needing_triton():
                early_config.pluginmanager.register(_Plugin(early_config, flags))
        except TilescopeError as error:
            raise pytest.UsageError(f"tilescope: {error}") from None


def _expects_to_fail(item: pytest.Item) -> bool:
    """Whether an `xfail` is sure to apply. A condition in a string is pytest's to evaluate."""
    conditions = [c for m in item.iter_markers("xfail") for c in m.args or [m.kwargs.get("condition", True)]]
    return any(condition and not isinstance(condition, str) for condition in conditions)


class _Plugin:
    def __init__(self, config: pytest.Config, flags: Any) -> None:
        from .core.options import Options
        from .workflows.gating import Gate

        options = Options.of_project(config.rootpath).with_flags(vars(flags), "tilescope_")
        self.gate = Gate(options, flags.tilescope_mode or "read")

        from .session.suite import Suite
        from .session.verdict import Verdict

        self.suite = Suite(options.settings, self.gate.waivers(options))
        session = self.suite.session.__enter__()
        config.add_cleanup(session.__exit__)
        self.total = Report(session.report.triton, session.report.arch)
        self.verdict = Verdict(self.total)
        self.strict = options.strict  # for the test that is running
        self.during_the_test = contextlib.ExitStack()
        self.whole = True  # no worker was lost
        self.remarks: list[str] = []

    @pytest.hookimpl(hookwrapper=True)  # the newer `wrapper` needs pluggy 1.1
    def pytest_runtest_protocol(self) -> Generator[None, Any, None]:
        with self.during_the_test:
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        options = self.gate.options
        try:
            for marker in reversed(list(item.iter_markers("tilescope"))):
                options = options.with_marker(marker.args, marker.kwargs)
            waivers = self.gate.waivers(options, baseline=not _expects_to_fail(item))  # which needs its finding
            self.during_the_test.enter_context(self.suite.under(options.settings, waivers))
        except TilescopeError as error:
            raise pytest.fail.Exception(f"tilescope: {error}", pytrace=False) from None
        self.strict = options.strict

    @pytest.hookimpl(hookwrapper=True, trylast=True)  # innermost, so that pytest applies `xfail` to our verdict
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        outcome = (yield).get_result()
        if call.excinfo is not None and not item.get_closest_marker("xfail"):
            self.suite.session.traced(item.name, call.excinfo.value)
        report = self.suite.take(settle=call.when == "call", survived=not outcome.failed)
        self.gate.sift(report)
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

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Takes what one of xdist's workers left in `pytest_sessionfinish`."""
        left = getattr(node, "workeroutput", {}).get("tilescope")
        if left is None:
            self.whole = False
            return
        ORIGINALS.update(left["files"])
        self.suite.session.verdict.absorb(Report.from_json(left["rest"]))
        if self.gate.baseline is not None:
            self.gate.baseline.meet(left["met"])

    def pytest_sessionfinish(self, session: Any) -> None:
        self.suite.session.threads.report_the_busy()
        passed = session.exitstatus == pytest.ExitCode.OK
        rest = self.suite.take(settle=True, survived=passed)
        self.gate.sift(rest)
        if hasattr(session.config, "workeroutput"):
            met = [entry.to_json() for entry in self.gate.baseline.met] if self.gate.baseline else []
            session.config.workeroutput["tilescope"] = {"files": ORIGINALS, "rest": rest.to_json(), "met": met}
            return
        self.verdict.absorb(rest)
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            self.verdict.skip(Unchecked("", "the run was interrupted"))
        ran = passed or (session.exitstatus == pytest.ExitCode.TESTS_FAILED and not session.shouldfail)
        if passed:  # each test has answered for its own warnings
            session.exitstatus = 1 if rest.exit_status(self.gate.options.strict) == 1 else self.total.exit_status()
        try:
            self.remarks = self.gate.close(self.total, self.whole and ran and not session.config.option.collectonly)
        except TilescopeError as error:
            self.remarks, session.exitstatus = [f"tilescope: {error}"], pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("tilescope")
        for line in [str(self.total), *self.remarks]:
            terminalreporter.write_line(line)
