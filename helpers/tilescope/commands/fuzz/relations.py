"""Finds where a variation broke a relation among the arguments, which makes its input invalid and no counterexample."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from .runs import Call, Outcome


def broken_relation(before: Outcome, after: Outcome, has_reference: bool) -> str:
    """Says which relation held in the test as written and holds no more, or gives an empty string."""
    if not {signature(call) for call in after.calls if call.is_launch} <= {signature(call) for call in before.calls}:
        return "the test launches a kernel itself, so its own sizes and strides are the contract"
    for site in dict.fromkeys(call.site for call in before.calls):
        olds, news = ([call for call in each.calls if call.site == site] for each in (before, after))
        for old, new in zip(itertools.cycle(olds), news):
            found = itertools.chain(_of_tables(old, new), () if has_reference else _of_multiples(old, new))
            if not old.is_launch and (broken := next(found, "")):
                return broken
    return ""


def signature(call: Call) -> tuple[object, ...]:
    """Sums up what a call was given, but for the tensors' values."""
    return call.site, tuple((each.shape, each.dtype) for each in call.tensors), tuple(call.scalars.values())


def _of_multiples(old: Call, new: Call) -> Iterator[str]:
    """Such as the heads of queries and of keys. Where there is a reference, it refuses what does not divide."""
    for (a, p), (b, q) in itertools.permutations(zip(old.tensors, new.tensors), 2):
        if len(a.shape) == len(b.shape) == len(p.shape) == len(q.shape) > 2:
            for x, y, u, v in zip(a.shape, b.shape, p.shape, q.shape):
                if x >= y > 0 and x % y == 0 and (not v or u % v) and u:
                    yield f"a size of {a.name} is no longer a multiple of that of {b.name}"


def _bounds(call: Call) -> list[int]:
    """Lists what an integer tensor may index or measure: each size, and each integer that is passed."""
    sizes = [n for each in (*call.tensors, *call.state) for n in each.shape]
    return sizes + [n if type(n) is int else 0 for n in call.scalars.values()]


def _of_tables(old: Call, new: Call) -> Iterator[str]:
    before, after = _bounds(old), _bounds(new)
    if len(before) != len(after):  # an option was added
        before, after = ([n for each in (*call.tensors, *call.state) for n in each.shape] for call in (old, new))
    sizes = list(zip(before, after))
    for was, now in zip(old.tensors, new.tensors):
        if was.table is None or now.table is None:
            continue
        a, b, name = was.table, now.table, was.name if was.name.isidentifier() else "a tensor of integers"
        offsets = a.ascending and len(was.shape) == 1 and was.shape[0] > 2 and a.least == 0 < a.most
        if offsets and not b.ascending:
            yield f"{name} no longer ascends"
        covered = any(a.most <= x for x, _ in sizes)
        pairs = itertools.combinations(sizes, 2)  # such as pages, and the size of a page
        products = [(x * y, p * q) for (x, p), (y, q) in pairs if not covered or x * y <= 4 * a.most]
        for x, p in (*sizes, *products):
            if p < x and a.most <= x and b.most >= p + (a.most == x):  # a length may equal its bound
                yield f"{name} no longer fits in what it may index"
        tightest = min((x for x, _ in (*sizes, *products) if x >= a.most), default=None)
        if was.shape == now.shape and 0 < max((p for x, p in (*sizes, *products) if x == tightest), default=0) < b.most:
            yield f"{name} no longer fits in what it may index"
        ends = [p for x, p in sizes if offsets and a.most == x]
        totals = [p for x, p in sizes if a.total == x and was.shape != (1,)]
        if (ends and b.most not in ends) or (totals and b.total not in totals):
            yield f"{name} no longer adds up to a size"
