"""Verdict: the one step at which facts become a report's findings.

Comments and waivers take facts out first, one by one. Then an error takes in the facts that are only its consequences,
and facts that share a cause are merged. So no comment, waiver or warning can hide another finding.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from ..differential.sampling import Followed
from ..model.diagnostics import Fact
from ..model.findings import Finding, Related, Report, Unchecked
from ..model.source import ORIGINS, Place, related, silences
from ..model.waivers import Waivers

_COLLISIONS = ("race", "missing-barrier")


class Verdict:
    def __init__(self, report: Report, waivers: Waivers | None = None) -> None:
        self.report, self.waivers = report, waivers or Waivers()
        self.followed = Followed()
        self._by_origin: dict[Hashable, Finding] = {}
        self._silenced_origins: set[Hashable] = set()

    def admit(self, facts: Iterable[Fact]) -> list[Finding]:
        """Takes facts that arose together, as in one launch, and gives the findings that they make."""
        heard: list[Fact] = []
        silenced: list[Fact] = []
        ignored: list[Fact] = []
        for fact in sorted(facts, key=lambda fact: (fact.severity, fact.rank)):
            if any(silences(place, fact.kind) for place, _ in _places(fact)):
                silenced.append(fact)
            elif self.waivers.ignores(fact):
                ignored.append(fact)
            elif not self.waivers.accepts(fact):
                heard.append(fact)
        self.report.silenced += self._count(silenced)
        self.report.ignored += self._count(ignored)
        standing = [fact for fact in heard if not any(_explains(cause, fact) for cause in heard)]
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

    def _count(self, facts: list[Fact]) -> int:
        """How many findings they would have made."""
        count = 0
        for first, *_ in _by_cause(facts):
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


def _places(fact: Fact) -> list[tuple[Place, str]]:
    behind = [(origin, "generated from this") for place, _ in fact.places for origin in ORIGINS.get(place, ())]
    return [*fact.places, *behind]


def _explains(cause: Fact, fact: Fact) -> bool:
    """An access that overruns its share collides with the neighbours', and any such fault changes the results.

    Threads are unordered too where a slot of shared memory is reused too soon.
    """
    if fact.kind == "missing-barrier" and not fact.sites and cause.kind in ("pipeline", "race"):
        return {place for place, _ in fact.places} <= {place for place, _ in cause.places}
    if cause.severity != "error":
        return False
    if fact.symptom:
        return not cause.symptom
    return cause.kind == "out-of-bounds" and fact.kind in _COLLISIONS and bool(cause.sites & fact.sites)


def _by_cause(facts: list[Fact]) -> list[list[Fact]]:
    """Groups that keep the order of `facts`. Two facts are in one group if a chain of shared causes joins them."""
    groups: list[tuple[set[Hashable], list[Fact]]] = []
    for fact in facts:
        causes: set[Hashable] = {(fact.kind, cause) for cause in fact.causes}
        joined = [group for group in groups if group[0] & causes]
        groups = [group for group in groups if not group[0] & causes]
        groups.append((causes.union(*(known for known, _ in joined)), [*(f for _, fs in joined for f in fs), fact]))
    ordered = [sorted(members, key=facts.index) for _, members in groups]
    return sorted(ordered, key=lambda members: facts.index(members[0]))


def _merged(group: list[Fact]) -> Finding:
    first, at = group[0], related(group[0].places[0][0])
    finding = Finding(first.kind, first.severity, first.kernel, at.file, at.line, first.message, code=at.code)
    finding.example, finding.advice, finding.picture = first.example, first.advice, first.picture
    finding.details, finding.count = dict(first.details), sum(fact.count for fact in group)
    for fact in group:
        for place, remark in _places(fact):
            finding.relate(related(place, remark))
    for place, remark in first.leads:
        finding.relate(related(place, remark))
    return finding


def _identity(finding: Finding) -> tuple[Any, ...]:
    return finding.kind, finding.kernel, finding.file, finding.line, finding.details.get("tensor")
