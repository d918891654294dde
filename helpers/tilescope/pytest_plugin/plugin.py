"""Decides which test answers for each finding, and gives the run its exit status."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

import pytest
from _pytest.skipping import evaluate_xfail_marks

from ..checks.mismatch import EXPLAIN
from ..commands.check.reporting import Reporter
from ..model.coverage import Coverage
from ..model.findings import Report, Unchecked
from ..model.options import Options, Settings
from ..model.project import with_marker
from ..model.waivers import Waivers
from ..session.suite import SharedWork, Suite
from ..session.verdict import Verdict
from ..util.errors import TilescopeError
from ..util.files import ORIGINALS
from .selection import Selection

_RUNS_NO_TEST = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test", "cacheshow")


def _expects_findings(item: pytest.Item) -> bool:
    """Whether an `xfail` applies that would cover a finding. A test may add one while it runs."""
    try:
        xfail = None if item.config.getoption("runxfail") else evaluate_xfail_marks(item)
    except pytest.fail.Exception:  # a condition that cannot be evaluated, which pytest reports
        return False
    if xfail is None or xfail.raises is None:
        return xfail is not None
    return isinstance(xfail.raises, type | tuple) and issubclass(pytest.fail.Exception, xfail.raises)


def _explain_command(item: pytest.Item) -> str:
    """Gives the command that explains this test, from the folder in which pytest was called."""
    file = os.path.relpath(item.path, item.config.invocation_params.dir)
    return f"`tilescope explain {shlex.quote(file + '::' + item.nodeid.partition('::')[2])}`"


@dataclass
class _Fixture:
    """A fixture that outlives a test, from its set-up to its teardown."""

    name: str
    settings: Settings
    work: SharedWork
    judges: list[Options] = field(default_factory=list)  # of the tests that used it, and expect no finding
    teardown: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


class PytestPlugin:
    """The hooks that are registered once `--tilescope` is given."""

    def __init__(self, config: pytest.Config, reporter: Reporter) -> None:
        self.reporter, options = reporter, reporter.options
        self.suite = Suite(options.settings, reporter.waivers(options), reporter.coverage)
        session = self.suite.session.__enter__()
        config.add_cleanup(session.__exit__)
        self.selection = Selection(config, reporter.baseline.root if reporter.baseline else config.rootpath)
        config.pluginmanager.register(self.selection)
        self.total = Verdict(Report(session.report.triton, session.report.arch))
        self.outside_tests = Verdict(Report(session.report.triton, session.report.arch))
        self.options = options  # of the test that is running
        self.during_the_test = contextlib.ExitStack()
        self.fixtures: dict[Any, _Fixture] = {}
        self.imports: dict[Any, SharedWork] = {}  # by the test file's path
        self.whole = True  # no worker was lost, and every file could be collected
        self.lines: list[str] = []

    @contextlib.contextmanager
    def _in_the_name_of(self, node: pytest.Item | pytest.Collector) -> Iterator[None]:
        """The baseline notes who met each of its entries."""
        with (
            self.reporter.baseline.during(self.selection.name(node))
            if self.reporter.baseline
            else contextlib.nullcontext()
        ):
            yield

    def _options_of(self, node: Any) -> Options:
        options = self.reporter.options
        for marker in reversed(list(node.iter_markers("tilescope"))):
            options = with_marker(options, marker.args, marker.kwargs)
        return options

    def _take_outside_tests(self, survived: bool, settle: bool = False) -> None:
        report = self.suite.take(settle, survived)
        self.reporter.sift(report)
        self.outside_tests.absorb(report)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """What a file launches as it is imported is no test's doing, so no test's markers may cover it."""
        if not isinstance(collector, pytest.File):
            yield
            return
        self._take_outside_tests(survived=True)
        with self._in_the_name_of(collector):
            with self.suite.noting_what_is_left(self.imports.setdefault(collector.path, SharedWork())):
                report = (yield).get_result()
            self._take_outside_tests(survived=not report.failed)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.whole = False
            reason = f"pytest could not collect {report.nodeid or 'the tests'}"
            self.total.skip(Unchecked("", reason, rule="pytest/not-collected", cause=report.nodeid))

    @pytest.hookimpl(hookwrapper=True)  # the newer `wrapper` needs pluggy 1.1
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.options = self.reporter.options
        with self._in_the_name_of(item), self.during_the_test:
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        try:
            self.options = options = self._options_of(item)
            waivers = self.reporter.waivers(options, needs_findings=lambda: _expects_findings(item))
            self.during_the_test.enter_context(self.suite.under(options.settings, waivers))
        except TilescopeError as error:
            raise pytest.fail.Exception(f"tilescope: {error}", pytrace=False) from None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        """A shared fixture runs for whichever test comes first, but each test that uses it judges what it did."""
        if request.scope == "function":
            yield
            return
        fixture = _Fixture(fixturedef.argname, self._settings_for(fixturedef.argname, request), SharedWork())
        self.fixtures[fixturedef] = fixture
        with self.suite.apart(fixture.work, fixture.settings, self._usual_waivers):
            fixture.work.survived = (yield).excinfo is None
        request.addfinalizer(lambda: fixture.teardown.enter_context(self._tearing_down(fixture)))  # it runs first

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixture := self.fixtures.pop(fixturedef, None):
            fixture.teardown.close()

    @property
    def _usual_waivers(self) -> Waivers:
        return self.reporter.waivers(self.reporter.options)

    def _settings_for(self, name: str, request: Any) -> Settings:
        """A marker's settings reach a shared fixture only if every test that uses it has them."""
        try:
            usual = self._options_of(request.node).settings
            if self.options.settings == usual:
                return usual
            users = (i for i in request.session.items if name in getattr(i, "fixturenames", ()))
            wanted = (self._options_of(item).settings for item in users if request.node in item.listchain())
            return self.options.settings if all(each == self.options.settings for each in wanted) else usual
        except TilescopeError:  # a wrong marker, which fails its own test
            return self.reporter.options.settings

    @contextlib.contextmanager
    def _tearing_down(self, fixture: _Fixture) -> Iterator[None]:
        """The tests are over by now, so the run answers for what any of them would have."""
        work = SharedWork()
        with self.suite.apart(work, fixture.settings, self._usual_waivers):
            yield
        report = self.outside_tests.report
        verdicts = [work.judged(report, self.reporter.waivers(options)) for options in fixture.judges]
        if verdicts:
            self.outside_tests.absorb(max(verdicts, key=lambda each: (each.exit_status(), len(each.findings))))
        else:
            report.expected += len(work.judged(report, self._usual_waivers).findings)

    def _shared_by(self, item: pytest.Item) -> list[_Fixture]:
        names = getattr(getattr(item, "_request", None) or item, "fixturenames", ())  # with those asked for by name
        return [fixture for fixture in self.fixtures.values() if fixture.name in names]

    def _replay_fixtures(self, item: pytest.Item, is_expected: bool) -> None:
        for fixture in self._shared_by(item):
            self.suite.replay(fixture.work, is_expected)
            if not is_expected and self.options not in fixture.judges:
                fixture.judges.append(self.options)

    def _is_lenient(self, item: pytest.Item) -> bool:
        usual = self.reporter.options
        return _expects_findings(item) or self.reporter.waivers(self.options) != self.reporter.waivers(usual)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        imported = [self.imports[item.path]] if item.path in self.imports else []
        for work in (*imported, *(fixture.work for fixture in self._shared_by(item))):
            self.suite.hand_over_what_is_left(work, for_good=not self._is_lenient(item))

    @pytest.hookimpl(hookwrapper=True, trylast=True)  # innermost, so that pytest applies `xfail` to our verdict
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        outcome, expects_findings = (yield).get_result(), _expects_findings(item)
        if call.when == "call" or (call.when == "setup" and not outcome.passed):
            gave_up = call.excinfo is not None and call.excinfo.errisinstance(pytest.xfail.Exception)
            self._replay_fixtures(item, is_expected=expects_findings or gave_up)
        if call.when == "call" and (outcome.passed or expects_findings):
            self.selection.finished.add(self.selection.name(item))
        if call.excinfo is not None and not item.get_closest_marker("xfail"):
            self.suite.session.traced(item.name, call.excinfo.value)
        report = self.suite.take(settle=call.when == "call", survived=not outcome.failed)
        self.reporter.sift(report)
        for finding in report.findings:
            finding.advice = finding.advice.replace(EXPLAIN, _explain_command(item))
        if report.exit_status(self.options.strict) == 1 and not outcome.failed:
            outcome.outcome, outcome.longrepr = "failed", str(report)
            if item.get_closest_marker("xfail"):  # which looks for an exception
                call.excinfo = pytest.CallInfo.from_call(lambda: pytest.fail(str(report), False), call.when).excinfo
        elif report.findings or report.unchecked:
            outcome.sections.append(("tilescope", str(report)))
        self.suite.discount_replays()
        if report != Report(report.triton, report.arch):
            outcome.tilescope = report.to_json()  # on pytest's report, so that it crosses from xdist's workers

    def pytest_runtest_logreport(self, report: Any) -> None:
        if hasattr(report, "tilescope"):
            own = Report.from_json(report.tilescope)
            if report.skipped and hasattr(report, "wasxfail"):
                own.expected += own.withdraw(lambda finding: True)
            self.total.absorb(own)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Takes what one of xdist's workers left in `pytest_sessionfinish`."""
        left = getattr(node, "workeroutput", {}).get("tilescope")
        if left is None:
            self.whole = False
            self.total.skip(Unchecked("", "one of xdist's workers was lost", rule="pytest/worker-lost"))
            return
        ORIGINALS.update(left["files"])
        self.outside_tests.absorb(Report.from_json(left["rest"]))
        self.selection.absorb(left["selection"])
        if self.reporter.baseline is not None:
            self.reporter.baseline.meet(left["met"])
        if self.reporter.coverage is not None:
            self.reporter.coverage.merge(Coverage.from_json(left["coverage"]))

    @pytest.hookimpl(trylast=True)  # after pytest has torn down what an early stop left standing
    def pytest_sessionfinish(self, session: Any) -> None:
        self.suite.session.threads.report_the_busy()
        passed, baseline = session.exitstatus == pytest.ExitCode.OK, self.reporter.baseline
        self._take_outside_tests(survived=passed, settle=True)
        rest, total = self.outside_tests.report, self.total.report
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["tilescope"] = {
                "files": ORIGINALS,
                "rest": rest.to_json(),
                "met": baseline.met_as_json() if baseline else [],
                "selection": self.selection.to_json(),
                "coverage": (self.reporter.coverage or Coverage()).to_json(),
            }
            return
        self.total.absorb(rest)
        status = 1 if rest.exit_status(self.reporter.options.strict) == 1 else 0  # each test has answered for its own
        runs_tests = not any(session.config.getoption(name, None) for name in _RUNS_NO_TEST)
        if reason := self._why_not_all_ran(session, runs_tests):
            self.total.skip(reason)
        elif not (total.launches or total.unchecked or total.expected or total.findings or (baseline and baseline.met)):
            self.total.skip(Unchecked("", "the tests launched no Triton kernel", rule="run/no-launch"))
        if passed:
            session.exitstatus = status or (2 if total.unchecked and runs_tests else 0)
        try:
            remarks = self.reporter.close(total, self.whole and not reason, self.selection.is_settled)
        except TilescopeError as error:
            remarks, session.exitstatus = [f"tilescope: {error}"], pytest.ExitCode.USAGE_ERROR
        self.lines = [str(total), *remarks]

    def _why_not_all_ran(self, session: Any, runs_tests: bool) -> Unchecked | None:
        if not runs_tests:
            return Unchecked("", "no test was run", rule="pytest/no-test")
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            return Unchecked("", "the run was interrupted", rule="run/interrupted")
        if session.exitstatus in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            return Unchecked("", "pytest could not run the tests", rule="pytest/cannot-run")
        return Unchecked("", "the run stopped at a failed test", rule="pytest/stopped") if session.shouldfail else None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("tilescope")
        for line in self.lines:
            terminalreporter.write_line(line)
