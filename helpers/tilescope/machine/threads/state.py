"""Threads: all that a batch of programs holds while it runs."""

from __future__ import annotations

import functools
import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...ir.ptx.model import Instruction, Kernel
from ...util.errors import Unsupported
from ..dtypes import WORDS, Array
from ..memory import Allocation, Memory
from .events import Fault, Geometry, ThreadListener

WARP = 32
# Where no tensor can be. The address of a parameter must fit in 32 bits.
MODULE_ADDRESS, SCRATCH_ADDRESS = 1 << 16, 1 << 59
# A clock counts how often its thread has read one, so that it advances, and every stage sees the same times.
CLOCKS = {"%globaltimer": np.uint64, "%globaltimer_lo": np.uint32, "%clock64": np.uint64, "%clock": np.uint32}
_TICK = 1000
_UNWRITTEN = 0xFF  # in shared memory; as a float of any width it is a NaN


def private(size: int, content: Any = 0, address: int = 0) -> Allocation:
    """Memory that is no tensor's."""
    return Allocation(None, address, size, np.full(size, content, np.uint8))


@dataclass(eq=False)
class ThreadRun:
    kernel: Kernel
    grid: tuple[int, int, int]
    memory: Memory
    block: int  # threads
    cluster: int = 1
    shared: int = 0  # bytes for each block, beyond the kernel's own variables
    areas: list[Allocation] = field(default_factory=list)  # the module's, then scratch
    listeners: Sequence[ThreadListener] = ()
    late_reads: bool = False  # a wgmma reads shared memory when it is waited for, and not when it is issued
    late_fills: bool = False  # likewise, a cp.async writes it then
    forgiving: bool = False  # outside all tensors, a load gives zero and a store is dropped
    stray: Callable[[Array], Array] | None = None  # gives the error of an inexact result; see leeway.py
    budget: float = float("inf")  # in the table's units of cost
    spent: float = 0
    max_trips: int = 1 << 20
    tick: Callable[[int], None] = lambda done: None
    processors: int = 1  # blocks are dealt out to them in turn
    inline: bool = False  # the threads stand for the lanes of a tile, so they have no number, warp or block


class Registers(dict[str, Array]):
    """Unsigned words, or booleans. An array of length 1 stands for all threads. One that was never set is zero."""

    def __init__(self, threads: Threads) -> None:
        self._threads = weakref.proxy(threads)  # a cycle would keep the launch's tensors until the collector ran

    def __missing__(self, name: str) -> Array:
        if name in CLOCKS:
            return self._threads.special(name)
        bits = name.partition(":")[2]
        self[name] = np.zeros(1, WORDS.get(int(bits) // 8, np.bool_)) if bits else self._threads.special(name)
        return self[name]


@dataclass(eq=False)
class AsyncInstruction:
    """An asynchronous instruction that its threads have not yet waited for."""

    threads: Array  # as a mask
    group: Array  # how many groups each thread had committed before it
    land: Callable[[Array], None]  # is given the mask of the threads that have now waited


class Threads:
    def __init__(self, run: ThreadRun, programs: Array) -> None:
        self.run, self.geometry = run, Geometry(programs, run.cluster, run.block)
        self.count = self.geometry.count
        self.registers = Registers(self)
        self.all = np.arange(self.count)
        self.alive = np.ones(self.count, np.bool_)
        self.on: Array | None = None  # the threads that execute this instruction; None for all
        self.partly = False  # whether others are alive, whose registers must be left alone
        self.instruction: Instruction = run.kernel.instructions[0]
        self.shared_size = -(-(run.kernel.sizes["shared"] + run.shared) // 1024) * 1024
        self.local_size = -(-run.kernel.sizes["local"] // 16) * 16
        self.blocked = np.zeros(self.count, np.bool_)  # at a barrier
        self.barriers: dict[Any, tuple[Array, int, int]] = {}  # who has arrived, how many must, and among how many
        self.flights: dict[str, list[AsyncInstruction]] = {"cp.async": [], "wgmma": [], "bulk": []}
        self.committed = {queue: np.zeros(self.count, np.int64) for queue in self.flights}
        self.readings = np.zeros(1, np.int64)  # of a clock
        self.polled = False  # since the last branch back, it looked at something that another thread may change
        self.changes = 0  # rises whenever a thread that spins on an mbarrier may have reason to go on

    @functools.cached_property
    def shared(self) -> Allocation:
        return private(self.geometry.blocks * self.shared_size, _UNWRITTEN)

    @functools.cached_property
    def local(self) -> Allocation:
        return private(self.count * self.local_size)

    @property
    def active(self) -> Array:
        return self.all if self.on is None else self.on.nonzero()[0]

    @property
    def mask(self) -> Array:
        return self.alive if self.on is None else self.on

    def each(self, values: Array) -> Array:
        return values if len(values) == self.count else np.repeat(values, self.count, 0)

    def chosen(self, values: Array) -> Array:
        """The active threads' values."""
        return self.each(values) if self.on is None else self.each(values)[self.on]

    def spread(self, values: Array) -> Array:
        """The reverse of `chosen`."""
        if self.on is None:
            return values
        whole = np.zeros((self.count, *values.shape[1:]), values.dtype)
        whole[self.on] = values
        return whole

    def warps(self, size: int = WARP) -> Array:
        """For an instruction in which whole warps, or groups of them, take part: which do."""
        if self.run.inline:
            raise Unsupported(f"{self.instruction.opcode} hangs on which thread holds which lane")
        there: Any = self.mask.reshape(-1, size)
        if self.on is not None and (there.any(1)[:, None] & self.alive.reshape(-1, size) & ~there).any():
            raise Unsupported(f"{self.instruction.opcode} in only a part of a warp is not modelled")
        for listener in self.run.listeners:
            listener.on_barrier(self.on, WARP)
        return there.any(1)

    def fault(self, reason: str, thread: Any) -> Fault:
        return Fault(reason, self.instruction, *self.geometry.name(thread))

    def special(self, name: str) -> Array:
        """Reads a register that the hardware sets, such as `%tid.x` or a clock."""
        if name in CLOCKS:
            self.readings = self.readings + self.mask
            return (self.readings * _TICK).astype(CLOCKS[name])
        run, (block, tid) = self.run, np.divmod(self.all, self.run.block)
        program, rank = self.geometry.programs[block // run.cluster], block % run.cluster
        x, y, z = run.grid
        ids, lane = (program % x, program // x % y, program // (x * y)), tid % WARP
        vectors = {
            "tid": (tid, 0, 0), "ntid": (run.block, 1, 1), "clusterid": ids, "nclusterid": run.grid,
            "ctaid": (ids[0] * run.cluster + rank, *ids[1:]), "nctaid": (x * run.cluster, y, z),
            "cluster_ctaid": (rank, 0, 0), "cluster_nctaid": (run.cluster, 1, 1),
        }  # fmt: skip
        known: dict[str, Any] = {
            "laneid": lane, "warpid": tid // WARP, "cluster_ctarank": rank, "cluster_nctarank": run.cluster,
            "lanemask_eq": 1 << lane, "lanemask_lt": (1 << lane) - 1, "lanemask_le": (2 << lane) - 1,
            "lanemask_gt": -2 << lane, "lanemask_ge": -1 << lane,
            "smid": program % run.processors, "nsmid": run.processors,
            **{f"{key}.{axis}": value for key, values in vectors.items() for axis, value in zip("xyz", values)},
        }  # fmt: skip
        if name[1:] not in known:
            raise Unsupported(f"the PTX register {name} is not modelled")
        if run.inline and not re.search("ctaid|clusterid|smid", name):
            raise Unsupported(f"{name} hangs on which thread holds which lane")
        return np.atleast_1d(known[name[1:]]).astype(np.uint32)
