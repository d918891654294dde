"""Run: one run of the script, as it is asked of a lab, and what comes back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...model.comparison import Comparison
from ...model.findings import Report
from ...model.source import Place
from ...runner.pool import Pool
from .fitness import Score
from .observations import Observations


@dataclass(frozen=True)
class Run:
    texts: dict[str, str] = field(default_factory=dict)  # of the files that are edited
    rounding: frozenset[Place] | None = None  # if given, kernels compute in float64 on all other lines
    checked: bool = False  # under every check, and giving the report and the comparison


@dataclass
class RunResult:
    score: Score | None = None  # None if it did not compile, stopped early, or changed the reference
    seconds: float = 0.0  # of CPU time, the compiler's included
    launches: str = ""  # a digest of the launches, less their constants and grids
    report: Report | None = None
    output: str = ""
    comparison: Comparison | None = None


@dataclass
class Control:
    """The unedited script."""

    observations: Observations
    comparison: Comparison | None  # the one that is furthest off
    fails: bool
    contrast: float = 0.0  # from 0 to 1: whether enough elements are right to learn from which are wrong
    repeatable: bool = True
    seconds: float = 0.0  # for a run that compiles nothing


def run_all(pool: Pool, trials: Sequence[Run]) -> Iterator[tuple[int, RunResult]]:
    """Each result with its trial's position, as they come. Each lab measures against a control that it ran itself."""
    answers = pool.map([("trial", trial) for trial in trials], after="control")
    return ((position, answer or RunResult(seconds=3.0)) for position, answer in answers)
