"""Happens-before between programs, as release and acquire atomics establish it.

The atomics on one address form a chain. A release adds a link that carries what its program knows. An acquire learns
every link so far. Events are only listed as they happen, and worked through when somebody asks.
"""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from typing import Any

import numpy as np

from ..ir.flow import Flow
from ..ir.traits import ATOMICS, ORDERED
from ..machine.access import Access

RELAXED, _ACQUIRE, _RELEASE, _BOTH = 1, 2, 3, 4  # Triton's `sem`


def _acquires(op: Any) -> bool:
    """An acquire whose result nobody looks at cannot have waited for anything. A volatile load counts as one."""
    if op.name != "tt.atomic_poll" and not any(var.users for var in op.results):
        return False
    if op.name in ATOMICS | ORDERED:
        return op.attrs.get("sem", _BOTH) in (_ACQUIRE, _BOTH)
    return bool(op.attrs.get("isVolatile"))


def _releases(op: Any) -> bool:
    """The oldest releases give their atomics no `sem`. A reduction through a descriptor has none, and is relaxed."""
    return op.attrs.get("sem", _BOTH if op.name.startswith("tt.atomic") else RELAXED) in (_RELEASE, _BOTH)


@functools.lru_cache(maxsize=256)
def _waits(graph: Flow) -> tuple[bool, set[Any]]:
    """Whether anything acquires; and the polls, which are there to meet another program's store."""
    awaited = graph.behind(op.operands[0] for op in graph.ops if op.name == "scf.condition")
    polls = {var.op for var in awaited if var.op is not None and var.op.attrs.get("isVolatile")}
    return any(map(_acquires, graph.ops)), polls | {op for op in graph.ops if op.name == "tt.atomic_poll"}


class Ordering:
    def __init__(self, graph: Flow) -> None:
        self.possible, self.polls = _waits(graph)
        self._events: deque[tuple[Any, ...]] = deque()
        self._chains: dict[int, dict[int, int]] = defaultdict(dict)  # address → {address: links} that it carries
        self._knows: dict[int, dict[int, int]] = defaultdict(dict)  # program → the same
        self._releases: dict[int, list[tuple[int, int, int]]] = defaultdict(list)  # program → (visit, address, link)

    def visited(self, access: Access, first: int) -> None:
        if not self.possible:
            return
        acquire, release = _acquires(access.op), _releases(access.op)
        if acquire or release:
            active = access.full(access.mask)
            addresses = access.full(access.index)[active] * access.itemsize + access.view.allocation.address
            rows = np.nonzero(active)[0]
            self._events.append((first + rows, access.frame.programs[rows], addresses, acquire, release))

    def ordered(self, visit: int, theirs: int, program: int) -> bool:
        """Whether program `theirs` made `visit` before something that `program` has since acquired."""
        self._catch_up()
        known = self._knows[program]
        for when, address, link in reversed(self._releases[theirs]):
            if when < visit:
                break
            if known.get(address, 0) >= link:
                return True
        return False

    def _catch_up(self) -> None:
        while self._events:
            *arrays, acquire, release = self._events.popleft()
            for visit, program, address in zip(*(array.tolist() for array in arrays)):
                chain, known = self._chains[address], self._knows[program]
                if acquire:
                    _merge(known, chain)
                if release:
                    _merge(chain, known)
                    chain[address] = chain.get(address, 0) + 1
                    self._releases[program].append((visit, address, chain[address]))


def _merge(into: dict[int, int], other: dict[int, int]) -> None:
    for address, links in other.items():
        if into.get(address, 0) < links:
            into[address] = links
