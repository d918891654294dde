"""A batch's shared and tensor memory: buffers, their slots, and the async ops in flight on them.

An async op is in flight from its issue until the wait that covers it. Each belongs to a Queue (copies, dots, one
mbarrier, ...) and holds a ticket; a wait raises the queue's count of tickets that are done.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...ir import Op, Type
from ...ir.mlir.traits import DOTS
from ...util.errors import Unsupported
from .. import dtypes
from ..dtypes import Array
from ..events import SlotEvent
from ..values import Value, combined, reunited, tidy, widened
from .frame import Frame


class Queue:
    def __init__(self, programs: int) -> None:
        self.issued = np.zeros(programs, np.int64)
        self.done = np.zeros(programs, np.int64)
        self.flights: list[AsyncOp] = []


@dataclass(eq=False)
class AsyncOp:
    op: Op
    queue: Queue
    tickets: Array  # for each program of the batch; 0 where it takes no part
    slot: Slot
    writes: bool
    window: Window
    finish: Callable[[], Any] | None = None  # its effect, where that is put off until the wait

    def pending(self, rows: Array) -> Array:
        return self.tickets[rows] > self.queue.done[rows]


@dataclass(eq=False)
class Slot:
    buffer: Op
    number: int
    content: Value | None = None
    unwritten: Array | None = None  # by program and element, while only a part of its content has been written
    flights: list[AsyncOp] = field(default_factory=list)
    barrier: Queue | None = None  # where the slot holds an mbarrier
    writers: dict[Slot, Array] = field(default_factory=dict)  # the loans that wrote it last, and in which programs


@dataclass(frozen=True)
class Window:
    """What a memdesc shows of its buffer. The slot's number is the memdesc's data, since programs may differ in it."""

    buffer: Op
    changes: tuple[Callable[[Array], Array], ...] = ()
    shape: tuple[int, ...] = ()  # of the slot, where there are changes

    @functools.cached_property
    def cells(self) -> Array:
        """For each element shown, its place in the flattened slot."""
        cells = np.arange(math.prod(self.shape)).reshape(1, *self.shape)
        for change in self.changes:
            cells = change(cells)
        return np.asarray(cells[0])

    def overlaps(self, other: Window) -> bool:
        comparable = self.buffer is other.buffer and self.changes and other.changes
        return not comparable or bool(np.isin(self.cells, other.cells).any())


@dataclass(frozen=True)
class Loan:
    """Slots of a buffer under another type. It has contents of its own, since layouts decide how the two relate."""

    lender: Op
    slots: int  # how many it covers, from the one that it is numbered after


class PendingDot(Value):
    """The result of a dot in flight, computed when it is waited for or needed."""

    __slots__ = ("_compute",)

    def __init__(self, dtype: Any, compute: Callable[[], Value]) -> None:
        super().__init__(np.empty(0, dtype))
        self._data = None
        self._compute: Callable[[], Value] | None = compute

    @property
    def data(self) -> Array:
        if self._compute is not None:
            self._data, self._compute = self._compute().data, None
        assert self._data is not None
        return self._data


def _unwritten(buffer: Op, dtype: Any) -> Array:
    """Tensor memory is hostile, so that a product that wrongly keeps its accumulator shows."""
    junk = np.nan if np.dtype(dtype).kind == "f" else 85
    return np.array(junk if buffer.name == "ttng.tmem_alloc" else 0, dtype)


def kept(accumulator: Value, keep: Value | None = None) -> Value:
    """Gives the accumulator of a product, or zero in the programs that tell the product to ignore it."""
    if keep is None or keep.data.all():
        return accumulator
    truth = keep.data.reshape(-1, *[1] * (accumulator.data.ndim - 1))
    taint = None if accumulator.taint is None else tidy(accumulator.taint * truth)
    return Value(np.where(truth, accumulator.data, accumulator.dtype.type(0)), taint)


def _bytes(type: Type) -> int:
    return type.size * dtypes.itemsize(type.element)


def _spread(value: Value, shape: tuple[int, ...]) -> Value:
    return Value(widened(value.data, shape), None if value.taint is None else widened(value.taint, shape))


def _writable(arrays: list[Array], programs: int, shape: tuple[int, ...]) -> Array:
    """A copy of the first, since earlier readers may hold it."""
    return np.broadcast_to(arrays[0], (programs, *shape)).astype(np.result_type(*arrays), order="C")


class Shared:
    def __init__(self, programs: int) -> None:
        self.programs = programs
        self.queues = tuple(Queue(programs) for _ in range(4))  # of the group of warps that is running
        self.specialised = False  # whether there are other such groups
        self.arrivals = 0  # rises whenever an mbarrier changes
        self.descriptors: dict[int, Array] = {}
        self._windows: list[Window] = []
        self._numbers: dict[Any, int] = {}
        self._slots: dict[tuple[Op, int], Slot] = {}
        self._sizes: dict[Op, int] = {}
        self._loans: dict[Op, Loan] = {}
        self._rings: dict[Op, int] = {}  # how many slots, for the buffers that are indexed

    @property
    def copies(self) -> Queue:
        return self.queues[0]

    @property
    def dots(self) -> Queue:
        return self.queues[1]

    @property
    def stores(self) -> Queue:
        return self.queues[2]

    @property
    def tensor(self) -> Queue:
        return self.queues[3]

    @staticmethod
    def of(frame: Frame) -> Shared:
        frame.batch.shared = frame.batch.shared or Shared(frame.batch.size)
        return frame.batch.shared

    def _number(self, key: Any, window: Window) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self._windows)
            self._windows.append(window)
        return self._numbers[key]

    def allocate(self, op: Op, slots: Array | None = None) -> Value:
        """An op has one address, so running it again gives the same buffer."""
        return Value(np.zeros(1, np.int64) if slots is None else slots, owner=self._number(op, Window(op)))

    def pick(self, desc: Value, numbers: Array, ring: int) -> Value:
        """Gives the memdesc of one slot among the `ring` slots of a buffer."""
        buffer = self.window(desc).buffer
        self._rings[buffer] = max(self._rings.get(buffer, 1), ring)
        return Value(numbers.astype(np.int64), owner=desc.owner)

    def derive(self, desc: Value, op: Op, change: Callable[[Array], Array]) -> Value:
        window, whole = self.window(desc), op.operands[0].type.shape
        shape = window.shape or (whole if op.name == "tt.reshape" else whole[-len(op.type.shape) :])
        derived = Window(window.buffer, (*window.changes, change), shape)
        return Value(desc.data, owner=self._number((op, desc.owner), derived))

    def borrow(self, desc: Value, op: Op) -> Value:
        """The memory from `desc` on, as the type of `op`."""
        given = op.operands[0].type
        if self.is_part(desc):
            raise Unsupported("reinterpreting a part of a slot of shared memory is not modelled", "reinterpret-part")
        lender = self._sized(desc, given.shape).buffer
        loan = Loan(lender, -(-_bytes(op.type) // _bytes(given)))
        if (int(desc.data.max()) + loan.slots) * _bytes(given) > _bytes(lender.type):
            raise Unsupported(
                "reinterpreted shared memory that runs past the end of its buffer is not modelled",
                "reinterpret-overrun",
            )
        self._loans[op] = loan
        return self.allocate(op, desc.data)

    def is_part(self, desc: Value) -> bool:
        """Whether it shows something else than a buffer or a slot as they were allocated."""
        window = self.window(desc)
        return bool(window.changes) or window.buffer in self._loans

    def window(self, desc: Value) -> Window:
        if not isinstance(desc.owner, int):
            raise Unsupported("programs that hold different shared-memory buffers are not modelled", "varying-buffer")
        return self._windows[desc.owner]

    def slots(self, frame: Frame, desc: Value) -> Iterator[tuple[Slot, Any]]:
        """Each slot that the memdesc names, with the positions in the frame of the programs that name it."""
        buffer, numbers = self.window(desc).buffer, desc.data
        for number in np.unique(numbers).tolist() if len(numbers) > 1 else numbers.tolist():
            yield self._slot(buffer, number), np.flatnonzero(frame.each(numbers) == number)

    def _slot(self, buffer: Op, number: int) -> Slot:
        if (buffer, number) not in self._slots:
            self._slots[buffer, number] = Slot(buffer, number)
        return self._slots[buffer, number]

    def _beneath(self, frame: Frame, desc: Value) -> Iterator[tuple[Slot, Slot, Array]]:
        """Each slot that the memdesc names, each allocated slot that holds its bytes, and the programs' rows."""
        for named, positions in self.slots(frame, desc):
            loan = self._loans.get(named.buffer) or Loan(named.buffer, 1)
            for number in range(named.number, named.number + loan.slots):
                yield named, self._slot(loan.lender, number), frame.rows[positions]

    def _claim(self, frame: Frame, desc: Value) -> None:
        for named, slot, rows in self._beneath(frame, desc):
            if named is not slot:
                slot.writers.setdefault(named, np.zeros(self.programs, np.bool_))
            for writer, programs in slot.writers.items():
                programs[rows] = writer is named

    def _require_claimed(self, frame: Frame, desc: Value) -> None:
        for named, slot, rows in self._beneath(frame, desc):
            writers = {writer: programs[rows] for writer, programs in slot.writers.items()}
            if any(map(np.any, writers.values())) if named is slot else not np.all(writers.get(named, False)):
                raise Unsupported(
                    "reading shared memory through another reinterpretation than wrote it is not modelled",
                    "reinterpret-twice",
                )

    def touch(self, frame: Frame, op: Op, desc: Value, action: str, queue: Queue | None = None) -> list[AsyncOp]:
        """Announces a use, with whatever it collides with. With a `queue`, the use stays in flight on it."""
        writes, started, window = action in ("fill", "store"), [], self.window(desc)
        for _, slot, rows in self._beneath(frame, desc):
            event = SlotEvent(action, op, slot.buffer, slot.number, rows, None, self._rings.get(slot.buffer, 1))
            for flight in slot.flights:
                if flight.queue is queue is self.tensor:  # these run in order
                    continue
                collides = flight.writes != writes or action == "store" or (writes and flight.op.name in DOTS)
                if collides and (pending := flight.pending(rows)).any() and window.overlaps(flight.window):
                    event = replace(event, rows=rows[pending], in_flight=flight.op)
                    break
            for handle in frame.run.handlers("on_shared_access"):
                handle(frame, event)
            if queue is not None:
                tickets = np.zeros(self.programs, np.int64)
                tickets[rows] = queue.issued[rows] + 1
                started.append(AsyncOp(op, queue, tickets, slot, writes, window))
                slot.flights.append(started[-1])
                queue.flights.append(started[-1])
        return started

    def wait(self, frame: Frame, queue: Queue, done: Array) -> None:
        """Tickets up to `done` are now complete, in the frame's programs."""
        covered = [(flight, flight.pending(frame.rows)) for flight in queue.flights]
        queue.done[frame.rows] = np.maximum(queue.done[frame.rows], done)
        for flight, was_pending in covered:
            rows = frame.rows[was_pending & ~flight.pending(frame.rows)]
            if not rows.size:
                continue
            if flight.finish is not None:
                flight.finish()
            slot = flight.slot
            event = SlotEvent("landed" if flight.writes else "end-read", flight.op, slot.buffer, slot.number, rows)
            for handle in frame.run.handlers("on_shared_access"):
                handle(frame, event)
            if not (flight.tickets > queue.done).any():
                slot.flights.remove(flight)
                queue.flights.remove(flight)

    def _sized(self, desc: Value, shape: tuple[int, ...]) -> Window:
        window = self.window(desc)
        size = math.prod(window.shape or shape)
        if self._sizes.setdefault(window.buffer, size) != size:
            raise Unsupported("a buffer that is used both whole and slot by slot is not modelled", "whole-and-slots")
        return window

    def put(self, frame: Frame, desc: Value, value: Value, shape: tuple[int, ...]) -> None:
        window, value = self._sized(desc, shape), _spread(value, shape)
        if self._loans:
            self._claim(frame, desc)
        if frame.run.handlers("on_unwritten_shared_read"):
            self._mark_written(frame, desc, math.prod(window.shape or shape))
        if window.changes:
            desc, shape = self.allocate(window.buffer, desc.data), window.shape

            def within(arrays: list[Array]) -> Array:
                whole = _writable(arrays, max(map(len, arrays)), shape)
                whole.reshape(len(whole), -1)[:, window.cells] = arrays[1]
                return whole

            value = combined([self._content(frame, desc, window.buffer.type.element, shape), value], within)
        for slot, positions in self.slots(frame, desc):

            def among(arrays: list[Array], positions: Array = positions) -> Array:
                whole = _writable(arrays, self.programs, shape)
                whole[frame.rows[positions]] = arrays[1][positions] if len(arrays[1]) > 1 else arrays[1]
                return whole

            if len(positions) == self.programs:
                slot.content = value
            else:
                old = slot.content or Value(np.full((1, *shape), _unwritten(slot.buffer, value.dtype)))
                slot.content = combined([old, value], among)

    def _mark_written(self, frame: Frame, desc: Value, size: int) -> None:
        window = self.window(desc)
        for slot, positions in self.slots(frame, desc):
            if not window.changes and len(positions) == self.programs:
                slot.unwritten = None
            elif slot.content is None or slot.unwritten is not None:
                flags = np.ones((self.programs, size), np.bool_) if slot.unwritten is None else slot.unwritten
                flags[frame.rows[positions, None], window.cells.ravel() if window.changes else slice(None)] = False
                slot.unwritten = flags if flags.any() else None

    def get(self, frame: Frame, op: Op, desc: Value, type: Type) -> Value:
        """Reads what a memdesc shows, and announces the lanes that nothing wrote."""
        value, window = self._content(frame, desc, type.element, type.shape), self.window(desc)
        for slot, positions in self.slots(frame, desc) if frame.run.handlers("on_unwritten_shared_read") else ():
            in_ring = 0 <= slot.number < self._rings.get(slot.buffer, 1)
            if in_ring and (slot.content is None or slot.unwritten is not None):
                lanes = np.zeros((len(frame.rows), type.size), np.bool_)
                cells = window.cells.ravel() if window.changes else slice(None)
                lanes[positions] = True if slot.unwritten is None else slot.unwritten[frame.rows[positions]][:, cells]
                for handle in frame.run.handlers("on_unwritten_shared_read") if lanes.any() else ():
                    handle(frame, op, slot.buffer, lanes.reshape(-1, *type.shape), value)
        return value

    def _content(self, frame: Frame, desc: Value, element: str, shape: tuple[int, ...]) -> Value:
        parts, window = [], self._sized(desc, shape)
        if self._loans:
            self._require_claimed(frame, desc)
        for slot, positions in self.slots(frame, desc):
            if slot.content is None:
                value = Value(np.full((1, *shape), _unwritten(slot.buffer, dtypes.held_as(element))))
            else:
                value = Value(slot.content.data, slot.content.taint)
                for change in window.changes:
                    value = value.reshaped(change)
            parts.append((positions, [value.take(frame.rows[positions]) if len(positions) < self.programs else value]))
        return reunited(parts, len(frame.rows))[0]

    def fill(
        self, frame: Frame, op: Op, desc: Value, shape: tuple[int, ...], queue: Queue, fetch: Callable[[], Value]
    ) -> None:
        """An async copy into a slot."""
        flights = self.touch(frame, op, desc, "fill", queue)
        if frame.run.schedule.late_fills:
            flights[0].finish = lambda: self.put(frame, desc, fetch(), shape)
        else:
            self.put(frame, desc, fetch(), shape)

    def dot(self, frame: Frame, op: Op, operands: Sequence[Value], product: Callable[..., Value]) -> Value:
        """A warp-group dot, which reads its operands from shared memory for as long as it is in flight."""
        staged = [(value, var.type) for value, var in zip(operands[:2], op.operands)]
        flights = [
            flight
            for value, type in staged
            if type.shared
            for flight in self.touch(frame, op, value, "begin-read", self.dots)
        ]
        self.dots.issued[frame.rows] += 1

        def compute() -> Value:
            a, b = (self.get(frame, op, v, type) if type.shared else v for v, type in staged)
            return product(frame, op, a, b, kept(*operands[2:4]))

        late = frame.run.schedule.late_reads
        result = PendingDot(dtypes.held_as(op.type.element), compute) if late else compute()
        if late and flights:
            flights[0].finish = lambda: result.data
        if not op.attrs.get("isAsync"):
            self.wait(frame, self.dots, self.dots.issued[frame.rows])
        return result
