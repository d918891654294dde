"""Defines the hooks through which the tile machine reports to its listeners."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..ir import Op
from ..ir.mlir.memory_order import Order
from .access import Access
from .dtypes import Array
from .programs import Programs
from .values import Value


@dataclass(frozen=True)
class SlotEvent:
    """Describes one op on one slot of shared memory, in the programs `rows` of the batch."""

    action: str  # fill, store, read, begin-read; or landed, end-read when a wait covers an earlier op
    op: Op
    buffer: Op  # the `local_alloc`
    slot: int
    rows: Array
    in_flight: Op | None = None  # an earlier op, not yet waited for, that this one collides with
    ring: int | None = None  # how many slots the buffer has; a wait does not say


class Listener:
    """Receives the events of an execution. Each hook does nothing until a subclass overrides it."""

    def on_access(self, access: Access) -> None:
        """Runs before memory is touched."""

    def on_load(self, access: Access, result: Value) -> None:
        """Runs after a load, or an atomic's read. `result` is new, and may be tainted."""

    def on_arithmetic(self, frame: Programs, op: Op, operands: Sequence[Value], result: Value, raised: bool) -> None:
        """Runs after arithmetic whose result carries taint, or that `raised` a floating-point exception."""

    def on_integer_wrap(self, frame: Programs, op: Op, operands: Sequence[Value], exact: Array, result: Value) -> None:
        """Runs after integer arithmetic that leads to an address did not fit its type in some lane."""

    def on_reduction(self, frame: Programs, op: Op, results: Sequence[Value]) -> None:
        """Runs after an op that mixes lanes: a reduction, a scan or a dot."""

    def on_tainted_branch(self, frame: Programs, op: Op, condition: Value) -> None:
        """Runs before a tainted value decides a branch or a loop's bounds."""

    def on_hint(self, frame: Programs, op: Op, result: Value) -> None:
        """Runs after an op that carries hints for the compiler. `result` is new, and may be tainted."""

    def on_for_loop(self, frame: Programs, op: Op, start: Value, stop: Value, step: Value) -> None:
        """Runs before a `for` loop."""

    def on_trip_count(self, frame: Programs, op: Op, trips: Array) -> None:
        """Runs once a loop's trips are known: before a `for` loop, and as programs leave a `while` loop."""

    def on_branch(self, frame: Programs, op: Op, truth: Array) -> None:
        """Runs at each branch, each test of a `while` loop and each selection."""

    def on_broken_assumption(self, frame: Programs, op: Op, operands: Sequence[Value], programs: Array) -> None:
        """Runs at a `tl.assume` that is false, or a `for` loop whose step is negative, in the marked `programs`."""

    def on_descriptor_access(self, frame: Programs, op: Op, desc: Value, column: Value) -> None:
        """Runs before a tile is moved through a descriptor. `column` is its offset along the last axis."""

    def on_gather_out_of_range(self, frame: Programs, op: Op, index: Array, result: Value) -> None:
        """Runs after a `tl.gather` with an index outside its tile. `result` is new, and may be tainted."""

    def on_probe(self, frame: Programs, op: Op, operands: Sequence[Value]) -> None:
        """Runs at a probe, in a kernel that was compiled for tracing."""

    def on_barrier(self, frame: Programs) -> None:
        """Runs at `tl.debug_barrier()`."""

    def on_fence(self, frame: Programs, order: Order) -> None:
        """Runs at inline assembly with a memory fence that spans the GPU."""

    def on_shared_access(self, frame: Programs, event: SlotEvent) -> None:
        """Runs at each use of shared memory, in TTGIR."""

    def on_unwritten_shared_read(self, frame: Programs, op: Op, buffer: Op, lanes: Array, result: Value) -> None:
        """Runs after a read of shared or tensor memory that nothing wrote. `result` may be tainted."""

    def on_row_overrun(self, access: Access, changed: Array) -> None:
        """Runs before a bulk store writes past its rows' ends. These lanes are in no `on_access` event."""

    def on_histogram_out_of_range(self, frame: Programs, op: Op, values: Array, result: Value) -> None:
        """Runs after a histogram counted values out of range. `values` has one for each such bin, and else 0."""

    def on_stall(self, loop: Op, resident: int) -> None:
        """Runs when the programs that fill the card all wait. A GPU would start no other, but here the rest start."""

    def on_batch_start(self, frame: Programs) -> None:
        """Runs before the first op of a batch."""

    def on_batch_end(self, frame: Programs) -> None:
        """Runs after the last op of a batch."""
