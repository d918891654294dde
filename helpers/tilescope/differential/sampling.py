"""Chooses the programs that are followed through the compiler's stages: one for each behaviour that is new."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..machine.programs import as_ranges
from ..machine.threads.launching import BATCH
from ..machine.tiles.plan import plan
from ..toolchain.compiler import Compiled
from .behaviours import MOST_PATHS, Behaviour, Behaviours, Program

_WHOLE_UP_TO = 1 << 15  # lanes in all programs' largest tiles; so few cost no more than a sample
_WHOLE_PROGRAMS = 64
_SHORT_LOOP = 4  # trips; up to here, and to the pipeline's depth, each number is a behaviour of its own
_LIGHT, _TIER = 16, 8  # programs with this much work share a sample, and so do those within this factor beyond it
_STAGES = (None, "ttir", "ttgir", "ptx")
_TOO_MANY_PATHS = f"its programs take more than {MOST_PATHS} different paths"

Depth = dict[str, Any]  # how far a comparison went, as the report has it: `stage`, and perhaps `reason` and `open`


@dataclass(eq=False)
class Sample:
    """Holds some programs that are executed together, and the behaviours that they stand for."""

    programs: list[range]
    behaviours: frozenset[Behaviour]
    leaders: list[int]  # the programs that were chosen for those; the rest are only their company
    work: int  # of the longest
    patience: int = 1  # how many times the usual budget its PTX gets

    @property
    def count(self) -> int:
        return sum(map(len, self.programs))


@dataclass
class Coverage:
    """Holds what has been done already for one kind of launch. Launches are known by their behaviours' key."""

    compared: dict[Behaviour, tuple[Depth, int]] = field(default_factory=dict)  # with the work of the sample
    compared_launches: dict[Hashable, Depth] = field(default_factory=dict)
    pipelined: set[Behaviour] = field(default_factory=set)
    pipelined_launches: set[Hashable] = field(default_factory=set)


class CoverageCache:
    """Holds the coverage of every kind of launch in a run."""

    def __init__(self) -> None:
        self._kinds = defaultdict[Hashable, Coverage](Coverage)

    def of(self, compiled: Compiled) -> Coverage:
        """Launches of a kernel are of one kind if their whole numbers have the same signs, order and alignment."""
        numbers = [value for _, value in compiled.spec.runtime_args if isinstance(value, int)]
        order = sorted({0, *numbers})
        traits = tuple((order.index(number) - order.index(0), number % 16 == 0) for number in numbers)
        return self._kinds[compiled.stages["ttgir"], traits]


def representatives(programs: Sequence[Program], done: Iterable[Behaviour]) -> list[Program]:
    """Picks the cheapest program for each behaviour that is not done. Each keeps the behaviours that it adds."""
    seen, chosen = set(done), []
    paths = sum(isinstance(behaviour, bytes) for behaviour in seen)
    for _, equals in itertools.groupby(programs, lambda program: program.work):
        for program in sorted(equals, key=lambda program: -len(program.behaviours)):
            new = program.behaviours - seen
            path = {behaviour for behaviour in new if isinstance(behaviour, bytes)}
            if new - path or (path and paths < MOST_PATHS):
                chosen.append(program._replace(behaviours=new))
                seen, paths = seen | new, paths + len(path)
    return chosen


class Sampler:
    """Makes the samples of one launch, and keeps account of how far each behaviour was compared."""

    def __init__(self, compiled: Compiled, behaviours: Behaviours, coverage: Coverage, count: int, mode: str) -> None:
        """`mode` is the value of `--compiler`."""
        self._compiled, self._behaviours, self._count, self._mode = compiled, behaviours, count, mode
        self._coverage = coverage if mode == "sample" else Coverage()
        self._earlier = self._coverage.compared_launches.get(behaviours.key)
        self.may_be_due = mode != "off" and count > 0 and self._earlier is None
        behaviours.wanted |= self.may_be_due
        self._longest = max(_SHORT_LOOP, compiled.metadata.get("num_stages", 0)) + 1
        self._shown: set[Behaviour] = set()
        self._faulty: Depth | None = None
        self._executed = 0

    def samples(self, rehearse: Callable[[list[range], int], Behaviours | None]) -> list[Sample]:
        """Gives them once the launch has run, the cheapest first.

        `rehearse` executes some programs without the rest, with a limit on their trips, and gives what they did.
        """
        if not self.may_be_due:
            return []
        programs, compared = self._behaviours.programs(self._longest), self._coverage.compared
        cheapest = {behaviour: program.work for program in reversed(programs) for behaviour in program.behaviours}
        self._shown = set(cheapest)
        again = {b for b, (depth, work) in compared.items() if "reason" in depth and 2 * cheapest.get(b, work) <= work}
        if not again and self._shown <= compared.keys():
            return []
        chosen = representatives(programs, compared.keys() - again)
        lanes = self._count * plan(self._compiled.module("ttir")).largest_tile
        small = not compared and self._count <= _WHOLE_PROGRAMS and lanes <= _WHOLE_UP_TO
        if chosen and (self._mode == "all" or (small and self._behaviours.communicate)):
            return [_sample(chosen, [range(self._count)])]
        if chosen and self._behaviours.communicate:
            return list(self._with_partners(chosen, rehearse))
        if small:
            return [_sample(tier) for tier in _tiers(_credited(programs))]
        return [_sample(tier[at : at + BATCH]) for tier in _tiers(chosen) for at in range(0, len(tier), BATCH)]

    def _with_partners(
        self, chosen: list[Program], rehearse: Callable[[list[range], int], Behaviours | None]
    ) -> Iterator[Sample]:
        """Adds other programs until the chosen ones behave as they did, such as the last to arrive at a counter.

        Each gets at least its next partner, so that a lock changes hands.
        """
        for reach in ("next partner", "earlier partners", "earlier programs", "all"):
            if not chosen:
                return
            numbers = [program.number for program in chosen]
            for program in chosen:
                partners = self._behaviours.partners(program.number)
                earlier = int(partners.searchsorted(program.number))
                numbers += partners[0 if reach == "earlier partners" else earlier : earlier + 2].tolist()
            ranges = {"earlier programs": [range(max(numbers) + 1)], "all": [range(self._count)]}
            programs = ranges.get(reach) or as_ranges(numbers)
            if programs == [range(self._count)]:
                yield _sample(chosen, programs)
                return
            polls = sum(map(len, programs))  # the last of a chain polls once for each program before it
            rehearsal = rehearse(programs, _TIER * (self._behaviours.programs()[-1].work + polls) + _LIGHT)
            done = rehearsal.programs(self._longest) if rehearsal else []
            shown = _behaviours_of(done)
            kept = [each._replace(behaviours=each.behaviours & shown) for each in chosen if each.behaviours & shown]
            if kept:
                yield _sample(kept, programs, _leaders(done, _behaviours_of(kept)))
            chosen = [each._replace(behaviours=each.behaviours - shown) for each in chosen if each.behaviours - shown]

    def settle(self, sample: Sample, depth: Depth, faulty: bool) -> None:
        """Notes how far a sample was compared. Behaviours with a fault are compared again in each launch."""
        self._executed += sample.count if depth["stage"] else 0
        if faulty:
            self._faulty = depth
        else:
            known = self._coverage.compared
            fresh = [b for b in sample.behaviours if b not in known or "reason" in known[b][0]]
            known.update(dict.fromkeys(fresh, (depth, sample.work)))

    def conclude(self) -> Depth:
        """Says how far the launch was compared: as far as the least of its behaviours, now or earlier."""
        if self._earlier is not None or self._faulty is not None:
            return {**(self._earlier or self._faulty or {}), "programs": self._executed}
        known = self._coverage.compared
        depths = [known[b][0] if b in known else {"stage": None, "reason": _TOO_MANY_PATHS} for b in self._shown]
        depths.sort(key=lambda depth: (_STAGES.index(depth["stage"]), depth.get("reason", "")), reverse=True)
        least: Depth = {"stage": None} | {name: value for depth in depths for name, value in depth.items()}
        if left := sum("reason" in depth for depth in depths):
            least["behaviours_left"] = left
        if self._behaviours.key is not None and self.may_be_due:
            self._coverage.compared_launches[self._behaviours.key] = least
        return {**least, "programs": self._executed}


def _credited(programs: Sequence[Program]) -> Iterator[Program]:
    """Gives every program, each with the behaviours that no cheaper one has."""
    seen: set[Behaviour] = set()
    for program in programs:
        yield program._replace(behaviours=program.behaviours - seen)
        seen |= program.behaviours


def _tiers(programs: Iterable[Program]) -> list[list[Program]]:
    """Groups programs by their work, so that a long one cannot use up the budget of the short ones."""
    tiers = itertools.groupby(programs, lambda program: max(math.ceil(math.log(program.work / _LIGHT, _TIER)), 0))
    return [list(tier) for _, tier in tiers]


def _sample(chosen: Sequence[Program], among: list[range] | None = None, leaders: list[int] | None = None) -> Sample:
    programs = among or as_ranges(program.number for program in chosen)
    leaders = leaders or [program.number for program in chosen if program.behaviours]
    return Sample(programs, _behaviours_of(chosen), leaders, chosen[-1].work)


def _leaders(programs: Sequence[Program], wanted: frozenset[Behaviour]) -> list[int]:
    return [program.number for program in _credited(programs) if program.behaviours & wanted]


def _behaviours_of(programs: Sequence[Program]) -> frozenset[Behaviour]:
    return frozenset[Behaviour]().union(*(program.behaviours for program in programs))
