"""Runs the script again and again in a worker process. An experiment executes the kernels' IR with no checks."""

from __future__ import annotations

import ast
import sys
from dataclasses import replace
from typing import Any

import torch

from ...machine.events import Listener
from ...machine.execution import Execution
from ...machine.memory import Memory
from ...machine.numba_loops import use_numba
from ...model.comparison import Comparison
from ...model.launch import Launch
from ...model.options import Settings
from ...model.source import Place, statement_at
from ...runner.edited import rewritten, swapped
from ...runner.repeating import TookTooLong, carry_on, cpu_seconds, quietly, time_limit
from ...runner.script import rerun_script
from ...runner.subject import Script
from ...runner.tests import holds_only_tests
from ...session.plugins import Plugin
from ...session.session import Session
from ...toolchain.compiler import Compiled, compile, drafting, naming_passes
from ...util.errors import KernelFailed
from ...util.files import digest
from ...util.patching import Patches
from .assertions import are_asserted, fail
from .departures import Departure, Departures
from .fitness import Fitness
from .observing import Observer
from .other_shapes import Shape
from .results import largest_error
from .runs import Control, Outcome, Run, RunResult
from .widening import Unrounded, widened


class _Recording(Plugin):
    """Records one run of the script. Unless the run is to be checked, it executes the launches itself."""

    def __init__(self, session: Session, run: Run, observer: Observer | None) -> None:
        self._session, self._run, self._observer, self._unrounded = session, run, observer, Unrounded()
        self.comparisons: list[Comparison] = []
        self.launches: list[Any] = []
        self.report, self.output = session.report, ""

    def on_comparison(self, comparison: Comparison) -> None:
        self.comparisons.append(comparison)

    def execute(self, launch: Launch, memory: Memory) -> Compiled | None:
        session, run, observer = self._session, self._run, self._observer
        if run.checked:
            return None
        report, limits = session.report, session.settings.limits
        with Patches() as patches:
            patches.callback(drafting.reset, drafting.set(True))
            compiled = compile(launch, report.triton, report.arch, until="ttir", limits=limits)
        if compiled.failure is not None:
            raise KernelFailed(str(compiled.failure))
        report.launches.append({"kernel": launch.name, "kinds": []})
        spec = compiled.spec
        self.launches.append([spec.functions, [getattr(value, "shape", value) for _, value in spec.runtime_args]])
        module = compiled.module("ttir") if run.rounding is None else widened(compiled, run.rounding)
        listeners: list[Listener] = [] if run.rounding is None else [self._unrounded]
        if observer is not None:
            listeners.append(observer)
            observer.launching(launch, compiled)
        execution = Execution(launch, compiled, limits, memory)
        execution.execute(module, listeners, print)
        written = (each.storage for each in memory.allocations.values() if execution.usage.is_written(each))
        session.executed_unchecked(execution.graph.ops, written)
        for allocation in memory.allocations.values():
            session.shadows.forget(allocation.storage)
        return compiled


class ExperimentWorker:
    """Answers the pool's calls: one check, one control, and then any number of experiments."""

    def __init__(self, script: Script, arguments: list[str], settings: Settings) -> None:
        self.script, self.arguments, self.settings = script, arguments, settings
        torch.set_num_threads(1)
        use_numba()
        naming_passes.set(False)
        self._asserts, self._stops = False, set[str]()
        self._patience = 0.0  # none for the script as it is
        self._fitness: Fitness | None = None
        self._tolerance: tuple[float, float] | None = None  # of the comparison that is explained

    def check(self) -> RunResult:
        """Runs the script as `tilescope check` does."""
        recording = self._run(Run(checked=True), as_it_is=True)
        return RunResult(report=recording.report, output=recording.output)

    def control(self) -> Control:
        observer = Observer()
        first = self._run(Run(), observer)
        self._asserts = are_asserted(first.comparisons)
        self._stops = {entry.reason for entry in first.report.unchecked}
        assertions = frozenset(place for each in first.comparisons for place in _lines_of(each))
        if not fail(first.comparisons, self._asserts):
            worst = max(first.comparisons, key=largest_error, default=None)
            return Control(observer.observations(), worst, fails=False, assertions=assertions)
        self._fitness = Fitness(first.comparisons)
        again = self.experiment(Run())
        self._patience = 2 + 10 * again.seconds
        repeatable = again.score is not None and again.score.reach == again.score.spill == 0
        worst = first.comparisons[self._fitness.worst]
        observations, self._tolerance = observer.observations(worst.wrong), worst.tolerance
        return Control(observations, worst, True, self._fitness.contrast, repeatable, again.seconds, assertions)

    def departure(self) -> Departure | None:
        """Finds the first generated kernel whose output is not that of torch's own ops."""
        departures = Departures(self._tolerance)
        with departures.watching():
            self._run(Run(), also=departures)
        return departures.first()

    def reshaped(self, shape: Shape) -> tuple[Outcome, float]:
        """Runs the script with another shape. Gives the CPU time too."""
        started = cpu_seconds()
        try:
            with time_limit(4 * self._patience):
                recording = self._run(Run(shape.texts), shape=shape)
        except TookTooLong:
            return Outcome.STOPS, cpu_seconds() - started
        stops = (entry for entry in recording.report.unchecked if entry.rule != "script/failed-comparison")
        outcome = Outcome.FAILS if fail(recording.comparisons, self._asserts) else Outcome.PASSES
        whole = recording.comparisons and all(entry.reason in self._stops for entry in stops)
        return outcome if whole else Outcome.STOPS, cpu_seconds() - started

    def experiment(self, run: Run) -> RunResult:
        assert self._fitness is not None
        started = cpu_seconds()
        try:
            with time_limit(self._patience * (10 if run.checked else 1)):
                recording = self._run(run)
        except TookTooLong:
            return RunResult(seconds=cpu_seconds() - started)
        whole = all(entry.reason in self._stops for entry in recording.report.unchecked)
        passes = whole and not fail(recording.comparisons, self._asserts)
        result = RunResult(
            self._fitness.measure(recording.comparisons, passes), launches=digest(str(recording.launches).encode())
        )
        if run.checked and result.score is not None:
            result.report, result.comparison = recording.report, recording.comparisons[self._fitness.worst]
        result.seconds = cpu_seconds() - started
        return result

    def _run(
        self,
        run: Run,
        observer: Observer | None = None,
        as_it_is: bool = False,
        shape: Shape | None = None,
        also: Plugin | None = None,
    ) -> _Recording:
        one_config = replace(self.settings, limits=replace(self.settings.limits, max_configs=1))
        session = Session(self.settings if as_it_is else one_config)
        session.plugins.append(recording := _Recording(session, run, observer))
        session.plugins += [also] if also else []
        with Patches() as patches, quietly() as output:
            if not as_it_is:
                carry_on(patches, lambda: recording.comparisons)
            script, texts, arguments = self.script, dict(run.texts), list(shape.arguments if shape else self.arguments)
            if shape and script.is_plain_file and (script.node or holds_only_tests(ast.parse(script.text))):
                _import_afresh(patches, script.file)  # since its constants and parameters have changed
                script = replace(rewritten(patches, script, texts.pop(script.file, script.text)), node=shape.node)
                arguments.append("--assert=plain")
            rerun_script(session, swapped(patches, script, texts), arguments)
        recording.output = output.getvalue()
        return recording


def _lines_of(comparison: Comparison) -> list[Place]:
    """Gives the lines of the statement that compares."""
    (file, line), statement = comparison.place, statement_at(comparison.place)
    if statement is None or hasattr(statement, "body"):
        return [(file, line)]
    return [(file, each) for each in range(statement.lineno, (statement.end_lineno or 0) + 1)]


def _import_afresh(patches: Patches, file: str) -> None:
    """Hides a file's module until `patches` closes."""
    for name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("__file__") == file:
            patches.callback(sys.modules.__setitem__, name, sys.modules.pop(name))
