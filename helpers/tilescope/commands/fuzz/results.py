"""Holds and prints the result of `fuzz`: the counterexamples, what was tried, and what the tests never exercised."""

from __future__ import annotations

import collections
import dataclasses
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...model.comparison import Comparison
from ...model.coverage import Gap
from ...model.findings import Finding, Report
from ...model.outcome import ON_CPU
from ...render import display
from ...render.coverage import gaps_html, gaps_text
from ...render.text import counted, finding_text, unchecked_text
from ...util.files import shown, write_json

TRIGGERS = ("size", "layout", "values", "dtype", "option", "sequence", "weak-test")
_RESULTS = ("passed", "failed", "refused", "not judged")
_PASTED = 60  # lines of a test, up to which it is printed


@dataclass
class Counterexample:
    """Holds one input that fails, as a script that stands alone."""

    trigger: str
    change: str
    text: str = field(repr=False)
    script: Path | None = None  # where it was written
    findings: list[Finding] = field(default_factory=list, repr=False)  # of `check` on it, at the subject's lines
    test: str | None = field(default=None, repr=False)  # for a pytest subject, what to paste into it
    comparison: Comparison | None = field(default=None, repr=False)  # the one that is furthest off
    remark: str = ""


@dataclass(frozen=True)
class Trial:
    """Says how one variation came out."""

    trigger: str
    change: str
    result: str  # passed, failed, refused or not judged
    reason: str = ""


@dataclass
class Fuzzing:
    """Holds the counterexamples, with all that was tried on the way to them."""

    report: Report
    counterexamples: list[Counterexample] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)  # what the subject's own tests never exercised
    warnings: list[str] = field(default_factory=list)
    obstacle: str = ""  # why there could be no search
    untried: int = 0  # variations for which the time ran out
    tests: tuple[int, int] = (1, 1)  # how many were run, of how many
    has_reference: bool = True
    _mapper: Callable[[Mapping[str, list[int]]], Any] | None = field(default=None, repr=False)

    def exit_status(self) -> int:
        return 1 if self.counterexamples else 2 if self.obstacle else 0

    def to_json(self) -> dict[str, Any]:
        found = [
            {"trigger": each.trigger, "change": each.change, "script": each.script and str(each.script)}
            for each in self.counterexamples
        ]
        return {
            **self.report.to_json(),
            "counterexamples": found,
            "tried": [dataclasses.asdict(each) for each in self.trials],
            "untried": self.untried,
            "never_exercised": [dataclasses.asdict(each) for each in self.gaps],
            "warnings": self.warnings,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(os.fspath(path), self.to_json())

    def map(self, **sizes: Iterable[int]) -> Any:
        """Runs the test at each pair of values of two of its sizes, and gives a DataFrame of how each came out."""
        assert self._mapper is not None
        return self._mapper({name: list(values) for name, values in sizes.items()})

    def table(self) -> display.Html:
        """Tabulates how the variations of each trigger came out."""
        import pandas as pd

        rows = [(trigger, *(counts[each] for each in _RESULTS)) for trigger, counts in self._counts().items()]
        return display.table(pd.DataFrame(rows, columns=["trigger", *_RESULTS]))

    def coverage(self) -> display.Html:
        """Shows what the subject's own tests never exercised."""
        return gaps_html(self.gaps)

    @property
    def summary(self) -> str:
        if self.obstacle and not self.counterexamples:
            return f"could not search: {self.obstacle}"
        run, of = self.tests
        scope = counted(len(self.trials), "variation") + (f" of {run} of the {of} tests" if run < of else "")
        left = f"; {self.untried:,} more were left untried (see --timeout)" * bool(self.untried)
        if self.counterexamples:
            return f"{counted(len(self.counterexamples), 'counterexample')} in {scope}{left}"
        return f"no counterexample in {scope}{left}. That does not show that the kernels are right"

    def _counts(self) -> dict[str, collections.Counter[str]]:
        found = {name: collections.Counter(t.result for t in self.trials if t.trigger == name) for name in TRIGGERS}
        return {name: counts for name, counts in found.items() if counts}

    def __repr__(self) -> str:
        blocks = [_text(number, each) for number, each in enumerate(self.counterexamples, 1)]
        if self.obstacle:
            blocks += map(finding_text, self.report.findings if not self.counterexamples else ())
        blocks += [gaps_text(self.gaps)] * bool(self.gaps)
        blocks += [textwrap.fill(f"warning: {each}", 110, subsequent_indent="  ") for each in self.warnings]
        blocks += filter(None, ["\n".join(f"unchecked: {unchecked_text(each)}" for each in self.report.unchecked)])
        if rows := self._counts():
            lines = [f"{'tried':<10}" + "".join(f"{each:>12}" for each in _RESULTS)]
            lines += [f"{name:<10}" + "".join(f"{n[each]:>12}" for each in _RESULTS) for name, n in rows.items()]
            blocks.append("\n".join(lines))
        return "\n\n".join([*blocks, textwrap.fill(f"tilescope: {self.summary}", 120)])

    def _repr_html_(self) -> str:
        parts = [display.say(self.summary[0].upper() + self.summary[1:] + ".").markup]
        for each in self.counterexamples:
            heading = display.say(f"**{each.trigger}**: `{each.change}`. {each.remark}").markup
            parts += [display.box("error", heading), *map(display.finding_html, each.findings)]
        parts += [display.box("warning", display.say(each).markup) for each in self.warnings]
        return display.Html("".join(parts) + display.source_line(ON_CPU), "")._repr_html_()


def _text(number: int, found: Counterexample) -> str:
    lines = [f"counterexample {number} [{found.trigger}]: {found.change}"]
    lines += [f"  written to {shown(found.script)}"] if found.script else []
    lines += textwrap.wrap(found.remark, 110, initial_indent="  ", subsequent_indent="  ")
    blocks = ["\n".join(lines), *map(finding_text, found.findings)]
    if found.test and found.test.count("\n") < _PASTED:
        blocks.append("To keep it as a test, paste this into your file:\n\n" + textwrap.indent(found.test, "    "))
    return "\n\n".join(blocks)
