"""Works out happens-before between programs, from the release and acquire patterns of the PTX memory model.

The atomics on one address form a chain. A release adds a link that carries what its program knows, and an acquire
learns every link so far. A relaxed write after a fence releases what came before the fence. A relaxed read acquires
once a fence follows it, or an acquire of the same address. Events are only listed as they happen, and worked through
when somebody asks.
"""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...ir import Op
from ...ir.mlir.flow import Flow
from ...ir.mlir.memory_order import CTA, Order, is_observed, order_of_access, order_of_fences
from ...ir.mlir.traits import ORDERED
from ...machine.access import Access
from ...machine.dtypes import Array

Links = dict[int, int]  # for each address, how many links of its chain


class _Survey(NamedTuple):
    """What a kernel has that bears on order."""

    possible: bool  # something can acquire
    fenced: bool  # some fence releases
    polls: set[Op]  # the loads that are there to meet another program's store
    narrow: list[Op]  # the atomics that would acquire or release, if their scope were not one block


@functools.lru_cache(maxsize=256)
def _survey(graph: Flow) -> _Survey:
    fences = [order_of_fences(op.attrs["asm_string"]) for op in graph.ops if "asm_string" in op.attrs]
    acquires = any(order.acquires for order in [*fences, *map(order_of_access, graph.ops)])
    awaited = graph.behind(op.operands[0] for op in graph.ops if op.name == "scf.condition")
    polls = {var.op for var in awaited if var.op is not None and var.op.attrs.get("isVolatile")}
    return _Survey(
        acquires and any(map(is_observed, graph.ops)),
        any(order.releases for order in fences),
        polls | {op for op in graph.ops if op.name == "tt.atomic_poll"},
        [op for op in graph.ops if op.attrs.get("scope") == CTA and any(order_of_access(op))],
    )


class Ordering:
    """Says whether one program's access happens before what another program does now."""

    def __init__(self, graph: Flow, scoped: bool = True) -> None:
        """With `scoped` false, every atomic is taken to span the GPU."""
        self.possible, self._has_fence, self.polls, self.narrow = _survey(graph)
        self._scoped = scoped
        self._events: deque[tuple[Callable[..., None], tuple[Array, ...]]] = deque()
        self._chains: dict[int, Links] = defaultdict(dict)  # by address, what it carries
        self._knows: dict[int, Links] = defaultdict(dict)  # by program
        self._seen: dict[int, dict[int, Links]] = defaultdict(dict)  # by program and address: read, and not acquired
        self._fences: dict[int, tuple[int, Links]] = {}  # by program: the last visit before it, and what it knew then
        self._releases: dict[int, list[tuple[int, int, int]]] = defaultdict(list)  # by program: visit, address, link

    def visited(self, access: Access, first: int) -> None:
        if not self.possible:
            return
        op = access.op
        order, observes = Order() if self._scoped and op in self.narrow else order_of_access(op), is_observed(op)
        flag = access.kind == "store" and (op.name in ORDERED or (bool(self.polls) and not access.shape))
        publishes = self._has_fence and (access.kind == "atomic" or flag)
        if any(order) or observes or publishes:
            active = access.full(access.mask)
            addresses = access.full(access.index)[active] * access.itemsize + access.view.allocation.address
            rows = np.nonzero(active)[0]
            step = functools.partial(self._access, order, observes, publishes)
            self._events.append((step, (first + rows, access.frame.programs[rows], addresses)))

    def fenced(self, programs: Array, order: Order, last_visit: int) -> None:
        if self.possible:
            self._events.append((functools.partial(self._fence, order, last_visit), (programs,)))

    def ordered(self, visit: int, theirs: int, program: int) -> bool:
        """Says whether program `theirs` made `visit` before something that `program` has since acquired."""
        while self._events:
            step, arrays = self._events.popleft()
            for fields in zip(*(array.tolist() for array in arrays)):
                step(*fields)
        known = self._knows[program]
        for when, address, link in reversed(self._releases[theirs]):
            if when < visit:
                break
            if known.get(address, 0) >= link:
                return True
        return False

    def _access(self, order: Order, observes: bool, publishes: bool, visit: int, program: int, address: int) -> None:
        """An acquire whose result nobody looks at cannot have waited, so it gains only what an earlier read saw."""
        chain, known = self._chains[address], self._knows[program]
        if order.acquires:
            _merge(known, chain if observes else self._seen[program].pop(address, {}))
        elif observes:
            self._seen[program][address] = dict(chain)
        if order.releases or (publishes and program in self._fences):
            when, carried = (visit, known) if order.releases else self._fences[program]
            _merge(chain, carried)
            chain[address] = chain.get(address, 0) + 1
            bisect.insort(self._releases[program], (when, address, chain[address]))

    def _fence(self, order: Order, last_visit: int, program: int) -> None:
        known = self._knows[program]
        for links in self._seen.pop(program, {}).values() if order.acquires else ():
            _merge(known, links)
        if order.releases:
            self._fences[program] = last_visit, dict(known)


def _merge(into: Links, other: Links) -> None:
    for address, links in other.items():
        if into.get(address, 0) < links:
            into[address] = links
