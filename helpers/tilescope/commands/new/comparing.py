"""A probe that keeps what a page shows of a script's comparisons, and notes which files the script reads."""

from __future__ import annotations

import math
import os
import sys
from dataclasses import dataclass, field
from typing import Any

from ...model.comparison import Comparison
from ...model.source import Place, related
from ...oracle.error_picture import error_picture
from ...session.session import Session
from ...util.files import unmirrored
from ...util.patching import Patches
from ..explain.assertions import are_asserted, fail, without_twins
from ..explain.results import largest_error

_SHOWN, _KEPT_BYTES = 4, 1 << 29


@dataclass
class Seen:
    """One comparison, pooled small."""

    place: Place
    code: str
    shape: list[int]
    worst: float
    wrong: int  # elements
    picture: dict[str, Any]


@dataclass
class Observed:
    opened: list[str] = field(default_factory=list)
    seen: list[Seen] = field(default_factory=list)  # the worst first
    fails: bool = False
    made: list[tuple[Comparison, list[int] | None]] = field(default_factory=list)  # each with a program's tile

    def __getstate__(self) -> dict[str, Any]:
        """It is judged as it leaves the job's process, since only then is it known which comparison raised."""
        comparisons = [comparison for comparison, _ in self.made]
        fails = fail(comparisons, are_asserted(comparisons))
        seen = [_seen(*self.made[i], fails) for i in without_twins(comparisons)]
        worst = {(s.place, str(s.shape)): s for s in sorted(seen, key=_badness)}
        return vars(Observed(self.opened, sorted(worst.values(), key=_badness, reverse=True)[:_SHOWN], fails))


def _badness(seen: Seen) -> tuple[bool, bool, bool, float]:
    return seen.wrong > 0, math.prod(seen.shape) > 1, seen.worst != seen.worst, seen.worst


def _seen(comparison: Comparison, tile: list[int] | None, fails: bool) -> Seen:
    wrong = int(comparison.wrong.sum()) if fails and not comparison.passes else 0
    code, shape = related(comparison.place).code, list(comparison.actual.shape)
    return Seen(comparison.place, code, shape, largest_error(comparison), wrong, error_picture(comparison, tile))


def attach(session: Session, patches: Patches) -> Observed:
    witness = Observed()

    def compared(comparison: Comparison) -> None:
        witness.made += [(comparison, session.tile_of(comparison))] * bool(comparison.actual.size)
        while len(witness.made) > 1 and sum(each.actual.nbytes for each, _ in witness.made) > _KEPT_BYTES:
            witness.made.remove(min(witness.made[:-1], key=lambda entry: not entry[0].passes))

    def audit(event: str, args: Any) -> None:
        reads = event == "open" and isinstance(args[0], str) and not args[2] & (os.O_WRONLY | os.O_RDWR)
        if reads and Session.active and "-packages/" not in args[0]:
            path = unmirrored(os.path.abspath(args[0]))
            witness.opened += [path] * (path not in witness.opened)

    session.on_comparison = compared
    sys.addaudithook(audit)
    return witness
