"""Adds to a report without repeating what it says already."""

from __future__ import annotations

from typing import Any

from ..core.findings import Finding, Report, Unchecked


def add(report: Report, finding: Finding) -> None:
    """The same fault in another launch is counted, not repeated."""
    for i, known in enumerate(report.findings):
        if _identity(known) == _identity(finding):
            if (known.severity, finding.severity) == ("warning", "error"):
                known, finding = finding, known
                report.findings[i] = known
            known.count += finding.count
            for other in finding.related:
                known.relate(other)
            return
    report.findings.append(finding)


def skip(report: Report, entry: Unchecked) -> None:
    if entry not in report.unchecked:
        report.unchecked.append(entry)


def absorb(report: Report, other: Report) -> None:
    report.launches += other.launches
    report.silenced += other.silenced
    for finding in other.findings:
        add(report, finding)
    for entry in other.unchecked:
        skip(report, entry)


def _identity(finding: Finding) -> tuple[Any, ...]:
    return finding.kind, finding.kernel, finding.file, finding.line, finding.details.get("tensor")
