"""Says in words where in a sweep each kind of finding appears."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..checks.findings import COMPILER_KINDS

if TYPE_CHECKING:
    from .results import Cell

AXES = ("variant", "triton", "arch", "num_stages", "num_warps")
_NUMBERS = dict(enumerate(("no", "one", "two", "three", "four", "five", "six", "seven", "eight")))


def sentence(cells: Sequence[Cell]) -> str:
    reports = [(cell, cell.report) for cell in cells if cell.report is not None]
    if not reports:
        return "Nothing was checked on the CPU."
    findings = sorted((finding for _, report in reports for finding in report.findings), key=lambda f: f.severity)
    parts = []
    for kind in dict.fromkeys(finding.kind for finding in findings):
        # A run that stopped short is no evidence that the finding is absent.
        known = [
            (cell, kind in report.kinds)
            for cell, report in reports
            if kind in report.kinds
            or not (report.unchecked or (kind not in COMPILER_KINDS and report.kinds & set(COMPILER_KINDS)))
        ]
        passes = dict.fromkeys(f.details["pass"] for f in findings if f.kind == kind and f.details.get("pass"))
        where = _where(known, "every run" if len(known) == len(reports) else "every run that got that far")
        parts.append(f"{kind}{f' (in the pass {_listed(list(passes))})' if passes else ''}: {where}.")
    short = sum(bool(report.unchecked) for _, report in reports)
    if not parts and short < len(reports):
        parts.append(f"No finding in {'any run' if not short else 'the runs that finished'}.")
    if short:
        parts.append(f"{short} of {len(reports)} runs could not be fully checked.")
    return " ".join(parts)


def _where(known: list[tuple[Cell, bool]], everywhere: str) -> str:
    hits = [cell for cell, hit in known if hit]
    clauses, values = [], {}
    for axis in AXES:
        tried = list(dict.fromkeys(getattr(cell, axis) for cell, _ in known))
        values[axis] = [value for value in tried if any(getattr(cell, axis) == value for cell in hits)]
        if values[axis] != tried:
            clauses.append(_clause(axis, values[axis], tried))
    inside = sum(all(getattr(cell, axis) in values[axis] for axis in AXES) for cell, _ in known)
    if inside > len(hits):
        clauses.append(f"in {len(hits)} of {'those ' * bool(clauses)}{inside} runs")
    return "; ".join(clauses) or f"in {everywhere}"


def _clause(axis: str, hit: list[Any], tried: list[Any]) -> str:
    start, stop = tried.index(hit[0]), tried.index(hit[-1]) + 1
    unbroken = tried[start:stop] == hit
    if axis == "triton" and unbroken:
        span = [f"first in {hit[0]}"] * (start > 0) + [f"last in {hit[-1]}, gone in {tried[stop % len(tried)]}"] * (
            stop < len(tried)
        )
        return f"only in {hit[0]}" if len(span) == 2 and len(hit) == 1 else ", ".join(span)
    if axis in ("num_stages", "num_warps"):
        words, noun = [_NUMBERS.get(number, str(number)) for number in hit], axis.removeprefix("num_")
        if unbroken and stop == len(tried):
            return f"only with {words[0]} or more {noun}"
        return f"only with {_listed(words, 'or')} {noun[:-1] if hit == [1] else noun}"
    return f"only {'on' if axis == 'arch' else 'in'} {_listed([f'“{v}”' if axis == 'variant' else v for v in hit])}"


def _listed(words: list[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
