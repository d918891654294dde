"""Says where in a sweep each finding appears: tersely for the terminal, and in plain words for a figure's title."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...model.findings import COMPILER_KINDS, Finding, Report
from .cells import AXES, PLAIN, Cell, fault

_NUMBERS = dict(enumerate(("no", "one", "two", "three", "four", "five", "six", "seven", "eight")))
_NOTHING = "Nothing was checked on the CPU."


@dataclass(frozen=True)
class _Span:
    """The values of one axis at which a finding appears, among those that were tried."""

    axis: str
    hit: list[Any]
    tried: list[Any]

    @property
    def before(self) -> list[Any]:
        return self.tried[: self.tried.index(self.hit[0])]

    @property
    def after(self) -> list[Any]:
        return self.tried[self.tried.index(self.hit[-1]) + 1 :]

    @property
    def unbroken(self) -> bool:
        return self.before + self.hit + self.after == self.tried


@dataclass(frozen=True)
class _Extent:
    """Where one sort of finding appears."""

    name: str
    passes: list[str]  # of the compiler
    spans: list[_Span]  # only the axes that make a difference
    hits: int
    inside: int  # runs that lie within all the spans
    complete: bool  # whether every run could have shown it

    def clauses(self, word: Callable[[_Span], str]) -> list[str]:
        clauses = [word(span) for span in self.spans]
        if self.inside > self.hits:
            clauses.append(f"in {self.hits} of {'those ' if clauses else ''}{self.inside} runs")
        return clauses or ["in every run" if self.complete else "in every run that got that far"]


def sentence(cells: Sequence[Cell]) -> str:
    """By kind, with the compiler's passes and the release in which each finding is gone."""
    parts = []
    for extent in _extents(cells, lambda finding: finding.kind):
        passes = f" (in the pass {_listed(extent.passes)})" if extent.passes else ""
        parts.append(f"{extent.name}{passes}: {'; '.join(extent.clauses(_terse))}.")
    return _completed(parts, cells, "No finding")


def headline(cells: Sequence[Cell]) -> str:
    """The same for a reader who knows none of our terms. As a title, it has no final full stop."""
    parts = [
        f"{PLAIN[extent.name].statement} {', '.join(extent.clauses(_plain))}." for extent in _extents(cells, fault)
    ]
    return _completed(parts, cells, "No fault was found").removesuffix(".")


def _completed(parts: list[str], cells: Sequence[Cell], nothing: str) -> str:
    reports = [cell.report for cell in cells if cell.report is not None]
    short = sum(bool(report.unchecked) for report in reports)
    if not parts and short < len(reports):
        parts = [f"{nothing} in {'the runs that finished' if short else 'any run'}."]
    if short:
        parts = [*parts, f"{short} of {len(reports)} runs could not be fully checked."]
    return " ".join(parts) or _NOTHING


def _extents(cells: Sequence[Cell], name_of: Callable[[Finding], str]) -> list[_Extent]:
    runs = [(cell, cell.report) for cell in cells if cell.report is not None]
    groups: dict[str, list[Finding]] = {}
    for finding in sorted((f for _, report in runs for f in report.findings), key=lambda f: f.severity):
        groups.setdefault(name_of(finding), []).append(finding)
    extents = []
    for name, findings in groups.items():
        hits, known = [], []
        for cell, report in runs:
            hit = name in map(name_of, report.findings)
            if hit:
                hits.append(cell)
            if hit or _rules_out(report, findings[0].kind):
                known.append(cell)
        spans = [span for axis in AXES if (span := _span(axis, hits, known)).hit != span.tried]
        inside = sum(all(getattr(cell, span.axis) in span.hit for span in spans) for cell in known)
        passes = list(
            dict.fromkeys(f.details["pass"] for f in findings if f.details.get("pass") and f.kind != "pipeline")
        )
        extents.append(_Extent(name, passes, spans, len(hits), inside, len(known) == len(runs)))
    return extents


def _rules_out(report: Report, kind: str) -> bool:
    """A run that stopped short is no evidence that a finding is absent."""
    return not report.unchecked and (kind in COMPILER_KINDS or report.kinds.isdisjoint(COMPILER_KINDS))


def _span(axis: str, hits: list[Cell], known: list[Cell]) -> _Span:
    tried = list(dict.fromkeys(getattr(cell, axis) for cell in known))
    hit = {getattr(cell, axis) for cell in hits}
    return _Span(axis, [value for value in tried if value in hit], tried)


def _terse(span: _Span) -> str:
    if span.axis != "triton" or not span.unbroken or (span.before and span.after and len(span.hit) == 1):
        return f"only {_among(span)}"
    ends = [f"first in {span.hit[0]}"] if span.before else []
    if span.after:
        ends.append(f"last in {span.hit[-1]}, gone in {span.after[0]}")
    return ", ".join(ends)


def _plain(span: _Span) -> str:
    if span.axis != "triton":
        return _among(span)
    if len(span.hit) == 1 or not span.unbroken:
        return f"in Triton {_listed(span.hit)}"
    if not span.before:
        return f"up to Triton {span.hit[-1]}"
    return f"from Triton {span.hit[0]} " + (f"to {span.hit[-1]}" if span.after else "on")


def _among(span: _Span) -> str:
    if span.axis in ("num_stages", "num_warps"):
        words, noun = [_NUMBERS.get(number, str(number)) for number in span.hit], span.axis.removeprefix("num_")
        if span.unbroken and not span.after:
            return f"with {words[0]} or more {noun}"
        return f"with {_listed(words, 'or')} {noun[:-1] if span.hit == [1] else noun}"
    if span.axis == "variant":
        return f"in {_listed([f'“{name}”' for name in span.hit])}"
    return f"{'on' if span.axis == 'arch' else 'in'} {_listed(span.hit)}"


def _listed(words: list[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
