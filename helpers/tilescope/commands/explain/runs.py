"""Defines what a worker is asked to run, and what it sends back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from ...model.comparison import Comparison
from ...model.findings import Report
from ...model.source import Place
from ...runner.pool import Pool
from .constants import Seconds
from .fitness import Score
from .observations import Observations


@dataclass(frozen=True)
class Run:
    """Asks for one run of the script."""

    texts: dict[str, str] = field(default_factory=dict)  # of the files that are edited
    rounding: frozenset[Place] | None = None  # if given, kernels compute in float64 on all other lines
    checked: bool = False  # under every check, and giving the report and the comparison


@dataclass
class RunResult:
    """Holds what one run showed."""

    score: Score | None = None  # None if it did not compile, stopped early, or changed the reference
    seconds: float = 0.0  # of CPU time, the compiler's included
    launches: str = ""  # a digest of the launches, less their constants and grids
    report: Report | None = None
    output: str = ""
    comparison: Comparison | None = None


class Outcome(Enum):
    """Says how a run on another shape came out."""

    PASSES = auto()
    FAILS = auto()
    STOPS = auto()  # before it had made its comparisons


@dataclass(frozen=True)
class Vetted:
    """Says how an edit did on other shapes."""

    held: int  # on so many
    fails_with: str = ""


@dataclass
class Control:
    """Holds what the run of the unedited script showed."""

    observations: Observations
    comparison: Comparison | None  # the one that is furthest off
    fails: bool
    contrast: float = 0.0  # from 0 to 1: whether enough elements are right to learn from which are wrong
    repeatable: bool = True
    seconds: float = 0.0  # for a run that compiles nothing
    assertions: frozenset[Place] = frozenset()  # the lines that compare, which are never blamed


def run_all(pool: Pool, runs: Sequence[Run]) -> Iterator[tuple[int, RunResult]]:
    """Yields each result with its run's position, as they come. Each worker first runs a control of its own."""
    answers = pool.map([("experiment", run) for run in runs], after="control")
    return ((position, answer or RunResult(seconds=Seconds.PER_CRASH)) for position, answer in answers)
