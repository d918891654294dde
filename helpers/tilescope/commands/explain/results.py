"""Holds and prints the result of `explain`: the suspects, and all that was measured on the way to them."""

from __future__ import annotations

import math
import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...model.comparison import Comparison
from ...model.findings import Report
from ...model.outcome import ON_CPU
from ...render import display
from ...render.text import counted, report_text
from ...util.files import write_json
from ...util.numerics import distance

_SAVED = ("file", "line", "evidence", "patch")


@dataclass(frozen=True)
class Suspect:
    """Names a line that may be at fault, with the evidence."""

    file: str
    line: int
    evidence: str
    patch: str | None = None  # a unified diff that was run, and with which the comparison passes
    code: str = ""
    proved: bool = False  # by `check`
    reason: str = ""  # why the line is wrong, going by the sort of edit that mends it


@dataclass(frozen=True)
class Try:
    """Holds the outcome of one experiment."""

    change: str
    error: float  # the largest that it left
    passes: bool


@dataclass(frozen=True)
class Question:
    """Holds one hypothesis, with the experiments that tested it."""

    question: str
    answer: str
    tries: list[Try] = field(repr=False)  # the one that came nearest first


@dataclass
class Explanation:
    """Holds the report of `check`, the suspects, and the questions that the experiments answered."""

    report: Report
    summary: str
    suspects: list[Suspect] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    comparison: Comparison | None = field(default=None, repr=False)  # the one that is explained
    mended: Comparison | None = field(default=None, repr=False)  # the same, with the first patch
    output: str = field(default="", repr=False)  # the script's
    finished: bool = True  # False if time ran out, or it was interrupted
    fails: bool = False  # whether a comparison fails, even one that the script only prints
    clues: list[str] = field(default_factory=list)  # facts about the inputs
    untried: dict[str, int] = field(default_factory=dict)  # by question, the edits that the budget left no time for

    def exit_status(self) -> int:
        return 1 if self.fails else self.report.exit_status()

    def to_json(self) -> dict[str, Any]:
        return {
            **self.report.to_json(),
            "suspects": [{name: getattr(each, name) for name in _SAVED} for each in self.suspects],
            "clues": self.clues,
            "untried": self.untried,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(os.fspath(path), self.to_json())

    def __repr__(self) -> str:
        blocks = [report_text(without_referral(self.report)), textwrap.fill(self.summary, 110)]
        if self.clues:
            blocks.append("\n".join(textwrap.fill(f"clue: {clue}", 110, subsequent_indent="  ") for clue in self.clues))
        for rank, suspect in enumerate(self.suspects, 1):
            margin = " " * len(str(suspect.line))
            lines = [f"suspect {rank}: {suspect.file}:{suspect.line}", f"{suspect.line} | {suspect.code}"]
            lines += textwrap.wrap(
                suspect.evidence, 110, initial_indent=f"{margin} = ", subsequent_indent=f"{margin}   "
            )
            if patch := self._new_patch(suspect):
                lines += ["", patch.rstrip("\n")]
            blocks.append("\n".join(lines))
        if (self.questions or self.untried) and not any(suspect.patch for suspect in self.suspects):
            blocks.append("\n".join(self._answers()))
        return "\n\n".join(blocks)

    def _answers(self) -> Iterator[str]:
        untried = dict(self.untried)
        for each in self.questions:
            left = f", {untried.pop(each.question):,} untried" if each.question in untried else ""
            yield f"{each.question} {each.answer} ({counted(len(each.tries), 'experiment')}{left})"
        yield from (f"{question} Not known. ({count:,} untried)" for question, count in untried.items())

    def _repr_html_(self) -> str:
        parts = [display.say(text).markup for text in (self.summary, *(f"**Clue:** {clue}." for clue in self.clues))]
        for rank, suspect in enumerate(self.suspects, 1):
            heading = display.say(f"**Suspect {rank}**, at `{suspect.file}:{suspect.line}`: {suspect.evidence}.")
            listing = display.diff(patch) if (patch := self._new_patch(suspect)) else display.code(suspect.code)
            parts.append(display.box("error" if rank == 1 else "note", heading.markup + listing.markup))
        return display.Html("".join(parts) + display.source_line(ON_CPU), "")._repr_html_()

    def table(self) -> display.Html:
        """Tabulates each question that the experiments asked, with its answer."""
        import pandas as pd

        if not self.questions:
            return display.say(self.summary)
        before, ran = amount(largest_error(self.comparison)), sum(len(each.tries) for each in self.questions)
        lead = (
            f"At first the largest error is {before}. Each experiment changes one thing, and reruns the script. "
            f"Here are the {ran:,} that test a hypothesis and ran to the comparison."
        )
        rows = [
            (f"**{q.question}** {q.answer}", len(q.tries), q.tries[0].change, amount(q.tries[0].error))
            for q in self.questions
        ]
        frame = pd.DataFrame(rows, columns=["question", "tries", "the try that came nearest", "its error"])
        every = "\n".join(
            line
            for each in self.questions
            for line in (
                each.question,
                *(f"{'passes' if t.passes else '':>8} {amount(t.error):>8}  {t.change}" for t in each.tries),
            )
        )
        folded = (
            f"<details><summary>Each experiment, with its largest error</summary>{display.code(every).markup}</details>"
        )
        cut = "" if self.finished else " The search was cut short."
        return display.joined(display.say(lead + cut), display.table(frame, prose=True), display.Html(folded, ""))

    def _new_patch(self, suspect: Suspect) -> str | None:
        """Two suspects may share one, and only the first shows it."""
        first = next(other for other in self.suspects if other.patch == suspect.patch)
        return suspect.patch if first is suspect else None


def without_referral(report: Report) -> Report:
    """Removes the advice to run `explain`, which is of no use to those who have."""
    findings = [replace(f, advice="") if "tilescope explain" in f.advice else f for f in report.findings]
    return replace(report, findings=findings)


def largest_error(comparison: Comparison | None) -> float:
    return float(distance(comparison.actual, comparison.expected).max(initial=0)) if comparison else math.nan


def amount(error: float) -> str:
    return "NaN" if math.isnan(error) else f"{error:.2g}" if error < 100 else f"{error:.3g}"
