"""Keeps what a page shows of a script's comparisons, and notes which files the script reads."""

from __future__ import annotations

import math
import os
import sys
from dataclasses import dataclass, field
from typing import Any

from ...model.comparison import Comparison
from ...model.elements import Writers
from ...model.source import Place, related
from ...oracle.error_picture import error_picture
from ...session.plugins import Plugin
from ...session.session import Session
from ...util.files import unmirrored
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
    """The files that a script read, and its worst comparisons."""

    opened: list[str] = field(default_factory=list)
    seen: list[Seen] = field(default_factory=list)  # the worst first
    fails: bool = False


def _badness(seen: Seen) -> tuple[bool, bool, bool, float]:
    return seen.wrong > 0, math.prod(seen.shape) > 1, seen.worst != seen.worst, seen.worst


def _seen(comparison: Comparison, tile: list[int] | None, writers: Writers | None, fails: bool) -> Seen:
    wrong = int(comparison.wrong.sum()) if fails and not comparison.passes else 0
    code, shape = related(comparison.place).code, list(comparison.actual.shape)
    return Seen(
        comparison.place, code, shape, largest_error(comparison), wrong, error_picture(comparison, tile, writers)
    )


class Observer(Plugin):
    """Keeps the script's comparisons, and notes the files that it reads."""

    def __init__(self, session: Session) -> None:
        self._session, self._opened = session, dict[str, None]()
        self._made: list[tuple[Comparison, list[int] | None, Writers | None]] = []
        sys.addaudithook(self._audit)

    def on_comparison(self, comparison: Comparison) -> None:
        made = self._made
        made += [(comparison, *self._session.authors_of(comparison))] * bool(comparison.actual.size)
        while len(made) > 1 and sum(each.actual.nbytes for each, *_ in made) > _KEPT_BYTES:
            made.remove(min(made[:-1], key=lambda entry: not entry[0].passes))

    def _audit(self, event: str, args: Any) -> None:
        reads = event == "open" and isinstance(args[0], str) and not args[2] & (os.O_WRONLY | os.O_RDWR)
        if reads and Session.active and "-packages/" not in args[0]:
            self._opened[unmirrored(os.path.abspath(args[0]))] = None

    def result(self) -> Observed:
        comparisons = [comparison for comparison, *_ in self._made]
        fails = fail(comparisons, are_asserted(comparisons))
        seen = [_seen(*self._made[i], fails) for i in without_twins(comparisons)]
        worst = {(s.place, str(s.shape)): s for s in sorted(seen, key=_badness)}
        return Observed(list(self._opened), sorted(worst.values(), key=_badness, reverse=True)[:_SHOWN], fails)
