"""Defines findings and reports as plain data, with their JSON form."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..util.errors import TilescopeError
from ..util.files import write_json
from ..util.rich_repr import Shown

SCHEMA = 1
GENERATED = "it happens in this generated line"  # the note on a generated line, where the user's heads the finding
COMPILER_KINDS = ("compile-error", "compiler-crash", "compiler-hang")


class Kind(NamedTuple):
    """Describes a kind of finding, in words for a reader who knows none of our terms."""

    verdict: str  # for a cell of a table
    statement: str  # begins a sentence
    undefined: bool = False  # such a fault leaves the result open, so no difference is then blamed on the compiler


KINDS = {
    "out-of-bounds": Kind("out of bounds", "The kernel goes out of bounds", undefined=True),
    "uninitialised": Kind("undefined values", "The kernel uses or leaves undefined values", undefined=True),
    "race": Kind("programs race", "The kernel's programs race", undefined=True),
    "missing-barrier": Kind("barrier missing", "The kernel lacks a barrier", undefined=True),
    "int-overflow": Kind("integer overflow", "An integer overflows", undefined=True),
    "broadcast": Kind("suspect broadcast", "The kernel has a suspect broadcast"),
    "numeric": Kind("numerical trouble", "The kernel runs into numerical trouble"),
    "pipeline": Kind("pipelined wrongly", "The kernel is pipelined wrongly"),
    "launch": Kind("launch refused", "A GPU refuses the launch"),
    "promise": Kind("broken promise", "The kernel breaks a promise", undefined=True),
    "autotune": Kind("unsafe to autotune", "Autotuning changes the result"),
    "mismatch": Kind("wrong answer", "The script's comparison fails"),
    "miscompile": Kind("compiled wrongly", "The compiler changes the result"),
    "compile-error": Kind("refused by the compiler", "The compiler refuses the kernel"),
    "compiler-crash": Kind("compiler crashes", "The compiler crashes"),
    "compiler-hang": Kind("compiler hangs", "The compiler hangs"),
}


@dataclass(frozen=True)
class Related:
    """Names a further line that takes part in a finding."""

    file: str
    line: int
    note: str = ""
    code: str = ""  # the text of that line, so that a stored report needs no source file


@dataclass
class Finding(Shown):
    """Describes one fault, with its line, an example and advice."""

    kind: str
    severity: str  # error or warning
    kernel: str
    file: str
    line: int
    message: str
    related: list[Related] = field(default_factory=list)
    code: str = ""
    example: str = ""  # one concrete program, lane, tensor and index
    count: int = 1  # how many lanes it happened in, over all launches
    advice: str = ""
    details: dict[str, Any] = field(default_factory=dict)  # the example's facts as fields
    picture: dict[str, Any] | None = field(default=None, repr=False)  # what `report` draws; its layout may change
    rule: str = field(default="", repr=False)  # a stable code, `kind/sort`; empty in an older report

    @property
    def lines(self) -> set[int]:
        return {line for file, line in self.places if file == self.file}

    @property
    def places(self) -> list[tuple[str, int]]:
        return [(self.file, self.line), *((other.file, other.line) for other in self.related)]

    @property
    def generated(self) -> list[tuple[str, int]]:
        """The generated line in which it happens, if a line of the user's heads it instead."""
        return [(other.file, other.line) for other in self.related[:1] if other.note == GENERATED]

    @property
    def raises(self) -> bool:
        """Whether a GPU run gets it as an exception from the launch, which the caller may be ready for."""
        return self.kind == "compile-error" or (self.kind == "launch" and "raises" in self.details)

    def relate(self, other: Related) -> None:
        if (other.file, other.line) not in self.places:
            self.related.append(other)


@dataclass(frozen=True)
class Unchecked:
    """Says what could not be checked, and why. `rule` and `cause` stay the same when `reason` is reworded."""

    kernel: str
    reason: str
    file: str | None = None
    line: int | None = None
    rule: str = field(default="", repr=False, compare=False)  # a stable code, such as `script/raised`
    cause: str = field(default="", repr=False, compare=False)  # tells entries of one rule apart, as by an op's name


@dataclass
class Report(Shown):
    """Holds what a check found, and what it could not look at."""

    triton: str
    arch: str
    launches: list[dict[str, Any]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    silenced: int = 0  # findings that a comment turned off
    unchecked_configs: int = 0  # autotune configs that were not run, though a GPU may choose them
    expected: int = 0  # findings that a test caught as an exception, or that its `xfail` covers
    ignored: int = 0  # findings whose kind or path the settings turn off
    accepted: int = 0  # the baseline's entries for findings that the run met
    accepted_unchecked: int = 0  # and those for unchecked reasons

    def __post_init__(self) -> None:
        self.traces: list[Any] = []  # of `checking(trace=True)`. No field, since the fields are the JSON

    @property
    def kinds(self) -> set[str]:
        return {finding.kind for finding in self.findings}

    def exit_status(self, strict: bool = False) -> int:
        """1 for an error (with `strict`, for a warning too), else 2 if something went unchecked, else 0."""
        if any(strict or finding.severity == "error" for finding in self.findings):
            return 1
        return 2 if self.unchecked else 0

    def withdraw(self, chosen: Callable[[Finding], bool]) -> int:
        """Takes findings out, and gives their number, which the caller must put on record."""
        before = len(self.findings)
        self.findings[:] = [finding for finding in self.findings if not chosen(finding)]
        return before - len(self.findings)

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **finite(dataclasses.asdict(self))}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Report:
        if data["schema"] != SCHEMA:
            raise TilescopeError(f"this report has format {data['schema']}, which needs a newer tilescope")
        findings = [
            _known(Finding, {**entry, "related": [_known(Related, other) for other in entry["related"]]})
            for entry in data["findings"]
        ]
        unchecked = [_known(Unchecked, entry) for entry in data["unchecked"]]
        return _known(cls, {**data, "findings": findings, "unchecked": unchecked})

    def save(self, path: str | Path) -> None:
        write_json(path, self.to_json())

    @classmethod
    def load(cls, path: str | Path) -> Report:
        try:
            return cls.from_json(json.loads(Path(path).read_bytes()))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise TilescopeError(f"cannot read {path} as a report: {error!r}") from None


def _known(cls: Any, fields: dict[str, Any]) -> Any:
    return cls(**{known.name: fields[known.name] for known in dataclasses.fields(cls) if known.name in fields})


def finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, so those are written as text."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
