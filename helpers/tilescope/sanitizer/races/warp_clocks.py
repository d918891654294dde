"""Works out happens-before between the warps of a batch, from barriers, mbarriers and atomics."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...machine.dtypes import Array
from ...machine.threads.state import WARP

_MOST_LINKS = 512  # for one instruction; an atomic on more addresses than this is no lock and no flag


class Clocks:
    """Keeps vector clocks: all that warp b did before the time `known[a, b]` precedes what warp a does now.

    `joined[a]` is the same among a's own threads. Both arrays are replaced and never changed, so they can be kept.
    """

    def __init__(self, warps: int, per_program: int) -> None:
        self.time, self.warps, self.per_program = 1, warps, per_program
        self.known, self.joined = np.zeros((warps, warps), np.int32), np.zeros(warps, np.int32)
        self._carried: dict[int, Array] = {}

    def meet(self, threads: Array | None, group: int) -> None:
        there: Any = np.ones(self.warps, np.bool_) if threads is None else threads.reshape(-1, WARP).any(1)
        self.joined = np.where(there, np.int32(self.time), self.joined)
        if group > WARP:
            known, taking = self.known.copy(), np.asarray(there).reshape(-1, group // WARP, 1)
            np.fill_diagonal(known, self.joined)
            groups = known.reshape(len(taking), -1, self.warps)
            self.known = np.where(taking, (groups * taking).max(1, keepdims=True), groups).reshape(known.shape)

    def release(self, threads: Array, addresses: Array) -> None:
        for warp, address in self._links(threads, addresses):
            own = self.known[warp].copy()
            own[warp] = self.time
            self._carried[address] = np.maximum(self._carried.get(address, 0), own)

    def acquire(self, threads: Array, addresses: Array, waited: bool) -> None:
        """An atomic waits for nobody, so it tells nothing of its own program, whose warps may come in any order."""
        known = self.known.copy()
        for warp, address in self._links(threads, addresses):
            if (carried := self._carried.get(address)) is not None:
                others = np.arange(self.warps) // self.per_program != warp // self.per_program
                known[warp] = np.maximum(known[warp], carried if waited else carried * others)
        self.known = known

    def _links(self, threads: Array, addresses: Array) -> list[tuple[int, int]]:
        warps = threads // WARP
        new = np.concatenate([[True], (warps[1:] != warps[:-1]) | (addresses[1:] != addresses[:-1])]) & (
            warps < self.warps
        )
        return list(zip(warps[new].tolist(), addresses[new].tolist())) if new.sum() <= _MOST_LINKS else []
