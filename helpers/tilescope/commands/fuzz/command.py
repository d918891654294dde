"""Runs a subject's tests as they are, and then searches for an input on which they fail."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import itertools
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...model.coverage import Coverage
from ...model.findings import Report
from ...model.options import Limits, Settings
from ...render.text import unchecked_text
from ...runner.pool import Pool, size_of_a_pool
from ...runner.subject import Script, ScriptLike, read_script
from ...runner.tests import holds_only_tests
from ...runner.worker import OutOfTime
from ...toolchain import releases, targets
from ...util.errors import TilescopeError
from ...util.files import require_writable_folder, shown
from ...util.progress import Progress
from ...util.rewriting import Rewriter
from .cases import Case, cases_of_tests
from .edits import Edit
from .keeping import Keeper
from .results import Fuzzing
from .runs import Outcome, Run
from .search import Search
from .sizes import sizes_of
from .survey import Survey
from .verdicts import judge

_GRACE = 30  # seconds after the timeout, in which runs that are under way may end
_SURVEYING = 1 / 4  # of the time, after which no further test is taken up
_VARIED = 4  # cases of one test function that are varied; the others only run as they are
_STOPS = ("script/", "pytest/", "run/")


def fuzz(
    script: ScriptLike,
    arguments: Sequence[str] = (),
    *,
    output: str | os.PathLike[str] | None = None,
    seed: int = 0,
    timeout: float = 60.0,
    triton: str | None = None,
    arch: str | None = None,
    limits: Limits | None = None,
) -> Fuzzing:
    """Varies the inputs of a script or of tests that pass. Each counterexample is written into `output`, if given."""
    if not 0 < timeout < math.inf:
        raise TilescopeError(f"the timeout must be a positive number of seconds, not {timeout}")
    started, folder = time.monotonic(), None if output is None else Path(output)
    script, triton, target = read_script(script), releases.resolve(triton), targets.target(arch)
    if script.saved:
        raise TilescopeError("a saved launch has no test to vary. `tilescope check` takes it")
    if folder is not None:
        require_writable_folder(folder)
    settings = Settings(triton, target.name, limits=limits or Limits())
    releases.location(triton)
    result = Fuzzing(Report(triton, target.name))
    keep, surveys = Keeper(result, script, arguments, settings, folder), list[Survey]()
    with (
        Progress(f"Fuzzing {script.name}", None, "runs") as progress,
        _pool(script, arguments, settings, progress) as pool,
    ):
        pool.deadline = started + timeout + _GRACE
        search = Search(pool, progress, started + timeout, keep)
        try:
            for survey in _surveys(pool, script, result, _SURVEYING * timeout):
                surveys.append(survey)
                search.judge_as_written(survey)
                if survey.baseline and sum(each.case.node == survey.case.node for each in surveys) <= _VARIED:
                    search.add(survey, target)
            search.run(seed)
        except (OutOfTime, KeyboardInterrupt):
            pool.close()
            if search.pending is not None:
                with contextlib.suppress(KeyboardInterrupt):
                    keep(search.pending)
            if not surveys:
                result.obstacle = "the time ran out before a test had run once. Give it smaller sizes, or more time"
    result.trials, result.untried = search.trials, len(search.queue)
    _describe(result, script, surveys)
    result._mapper = functools.partial(_map, script, arguments, settings, surveys)
    return result


def _pool(script: Script, arguments: Sequence[str], settings: Settings, progress: Progress) -> Pool:
    return Pool(f"{__package__}.worker:Fuzzer", script, list(arguments), settings, size_of_a_pool(), progress=progress)


def _surveys(pool: Pool, script: Script, result: Fuzzing, seconds: float) -> Iterator[Survey]:
    """Runs each case as it is, and yields those that pass."""
    cases = [Case(script.name, Rewriter(script.text))]
    if script.node or holds_only_tests(ast.parse(script.text)):
        tests, outcome = dict(pool.map([("collect",)] * pool.size))[0] or ([], None)  # each imports what they need
        cases = cases_of_tests(script.name.partition("::")[0], script.text, tests)
        if not cases:
            said = [
                line.removeprefix("E ").strip()
                for line in (outcome.output if outcome else "").splitlines()
                if line.startswith(("E ", "ERROR:"))
            ][:1]
            result.obstacle = ": ".join(["pytest collected no test", *said])
            return
    passing: list[Survey] = []
    result.tests, obstacles = (0, len(cases)), []
    until = time.monotonic() + seconds
    while cases and (not passing or time.monotonic() < until):
        patience = seconds / 2 if passing else 0.0  # one large test must not take the time of all
        batch, cases = cases[: pool.size], cases[pool.size :]
        runs = [
            Run(each.source.edited(each.probes()), each.node, as_it_is=True, survey=True, seconds=patience)
            for each in batch
        ]
        firsts = dict(pool.map([("run", each) for each in runs]))
        fresh = []
        for position, case in enumerate(batch):
            if obstacle := _obstacle(firsts[position], result):
                obstacles.append(f"{case.name} {obstacle}")
            else:
                fresh.append(Survey(case, firsts[position]))
        _take_baselines(pool, fresh)
        passing += fresh
        result.tests = len(passing), result.tests[1]
        yield from fresh
    result.obstacle = "" if passing else obstacles[0]
    result.warnings += [f"{each}, so it was left out" for each in obstacles if passing and "launches no" not in each]


def _take_baselines(pool: Pool, surveys: list[Survey]) -> None:
    """Runs each case with the probes of a variation: without pytest, unless that changes what it does."""
    for survey in surveys:
        case = survey.case
        survey.skips_pytest = bool(case.node and case.node.isidentifier()) and "__name__" not in case.source.text
    while surveys:
        answers, again = dict(pool.map([("run", each.run()) for each in surveys])), []
        for position, survey in enumerate(surveys):
            if survey.skips_pytest and not survey.repeats_the_first(answers[position]):
                survey.skips_pytest = False
                again.append(survey)
            elif (outcome := answers[position]) is not None:
                survey.baseline = outcome
                survey.take(outcome)
        surveys = again


def _obstacle(first: Outcome | None, result: Fuzzing) -> str:
    """Says why a case cannot be varied, or gives an empty string."""
    if first is None:
        return "kills its process"
    if first.stopped or any("can't allocate memory" in each.reason for each in first.report.unchecked):
        return "is too large to be run many times"
    errors = [each for each in first.report.findings if each.severity == "error" and "larger-size" not in each.rule]
    stops = [each for each in first.report.unchecked if each.rule.startswith(_STOPS) and each.rule != "script/magic"]
    raised = any(each.kind == "mismatch" or each.raises for each in errors)
    if raised or (errors and stops):
        result.report.findings += errors
        return "fails as it is; `tilescope check` and `tilescope explain` take it from here"
    if not first.report.launches and all(each.rule == "run/no-launch" for each in stops):
        return "launches no Triton kernel, or is skipped"
    return f"does not run to its end: {unchecked_text(stops[0])}" if stops else ""


def _describe(result: Fuzzing, script: Script, surveys: list[Survey]) -> None:
    """Adds what the tests as they are have shown."""
    coverage = Coverage()
    for survey in surveys:
        coverage.merge(survey.first.coverage or Coverage())
        result.report.unchecked_configs += survey.first.report.unchecked_configs
        result.report.launches += survey.first.report.launches
        gaps = (each for each in survey.first.report.unchecked if "config" not in each.rule)
        result.report.unchecked += [each for each in gaps if each not in result.report.unchecked]
    result.gaps = coverage.gaps()
    lines = sorted(
        {each.lines[0] for survey in surveys for each in survey.references if each.passes_zeros and each.lines}
    )
    where = shown(script.file)
    result.warnings += [f"the comparison at {where}:{line} would pass an output of zeros" for line in lines]
    if result.report.unchecked_configs:
        result.warnings.append("only two configs of each autotuned kernel were run; `tilescope check` runs them all")
    result.has_reference = any(survey.references for survey in surveys)
    if surveys and not result.has_reference:
        result.warnings.append(
            "no result is compared with a reference, so the only judges were the checks, and that equal values in "
            "another layout must give equal results"
        )
    if surveys and not any(survey.wrappers for survey in surveys):
        result.warnings.append("the test launches its kernel itself, so its sizes, strides and types were not varied")
    judged = [each for each in result.trials if each.trigger != "weak-test" and each.result in ("passed", "failed")]
    if surveys and not judged and result.untried:
        result.obstacle = "the time ran out before a variation had been judged. Give it smaller sizes, or more time"


def _map(
    script: Script, arguments: Sequence[str], settings: Settings, surveys: list[Survey], axes: Mapping[str, list[int]]
) -> Any:
    import pandas as pd

    known = {size.name: size for survey in surveys[:1] for size in reversed(sizes_of(survey))}
    if len(axes) != 2 or not axes.keys() <= known.keys():
        raise TilescopeError(f"a map takes two of the test's sizes, which are: {', '.join(known)}")
    (down, rows), (across, columns) = axes.items()
    pairs: list[tuple[Edit, ...]] = [
        (known[down].edit(a), known[across].edit(b)) for a, b in itertools.product(rows, columns)
    ]
    pairs = [tuple(dataclasses.replace(edit, moves_reference=None) for edit in pair) for pair in pairs]
    with Progress("Mapping", len(pairs), "runs") as progress, _pool(script, arguments, settings, progress) as pool:
        cells = {}
        for position, outcome in pool.map([("run", surveys[0].run(pair)) for pair in pairs]):
            cells[position] = judge(surveys[0], pairs[position], outcome).result.value
            progress.advance()
    table = [[cells[i * len(columns) + j] for j in range(len(columns))] for i in range(len(rows))]
    return pd.DataFrame(table, pd.Index(rows, name=down), pd.Index(columns, name=across))
