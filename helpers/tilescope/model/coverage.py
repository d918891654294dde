"""Holds what launches exercised in the source of their kernels, and says what they never did."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..util.files import shown

# A site's outcomes, as bits. For a loop, TRUE is a first trip and FALSE is a second one.
REACHED, TRUE, FALSE = 1, 2, 4
EVERYTHING = REACHED | TRUE | FALSE


@dataclass(frozen=True)
class Gap:
    """One thing that no launch did. `kernel` was launched, and the line may be in a function that it calls."""

    kernel: str
    file: str
    line: int
    code: str
    message: str


@dataclass(frozen=True)
class Site:
    """A place in a function whose outcomes are recorded: statements that run together, a condition or a loop."""

    line: int
    code: str
    wanted: int  # the outcomes that exercise it fully
    messages: dict[int, str]  # for an outcome that never came. Without one, another site's gap says it
    lines: tuple[int, ...] = ()  # of the statements, if it stands for some
    needs: tuple[tuple[int, int], ...] = ()  # it has a gap of its own only if one of these sites had this outcome


@dataclass
class Function:
    """The sites of one jit function, and the outcomes that each has had."""

    name: str
    kernel: str
    file: str
    sites: tuple[Site, ...]  # the first is its entry, on the line of its `def`
    seen: list[int]
    lost: str = ""  # why some launch could not be followed, so that `seen` may lack outcomes
    lane_by_lane: bool = False  # it combines the lanes of a reduction or a scan, where nothing is recorded

    @property
    def is_known(self) -> bool:
        return not (self.lost or self.lane_by_lane)

    @property
    def is_exhausted(self) -> bool:
        """Says whether every site has had every outcome, so that no launch can add one."""
        return all(not site.wanted & ~seen for site, seen in zip(self.sites, self.seen))

    def outcomes(self) -> Iterator[tuple[Site, int, bool]]:
        """Lists each outcome that a site should have, and whether it did. A mask that was always None has none."""
        for site, seen in zip(self.sites, self.seen):
            for outcome in (REACHED, TRUE, FALSE):
                if site.wanted & outcome and (seen != REACHED or site.wanted & REACHED):
                    yield site, outcome, bool(seen & outcome)

    def gaps(self) -> Iterator[tuple[Site, str]]:
        if self.lost:
            yield self.sites[0], f"what this function did is not known: {self.lost}"
        for site, seen in zip(self.sites, self.seen) if self.is_known else ():
            missing = site.wanted & ~seen  # of which the lowest bit is told
            # A site that was not reached lies in lines that never ran, and a mask that was None is no mask.
            speaks = site.lines or seen > REACHED or seen & site.wanted
            is_its_own = not site.needs or any(self.seen[other] & outcome for other, outcome in site.needs)
            if speaks and is_its_own and (message := site.messages.get(missing & -missing)):
                yield site, message


@dataclass
class Coverage:
    """What some launches exercised, in their kernels and in the jit functions that those name."""

    functions: dict[str, Function] = field(default_factory=dict)  # by their place and their source

    def add(self, key: str, function: Function) -> None:
        own = self.functions.setdefault(key, dataclasses.replace(function))
        own.seen = [mine | theirs for mine, theirs in zip(own.seen, function.seen)]
        own.kernel = min(own.kernel, function.kernel, key=lambda kernel: (kernel != own.name, kernel))
        own.lost, own.lane_by_lane = max(own.lost, function.lost), own.lane_by_lane or function.lane_by_lane

    def merge(self, other: Coverage) -> None:
        """Adds what other launches exercised. The order of merging does not matter."""
        for key, function in other.functions.items():
            self.add(key, function)

    def gaps(self) -> list[Gap]:
        """Lists what no launch did, by file and line."""
        found = (
            Gap(function.kernel, shown(function.file), site.line, site.code, message)
            for _, function in sorted(self.functions.items())
            for site, message in function.gaps()
        )
        return sorted(dict.fromkeys(found), key=lambda gap: (gap.file, gap.line))

    def to_json(self) -> dict[str, Any]:
        """Gives it as built-in types, which can cross from one of pytest-xdist's workers."""
        return {key: dataclasses.asdict(function) for key, function in self.functions.items()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Coverage:
        def site(fields: dict[str, Any]) -> Site:
            messages = {int(outcome): text for outcome, text in fields["messages"].items()}
            lines, needs = tuple(fields["lines"]), tuple(map(tuple, fields["needs"]))
            return Site(fields["line"], fields["code"], fields["wanted"], messages, lines, needs)

        return cls({key: Function(**{**each, "sites": tuple(map(site, each["sites"]))}) for key, each in data.items()})
