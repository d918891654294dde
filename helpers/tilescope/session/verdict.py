"""Turns the checks' diagnostics into a report's findings.

Comments and waivers first take diagnostics out, one by one. Then an error absorbs those that are only its consequences,
and those that share a cause are merged. So no comment, waiver or warning can hide another finding.
"""

from __future__ import annotations

import linecache
from collections.abc import Hashable, Iterable
from typing import Any

from ..differential.sampling import CoverageCache
from ..model.diagnostics import Diagnostic
from ..model.findings import GENERATED, Finding, Related, Report, Unchecked
from ..model.source import ORIGINS, Place, related, silences
from ..model.waivers import Waivers

_COLLISIONS = ("race", "missing-barrier")


class Verdict:
    """Builds one report from the diagnostics that it is given."""

    def __init__(self, report: Report, waivers: Waivers | None = None) -> None:
        self.report, self.waivers = report, waivers or Waivers()
        self.followed = CoverageCache()
        self._by_origin: dict[Hashable, Finding] = {}
        self._silenced_origins: set[Hashable] = set()

    def admit(self, diagnostics: Iterable[Diagnostic]) -> list[Finding]:
        """Takes diagnostics that arose together, as in one launch, and gives the findings that they make."""
        active: list[Diagnostic] = []
        silenced: list[Diagnostic] = []
        ignored: list[Diagnostic] = []
        for diagnostic in sorted(
            _deduplicated(list(diagnostics)), key=lambda diagnostic: (diagnostic.severity, diagnostic.rank)
        ):
            if any(silences(place, diagnostic.kind) for place, _ in _with_origins(diagnostic.places)):
                silenced.append(diagnostic)
            elif self.waivers.ignores(diagnostic):
                ignored.append(diagnostic)
            elif not self.waivers.accepts(diagnostic):
                active.append(diagnostic)
        self.report.silenced += self._count(silenced)
        self.report.ignored += self._count(ignored)
        standing = [diagnostic for diagnostic in active if not any(_explains(cause, diagnostic) for cause in active)]
        findings = [(_merged(group), group[0]) for group in _by_cause(standing)]
        for finding, first in findings:
            self._add(finding, first.origin, first.places[0][1])
        return [finding for finding, _ in findings]

    def skip(self, entry: Unchecked) -> None:
        if entry not in self.report.unchecked:
            self.report.unchecked.append(entry)

    def absorb(self, other: Report) -> None:
        """Adds what another verdict came to."""
        self.report.launches += other.launches
        self.report.silenced += other.silenced
        self.report.expected += other.expected
        self.report.ignored += other.ignored
        self.report.unchecked_configs += other.unchecked_configs
        for finding in other.findings:
            self._add(finding, None)
        for entry in other.unchecked:
            self.skip(entry)

    def _count(self, diagnostics: list[Diagnostic]) -> int:
        """How many findings they would have made."""
        count = 0
        for first, *_ in _by_cause(diagnostics):
            if first.origin is None or (first.kind, first.origin) not in self._silenced_origins:
                self._silenced_origins.add((first.kind, first.origin))
                count += 1
        return count

    def _add(self, finding: Finding, origin: Hashable, remark: str = "") -> None:
        """The same fault in another launch or line is counted, not repeated. `remark` introduces such a line."""
        same = next((known for known in self.report.findings if _identity(known) == _identity(finding)), None)
        known = same or self._by_origin.get((finding.kind, origin))
        if known is None:
            self.report.findings.append(finding)
        else:
            count = known.count + finding.count
            if (known.severity, finding.severity) == ("warning", "error"):
                known.__dict__, finding.__dict__ = finding.__dict__, known.__dict__
            known.count = count
            again = Related(finding.file, finding.line, remark or "the same fault shows here", finding.code)
            for other in [again, *finding.related]:
                known.relate(other)
        if origin is not None:
            self._by_origin[finding.kind, origin] = known or finding


def _deduplicated(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Joins the two reports of a result that the pipeliner changed. The pipeline check's stays, and gains the pass."""
    symptoms, kept = [each for each in diagnostics if each.rule == "pipeline/differs"], []
    for diagnostic in diagnostics:
        name = diagnostic.details.get("pass")
        if symptoms and diagnostic.rule == "miscompile/pass" and (name is None or "Pipelin" in name):
            for symptom in symptoms:
                symptom.details["pass"] = name
        else:
            kept.append(diagnostic)
    return kept


def _with_origins(places: list[tuple[Place, str]]) -> list[tuple[Place, str]]:
    return [*places, *((origin, "generated from this") for place, _ in places for origin in ORIGINS.get(place, ()))]


def _in_the_users_files(diagnostic: Diagnostic) -> list[tuple[Place, str]]:
    """Puts a line of the user's first. A line that was only copied from the user's kernel gives way to its original."""
    places = _with_origins([(_original(place), remark) for place, remark in diagnostic.places])
    guilty, remark = places[0]
    if not ORIGINS.get(guilty):
        return places
    return [(ORIGINS[guilty][0], remark), (guilty, GENERATED), *places[1:]]


def _original(place: Place) -> Place:
    text = linecache.getline(*place).strip()
    return next((origin for origin in ORIGINS.get(place, ()) if linecache.getline(*origin).strip() == text), place)


def _explains(cause: Diagnostic, diagnostic: Diagnostic) -> bool:
    """An access that overruns its share collides with the neighbours', and any such fault changes the results.

    Threads are unordered too where a slot of shared memory is reused too soon.
    """
    if diagnostic.kind == "missing-barrier" and not diagnostic.sites and cause.kind in ("pipeline", "race"):
        return {place for place, _ in diagnostic.places} <= {place for place, _ in cause.places}
    if cause.severity != "error":
        return False
    if diagnostic.symptom:
        return not cause.symptom
    return cause.kind == "out-of-bounds" and diagnostic.kind in _COLLISIONS and bool(cause.sites & diagnostic.sites)


def _by_cause(diagnostics: list[Diagnostic]) -> list[list[Diagnostic]]:
    """Groups the diagnostics that a chain of shared causes joins, and keeps their order."""
    groups: list[tuple[set[Hashable], list[Diagnostic]]] = []
    for diagnostic in diagnostics:
        causes: set[Hashable] = {(diagnostic.kind, cause) for cause in diagnostic.causes}
        joined = [group for group in groups if group[0] & causes]
        groups = [group for group in groups if not group[0] & causes]
        groups.append(
            (causes.union(*(known for known, _ in joined)), [*(f for _, fs in joined for f in fs), diagnostic])
        )
    ordered = [sorted(members, key=diagnostics.index) for _, members in groups]
    return sorted(ordered, key=lambda members: diagnostics.index(members[0]))


def _merged(group: list[Diagnostic]) -> Finding:
    first, at = group[0], related(_in_the_users_files(group[0])[0][0])
    finding = Finding(first.kind, first.severity, first.kernel, at.file, at.line, first.message, code=at.code)
    finding.example, finding.advice, finding.picture = first.example, first.advice, first.picture
    finding.rule = first.rule
    finding.details, finding.count = dict(first.details), sum(diagnostic.count for diagnostic in group)
    for diagnostic in group:
        for place, remark in _in_the_users_files(diagnostic):
            finding.relate(related(place, remark))
    for place, remark in first.leads:
        finding.relate(related(place, remark))
    return finding


def _identity(finding: Finding) -> tuple[Any, ...]:
    return finding.kind, finding.kernel, finding.generated or finding.places[:1], finding.details.get("tensor")
