"""Defines the hooks of the thread machine. Threads are numbered through the batch, block after block."""

from __future__ import annotations

from dataclasses import dataclass

from ...ir.ptx.model import Instruction
from ...util.errors import Unsupported
from ..dtypes import Array
from ..memory import Allocation


class Fault(Unsupported):
    """A GPU would end the kernel here with an error, or never end it."""

    def __init__(self, reason: str, instruction: Instruction, program: int, thread: int) -> None:
        super().__init__(reason)
        self.instruction, self.program, self.thread = instruction, program, thread


@dataclass(frozen=True)
class Geometry:
    """A batch. A program is a cluster of blocks, mostly of one."""

    programs: Array  # their numbers in the grid
    cluster: int
    block: int  # threads in each

    @property
    def blocks(self) -> int:
        return len(self.programs) * self.cluster

    @property
    def count(self) -> int:
        return self.blocks * self.block

    def name(self, thread: int) -> tuple[int, int]:
        """A thread's program, and its number there."""
        row, number = divmod(int(thread), self.block * self.cluster)
        return int(self.programs[row]), number


@dataclass(eq=False)
class Touch:
    """Some threads meet one area of memory. Each array has a row for each piece, and a thread may have several."""

    instruction: Instruction
    kind: str  # load, store or atomic
    area: Allocation  # a tensor's; or, with no storage, the batch's shared memory
    threads: Array
    offsets: Array
    data: Array  # bytes. A listener may change them: a load then gives those, and a store writes those
    before: Array | None = None  # what a store or an atomic overwrites
    serial: int = 0  # for a listener to number it by


class ThreadListener:
    """Receives the events of a run of the PTX. Each hook does nothing until a subclass overrides it."""

    def on_batch_start(self, geometry: Geometry) -> None:
        """Runs before a batch."""

    def on_access(self, touch: Touch) -> None:
        """Runs at an access. For an asynchronous one, that is when it is issued."""

    def on_async_complete(self, touch: Touch) -> None:
        """Runs once threads have waited for an asynchronous access, which may have happened at any time till then."""

    def on_barrier(self, threads: Array | None, group: int) -> None:
        """Runs once these threads (None for all) have waited for each other, in groups of a warp or more."""

    def on_release(self, threads: Array, addresses: Array, mbarrier: bool) -> None:
        """Runs as these threads hand what they did to whoever acquires that mbarrier or atomic address."""

    def on_acquire(self, threads: Array, addresses: Array, mbarrier: bool) -> None:
        """Runs as these threads take over what was released at these addresses."""

    def on_back_edge(self) -> None:
        """Runs at a branch that leads back."""

    def on_print(self, instruction: Instruction, form: str, arguments: Array, threads: Array) -> None:
        """Runs at a `printf`, with a row of its arguments' bytes for each thread."""

    def on_batch_end(self) -> None:
        """Runs after a batch, even one that stopped short."""
