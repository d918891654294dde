"""Runs a subject again and again in a worker process, each time with other text and under every check."""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import gc
import inspect
import math
import re
import resource
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil
import torch

from ...machine.numba_loops import use_numba
from ...model.comparison import Comparison
from ...model.launch import Launch, flatten
from ...model.options import Settings
from ...oracle.pairs import Pair
from ...runner.edited import rewritten
from ...runner.repeating import TookTooLong, carry_on, cpu_seconds, quietly, time_limit
from ...runner.script import rerun_script
from ...runner.subject import Script
from ...runner.tests import Collector
from ...session.coverage import Covering
from ...session.session import Session
from ...toolchain.compiler import Compiled
from ...util.callers import is_machinery
from ...util.files import in_packages, unmirrored
from ...util.patching import Patches
from . import harness, measuring
from .probes import Probes
from .runs import COMPARING, LENIENT, PROBE, TEST, Judged, Outcome, Run, Test, few_configs

_FORGOTTEN = 40  # the most modules of the user's that are imported anew for each run
_LOSSY = re.compile(
    r"mulhi|mului_extended|arith\.fpto|math\.floor|__nv_(floor|l*rint|l*round|nearbyint)"
)  # Philox has mulhi
_PYTEST = ("--assert=plain", "--tb=no")


class _Recording(Collector):
    """Gathers the outcome of one run."""

    def __init__(self, session: Session, run: Run, file: str) -> None:
        self._comparisons, self._run, self._file = session.placement.comparisons, run, file
        self.probes = Probes(self._comparisons, run.survey)
        self.outcome = Outcome(session.report, calls=self.probes.calls)
        self.pairs: list[tuple[Pair, Judged]] = []
        self.tests: list[Test] = []
        self._tf32 = False

    def on_tests_collected(self, items: Sequence[Any]) -> None:
        self.tests = [_test(item) for item in items if inspect.isroutine(getattr(item, "function", None))]

    def on_launch(self, launch: Launch) -> None:
        self.probes.note("launches")
        for name, tensor in launch.tensors().items():
            self.outcome.shapes.setdefault((launch.name, name), tuple(tensor.shape))
            for call, given in self.probes.open[:1]:
                for operand, other in zip(call.tensors, given):
                    if torch._C._is_alias_of(tensor, other):
                        self.outcome.passed[launch.name, name] = operand
        fixed = {each.name for each in getattr(launch.kernel, "params", ()) if each.is_constexpr}
        self.outcome.blocks |= {value for name, value in flatten(launch.args) if name in fixed and type(value) is int}

    def on_launch_end(self, launch: Launch, compiled: Compiled | None, raised: bool) -> None:
        text = compiled.stages.get("ttir", "") if compiled else ""
        self._tf32 |= "tf32" in text
        self.outcome.lossy |= bool(_LOSSY.search(text))
        if self._run.survey:
            self.outcome.blocks |= {int(end) for end in re.findall(r"make_range \{end = (\d+)", text)}

    def on_comparison(self, comparison: Comparison) -> None:
        pair = next((each for each in self._comparisons.pairs[::-1] if each.stack is comparison.stack), None)
        if pair is not None and pair.actual.version is not pair.expected.version:  # as in `isfinite`
            self.probes.note("compares")
            launching = (call for call in self.probes.calls if call.launches)
            names = {each.dtype for call in launching for each in (*call.tensors, *call.state, *call.results)}
            share = measuring.of_types({pair.actual.dtype, *(getattr(torch, name) for name in names)}, self._tf32)
            lines = tuple(line for file, line in comparison.stack if unmirrored(file) == self._file)
            self.pairs.append((pair, measuring.measure(pair, lines, share, self._run.as_it_is)))

    def lenient(self, condition: Any) -> bool:
        """Stands around the condition of a test's `assert`, so that the script goes on to its other comparisons."""
        passes = bool(condition)
        for pair, _ in self.pairs[-1:]:
            if pair.held is None:
                pair.tested(passes, None)
        return True

    def comparing(self, function: Any) -> Any:
        """Stands around a function with which the test compares, and notes whether it accepted what it was given."""

        def call(*args: Any, **kwargs: Any) -> Any:
            before, result, failure = len(self.pairs), None, None
            try:
                result = function(*args, **kwargs)
            except AssertionError as error:
                failure = error
            if len(self.pairs) == before:
                self.probes.compare(function, harness.tensors_of((args, kwargs)))
            if failure is not None:
                if len(self.pairs) == before:
                    raise failure
                self.pairs[-1][0].comparison().raised = True
            for pair, _ in self.pairs[before:] if result is None else ():
                pair.tested(pair.held is not False, None)
            return result

        return call

    def result(self) -> Outcome:
        for pair, judged in self.pairs:
            held = False if pair.comparison().raised else pair.held
            zeros = self._run.as_it_is and measuring.passes_zeros(pair)
            self.outcome.comparisons.append(dataclasses.replace(judged, held=held, passes_zeros=zeros))
        return self.outcome


class Fuzzer:
    """Answers the pool's calls."""

    def __init__(self, script: Script, arguments: list[str], settings: Settings, workers: int) -> None:
        self.script, self.arguments, self.settings = script, arguments, settings
        torch.set_num_threads(1)
        use_numba()
        most = min(
            max(psutil.virtual_memory().total // (workers + 1), 2 << 30), 4 << 30
        )  # a size may cost far more than foreseen
        with contextlib.suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (most, resource.getrlimit(resource.RLIMIT_DATA)[1]))
        self._modules = set(sys.modules)

    def collect(self) -> tuple[list[Test], Outcome]:
        recording = self._run(
            Run(self.script.text, self.script.node), [*self.arguments, "--assert=plain", "--tb=short", "--collect-only"]
        )
        return recording.tests, recording.result()

    def run(self, run: Run) -> Outcome:
        return self._run(run, list(_PYTEST) if run.node else self.arguments).result()

    def _run(self, run: Run, arguments: list[str]) -> _Recording:
        session, started = Session(dataclasses.replace(few_configs(self.settings), large=run.survey)), cpu_seconds()
        recording, covering = _Recording(session, run, self.script.file), Covering(session) if run.survey else None
        session.plugins += filter(None, [recording, covering])
        outcome = recording.outcome
        with Patches() as patches, quietly() as output:
            helpers: dict[str, Any] = {
                name: value for name, value in vars(harness).items() if inspect.isfunction(value)
            }
            helpers |= {PROBE: recording.probes, LENIENT: recording.lenient, COMPARING: recording.comparing}
            for name, value in {**helpers, TEST: _call_test, "torch": torch}.items():
                patches.set(builtins, name, value)
            if not run.survey:
                carry_on(patches, lambda: [pair.comparison() for pair, _ in recording.pairs])
            script = dataclasses.replace(rewritten(patches, self.script, run.text), node=run.node)
            try:
                with time_limit(run.seconds) as expired:
                    rerun_script(session, script, arguments)
            except TookTooLong:
                pass
        outcome.stopped = "it took too long" if expired else ""
        outcome.report, outcome.output, outcome.seconds = session.report, output.getvalue(), cpu_seconds() - started
        outcome.coverage = covering.result() if covering else None
        self._forget_the_users_modules()
        if run.survey:
            gc.collect()
            gc.freeze()  # what the subject imported, which no later collection need walk
        return recording

    def _forget_the_users_modules(self) -> None:
        """Their caches must not last into the next run."""
        files = {
            name: getattr(sys.modules[name], "__dict__", {}).get("__file__")
            for name in set(sys.modules) - self._modules
        }
        own = {name: file for name, file in files.items() if file and not in_packages(file) and not is_machinery(file)}
        self._modules |= files.keys() - own.keys()
        itself = {name for name, file in own.items() if Path(file).resolve() == Path(self.script.file).resolve()}
        for name in own if len(own) <= _FORGOTTEN else itself:
            del sys.modules[name]


def _call_test(function: Any) -> None:
    """Calls a test with the first values of each of its `parametrize` marks."""
    import pytest

    given: dict[str, Any] = {}
    for names, rows in (mark.args[:2] for mark in getattr(function, "pytestmark", ()) if mark.name == "parametrize"):
        names, row = names.replace(",", " ").split() if isinstance(names, str) else names, next(iter(rows))
        given |= zip(names, [row] if len(names) == 1 else row)
    try:
        function(**given)
    except (pytest.skip.Exception, pytest.fail.Exception) as error:  # neither is an `Exception`
        raise RuntimeError(error) from None


def _test(item: Any) -> Test:
    values = getattr(getattr(item, "callspec", None), "params", {})
    numbers = [n for value in values.values() for n in _leaves(value) if type(n) is int and n > 0]
    homes = (inspect.getmodule(known[-1].func) for known in item._fixtureinfo.name2fixturedefs.values() if known)
    foreign = any(home is not None and home.__name__.endswith("conftest") for home in homes)
    sources = {name: _as_source(value, vars(item.module)) for name, value in values.items()}
    return Test(item.nodeid.partition("::")[2], sources, math.prod(map(float, numbers)), foreign)


def _leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, list | tuple) else [value]


def _as_source(value: Any, names: dict[str, Any]) -> str | None:
    plain = (bool, int, str, type(None), torch.dtype)
    if all(type(leaf) in plain or (type(leaf) is float and math.isfinite(leaf)) for leaf in _leaves(value)):
        return repr(tuple(value) if isinstance(value, tuple) else value)
    return next((name for name, known in names.items() if known is value), None)
