"""Finds the pass after which a kernel's results change, and what that pass did."""

from __future__ import annotations

import difflib
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ...differential.checker import Difference, DifferentialChecker
from ...ir import Op
from ...toolchain.compiler import Compiled
from ...toolchain.passes import SOURCE, Pass
from ...util.errors import Unsupported

_INCIDENTAL = (
    "arith.constant",
    "ttg.convert_layout",
    "tt.splat",
    "scf.yield",
    "ub.poison",
    "tt.func",
    "builtin.module",
)
_DETAIL = re.compile(r", #[\w.]+(<\{[^}]*\}>)?(?=[,>])| : i32(?=[,}])|\(\{$| iter_args.*")
_LINES = 7  # of the IR, on each side


@dataclass(frozen=True)
class Culprit:
    """Names the first pass after which the result is wrong."""

    guilty: Pass
    before: str  # the key of the last IR that is right
    difference: Difference
    skipped: int  # passes just before it whose IR could not be executed
    verdicts: dict[str, bool]  # by key, for those that were executed: whether it is right


def bisect(checker: DifferentialChecker, compiled: Compiled, passes: Sequence[Pass]) -> Culprit | None:
    left, verdicts, last = list(passes), dict[str, bool](), None
    good = -1
    while left:
        middle = left[len(left) // 2]
        try:
            difference = checker.difference(compiled.module(middle.key))
        except Unsupported:
            left.remove(middle)
            continue
        verdicts[middle.key] = difference is None
        if difference is None:
            good, left = passes.index(middle), left[left.index(middle) + 1 :]
        else:
            last, left = (middle, difference), left[: left.index(middle)]
    if last is None:
        return None
    before = passes[good].key if good >= 0 else SOURCE
    return Culprit(last[0], before, last[1], passes.index(last[0]) - good - 1, verdicts)


def changed_ops(compiled: Compiled, culprit: Culprit) -> list[Op]:
    """One op for each source line that the pass rewrote. A line that lost ops comes before one that gained some."""
    ops = [
        [op for op in compiled.module(key).root.walk() if op.name not in _INCIDENTAL]
        for key in (culprit.before, culprit.guilty.key)
    ]
    before, after = (Counter((compiled.place(op), op.name) for op in side) for side in ops)
    weights = Counter[tuple[str, int]]()
    for weight, changes in ((3, before - after), (1, after - before)):
        for (place, name), count in changes.items():
            weights[place] += weight * count * (3 if name.startswith("scf.") else 1)
    by_place = {compiled.place(op): op for side in ops for op in side}
    return [by_place[place] for place, _ in weights.most_common(3)] or [compiled.module(culprit.guilty.key).kernel]


def changed_lines(compiled: Compiled, culprit: Culprit) -> list[str]:
    """As a diff, without layouts and locations. Values are renumbered by every pass, so names do not count."""
    before, after = (_plain(compiled.stages[key]) for key in (culprit.before, culprit.guilty.key))
    old, now = ([re.sub(r"%[\w#:.$-]+", "%", line) for line in side] for side in (before, after))
    gone, new = list[str](), list[str]()
    for tag, i, j, k, m in difflib.SequenceMatcher(None, old, now, autojunk=False).get_opcodes():
        if tag != "equal":
            gone, new = gone + before[i:j], new + after[k:m]
    return [
        f"{sign} {line}"
        for sign, side in (("-", gone), ("+", new))
        for line in (*side[:_LINES], *[f"({len(side) - _LINES} more)"] * (len(side) > _LINES))
    ]


def _plain(text: str) -> list[str]:
    lines = (line.strip().partition(" loc(")[0] for line in text.splitlines() if not line.startswith(("#", "module")))
    telling = (line for line in lines if line and not any(name in line for name in _INCIDENTAL) and line[0] not in "^}")
    return [textwrap.shorten(_DETAIL.sub("", line).partition(" : ")[0], 110) for line in telling]
