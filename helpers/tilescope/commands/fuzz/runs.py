"""Defines what a worker is asked to run, and what it sends back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...model.coverage import Coverage
from ...model.findings import Report
from ...model.options import Settings

# What an instrumented script calls:
PROBE, LENIENT, COMPARING, TEST = "_tilescope_call", "_tilescope_assert", "_tilescope_compare", "_tilescope_test"
Site = tuple[int, int]  # the span of a call in the text of a case


def few_configs(settings: Settings) -> Settings:
    """Limits an autotuned kernel to two configs, since each is compiled anew for many variations."""
    return settings.updated({"max_configs": min(settings.limits.max_configs, 2)})


@dataclass(frozen=True)
class Run:
    """Asks for one run of the subject, with other text."""

    text: str
    node: str | None = None  # the test to run
    as_it_is: bool = False  # nothing is varied
    survey: bool = False  # it is the first such run, so coverage and all calls are wanted
    seconds: float = 0.0  # of CPU time, after which it is stopped


@dataclass(frozen=True)
class Table:
    """Sums up a tensor of integers, which may index or measure the other arguments."""

    least: int
    most: int
    total: int
    ascending: bool


@dataclass(frozen=True)
class Operand:
    """Describes a tensor that a call was given or gave."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    requires_grad: bool = False
    written: bool = False  # by the call
    table: Table | None = None
    draws: tuple[tuple[Site, bool], ...] = ()  # where it was drawn, and whether it still has just those values

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


@dataclass(eq=False)
class Call:
    """Records one execution of a call in the subject's text."""

    site: Site
    parent: Call | None = field(repr=False)
    function: str  # its bare name, if torch has it
    tensors: list[Operand] = field(default_factory=list)  # in the order of `harness.tensors_of`
    state: list[Operand] = field(default_factory=list)  # a module's parameters and buffers
    scalars: dict[str, Any] = field(default_factory=dict)  # by the parameter's name, where that is known
    defaults: dict[str, Any] = field(default_factory=dict)  # of the parameters that it was not given
    results: list[Operand] = field(default_factory=list)
    builds: dict[str, tuple[int, ...]] | None = None  # if it gives a module, the shapes of the parameters
    module: int = 0  # the identity of the module that it calls, or builds
    source: str = field(default="", repr=False)  # of a function that launches or has defaults
    is_launch: bool = False  # it is `kernel[grid](...)` itself
    raised: bool = False
    remembers: bool = False  # it is a method of an object that holds tensors other than parameters
    # What happened before it returned:
    launches: int = 0
    compares: bool = False
    draws: bool = False
    differentiates: bool = False

    def ancestors(self) -> Iterator[Call]:
        if self.parent is not None:
            yield self.parent
            yield from self.parent.ancestors()


@dataclass(frozen=True)
class Judged:
    """Holds one comparison, measured against what rounding accounts for."""

    lines: tuple[int, ...]  # of the subject, innermost first
    kernel: str
    error: float  # the largest
    excess: float  # the largest error, as a multiple of what rounding accounts for
    typed_excess: float  # the same, if the kernel may round only to the types of the caller's tensors
    visible: bool  # an element is beyond rounding, and also off by more than a reader would overlook
    nan: bool  # the result has a NaN or an infinity that the reference lacks
    usable: bool  # the reference itself is defined
    measured: bool  # the reference's ops could be repeated in float64
    sound: tuple[float, float]  # an rtol and an atol that allow for rounding, and little more
    expected: str  # a digest
    ops: frozenset[str]  # behind the reference, if nothing is varied
    is_float: bool
    with_itself: bool  # both sides come from the same kernels, so it tests consistency and no more
    held: bool | None = None  # whether the script's own test passed, if it has one
    passes_zeros: bool = False


@dataclass
class Outcome:
    """Holds what one run showed."""

    report: Report
    comparisons: list[Judged] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    passed: dict[tuple[str, str], Operand] = field(default_factory=dict)  # the caller's tensor for a kernel's argument
    shapes: dict[tuple[str, str], tuple[int, ...]] = field(default_factory=dict)  # of each kernel's arguments
    blocks: set[int] = field(default_factory=set)  # the constants that kernels were given, and their tiles' sides
    lossy: bool = False  # a kernel draws random numbers or quantises, so it may differ from its reference by design
    seconds: float = 0.0
    stopped: str = ""  # why the run did not end, if that was our doing
    coverage: Coverage | None = None
    output: str = ""


@dataclass(frozen=True)
class Test:
    """Names one test of a pytest subject."""

    node: str  # what follows the file, with the parameters
    parameters: dict[str, str | None]  # as source, or None for a value that has none
    weight: float  # the product of its integers
    fixtures: bool  # it uses one that another file defines
