"""Finds races between streams, and between a stream and the host, by happens-before over streams and events.

Each allocation keeps its recent uses. A new use races with one that touches the same bytes, if either writes them and
the timeline does not order the two. A block that is freed while another stream still uses it passes those uses on to
the allocations that may get its memory.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ...machine.access import Access
from ...machine.events import Listener
from ...machine.execution import Execution
from ...machine.memory import Allocation, Memory
from ...mockgpu.cuda.allocator import AllocatedBlock, Allocations
from ...mockgpu.cuda.streams import TIMELINE, Stream
from ...mockgpu.torch.operations import Operation
from ...model.diagnostics import Diagnostic
from ...model.launch import Launch
from ...model.source import Place
from ...oracle.tape import traits, written_by
from ...sanitizer.diagnostic_log import DiagnosticLog
from ...sanitizer.races.byte_ranges import INDEXED, Indexing, Ranges, layout_of, of_accesses, of_view
from ...sanitizer.stores import Store, Stores
from ...util.callers import caller
from ...util.errors import Unsupported
from ...util.lock import DEVICE_LOCK
from ...util.tensors import storage_of, tensors_in, unobserved

__tracebackhide__ = True  # for pytest
_MOST_USES, _MOST_ON_ONE_STREAM = 256, 8  # that a block keeps, with side streams and without
_SMALL_POOL = 1 << 20  # bytes; the allocator serves larger requests from other blocks than smaller ones
_VERBS = {"load": "reads", "store": "writes", "atomic": "updates"}


@dataclass(eq=False, slots=True)
class StreamAccess:
    """Describes what one op or launch does to one allocation."""

    stream: Stream | None  # None for the host
    moment: int
    place: Place | None
    who: str  # a torch op's name, or a kernel's
    kind: str  # load, store or atomic
    extent: Any  # its Ranges, a function that gives them, or a view's layout
    exact: bool = True  # false if it may touch only a part of the extent
    tensor: str = ""  # a kernel's name for it; empty for a torch op
    freed: int = 0  # the size of the block that it really used, if that has since been freed

    @property
    def ranges(self) -> Ranges:
        if not isinstance(self.extent, Ranges):
            self.extent = self.extent() if callable(self.extent) else of_view(self.extent)
        return self.extent

    def __str__(self) -> str:
        where = "the host" if self.stream is None else self.stream.label
        return f"{self.who if self.tensor else f'torch.{self.who}' if self.stream else 'this'} on {where}"


class StreamRaces:
    """Follows the script's torch ops and launches, and reports those that race."""

    def __init__(
        self,
        on_gpu: Allocations,
        pinned: Allocations,
        admit: Callable[[list[Diagnostic]], Any],
        skip: Callable[[str, str, str], None],
    ) -> None:
        self._on_gpu, self._pinned, self._admit, self._skip = on_gpu, pinned, admit, skip
        self._abandoned: list[
            tuple[Stream, StreamAccess]
        ] = []  # uses of freed blocks, with the stream that has the block
        self._numbers = itertools.count()
        self._traced = False  # the launch that is under way

    def looked_at(self, tensor: torch.Tensor) -> None:
        with DEVICE_LOCK, unobserved():
            storage = storage_of(tensor)
            if (block := self._block(storage)) is not None:
                stream = TIMELINE.current if storage in self._on_gpu else None
                use = StreamAccess(stream, TIMELINE.now, caller(), "Tensor.cpu", "load", layout_of(tensor))
                self._report(self._conflicts(block, use), changed=True)
                if stream is not None:
                    TIMELINE.wait_for_current()

    def run(self, operation: Operation, call: Callable[[], Any]) -> Any:
        op, on_a_stream = traits(operation.func), operation.on_gpu or operation.target
        if op.aliases or not (on_a_stream or self._pinned.blocks):
            result = call()
        else:
            result = self._follow(operation, TIMELINE.current if on_a_stream else None, call)
        if on_a_stream and operation.blocks_the_host(self._on_gpu, self._pinned):
            TIMELINE.wait_for_current()
        return result

    def _follow(self, operation: Operation, stream: Stream | None, call: Callable[[], Any]) -> Any:
        op, contested = traits(operation.func), TIMELINE.has_side_streams or stream is None
        TIMELINE.now = moment = TIMELINE.now + 1
        place, name = caller(), op.name
        targets = written_by(operation.func, operation.args, operation.kwargs) if op.written else ()
        conflicts, uses = [], []
        for tensor, storage in () if op.fresh else zip(operation.tensors, operation.storages):
            if (block := self._block(storage)) is None or tensor.is_nested:
                continue
            kind = "store" if targets and any(tensor is target for target in targets) else "load"
            use = StreamAccess(stream, moment, place, name, kind, layout_of(tensor))
            if name in INDEXED and tensor is operation.tensors[0]:
                use.exact = contested
                use.extent = Indexing(operation.func, operation.args, operation.kwargs) if contested else use.extent
            if contested:
                conflicts += self._conflicts(block, use)
            if stream is not None and (operation.is_transfer or tensor.dim() or storage in self._on_gpu):
                stream.differentiated |= tensor.requires_grad
                uses.append((block, use))
        before = [target.clone() for target in targets] if conflicts else []
        result = call()
        for block, use in uses:
            self._keep(block, use)
        if conflicts:
            self._report(conflicts, not targets or not all(map(torch.equal, before, targets)))
        if stream is not None and not targets:
            for tensor in tensors_in(result):
                storage = storage_of(tensor)
                if (block := self._block(storage)) is not None and not block.uses and storage not in operation.storages:
                    self._allocated(
                        block, StreamAccess(stream, moment, place, name, "store", ((storage.nbytes(),), (1,), 0, 1))
                    )
        return result

    def _allocated(self, block: AllocatedBlock, use: StreamAccess) -> None:
        if TIMELINE.has_side_streams:
            self._on_gpu.collect()
        if self._on_gpu.freed or self._abandoned:
            self._inherit(block, use.extent)
        if "empty" not in use.who:
            if block.uses:
                self._report(self._conflicts(block, use), changed=True)
            self._keep(block, use)

    def _inherit(self, block: AllocatedBlock, whole: Any) -> None:
        while self._on_gpu.freed:
            dead = self._on_gpu.freed.pop()
            self._abandoned += [
                (dead.stream, dataclasses.replace(use, freed=dead.size))
                for use in dead.uses.values()
                if not use.freed and use.stream not in dead.recorded
            ]
        self._abandoned = [(home, use) for home, use in self._abandoned[-_MOST_USES:] if _unordered(use, home)]
        if block.key in self._on_gpu.blocks and not (TIMELINE.replaying or TIMELINE.capture):
            for home, use in self._abandoned:
                fits = block.size <= use.freed and (block.size > _SMALL_POOL) == (use.freed > _SMALL_POOL)
                if home is block.stream and fits:
                    block.uses[next(self._numbers)] = dataclasses.replace(use, extent=whole, exact=True)

    def launching(self, memory: Memory, launch: Launch) -> None:
        """Before a launch. Its accesses are traced only if something else could be running beside it."""
        self._traced = TIMELINE.has_side_streams
        if self._traced:
            TIMELINE.current.differentiated |= any(tensor.requires_grad for tensor in launch.tensors().values())
            memory.remember()

    def executed(self, execution: Execution, stores: Stores, log: DiagnosticLog) -> None:
        """After a launch that ran to its end."""
        TIMELINE.now += 1
        use = functools.partial(StreamAccess, TIMELINE.current, TIMELINE.now, caller(), execution.launch.name)
        if not self._traced:
            return self._estimate(execution, stores, use)
        memory, tracer = execution.memory, _Tracer()
        result = memory.rewind()
        changed = {key[0] for key, content in result.items() if (memory.before(key) != content).any()}
        try:
            execution.execute(execution.module, [tracer])
        except Unsupported as error:
            log.skip(error, "streams/second-run", "when it was run again to look for races between streams: ")
        finally:
            memory.rewind()
            memory.restore(result)
        found = [
            (block, allocation, use(kind, functools.partial(of_accesses, accesses), tensor=tracer.names[allocation]))
            for (allocation, kind), accesses in tracer.accesses.items()
            if (block := self._block(allocation.storage)) is not None
        ]
        for block, allocation, mine in found:
            if (allocation, mine.kind) in tracer.acquiring:
                _acquire(block, mine)
        for block, allocation, mine in found:
            if findings := self._report(self._conflicts(block, mine), mine.kind == "load" or allocation in changed):
                log.kinds[:] = sorted({*log.kinds, *(finding.kind for finding in findings)})
        for block, _, mine in found:
            self._keep(block, mine)

    def _estimate(self, execution: Execution, stores: Stores, use: Callable[..., StreamAccess]) -> None:
        """Takes a launch's stores as they were recorded anyway, and lets each load reach all of its argument."""
        for view in execution.memory.views:
            allocation = view.allocation
            if (block := self._block(allocation.storage)) is None:
                continue
            whole = view.shape, view.strides, view.offset, view.itemsize
            if execution.usage.is_read(allocation):
                self._keep(block, use("load", whole, False, view.name))
            if (writes := stores.by_storage.get(allocation.storage)) is not None:
                atomic = all("atomic" in op.name for op in execution.usage.ops(allocation))
                extent = functools.partial(of_accesses, writes.stores) if writes.whole else whole
                self._keep(block, use("atomic" if atomic else "store", extent, writes.whole, view.name))

    def _block(self, storage: Any) -> AllocatedBlock | None:
        return self._on_gpu.blocks.get(id(storage)) or self._pinned.blocks.get(id(storage))

    def _keep(self, block: AllocatedBlock, use: StreamAccess) -> None:
        """A use takes the place of the last one like it."""
        uses = block.uses
        key = (use.stream, use.kind, use.exact, use.extent) if type(use.extent) is tuple else next(self._numbers)
        uses.pop(key, None)
        uses[key] = use
        if len(uses) > (_MOST_USES if TIMELINE.has_side_streams else _MOST_ON_ONE_STREAM):
            finished = [key for key, old in uses.items() if not _unordered(old, None)]
            loads = (key for key, old in uses.items() if old.kind == "load")
            for key in finished or [next(loads, next(iter(uses)))]:
                del uses[key]

    def _conflicts(self, block: AllocatedBlock, use: StreamAccess) -> list[tuple[StreamAccess, StreamAccess, int, int]]:
        """Each comes with the first byte that the two share, and the size of the block."""
        found = []
        for earlier in block.uses.values():
            harmless = use.kind == "load" if earlier.freed else use.kind == earlier.kind != "store"
            if not harmless and _unordered(earlier, use.stream):
                with unobserved():
                    if (byte := use.ranges.first_shared(earlier.ranges)) is not None:
                        found.append((use, earlier, byte, block.size))
        return found

    def _report(self, conflicts: list[tuple[StreamAccess, StreamAccess, int, int]], changed: bool) -> Any:
        diagnostics = []
        for use, earlier, byte, size in conflicts:
            if earlier.exact or use.ranges.covers(earlier.ranges):
                diagnostics.append(_reuse(use, earlier, size) if earlier.freed else _race(use, earlier, byte, changed))
            else:
                self._skip(
                    f"{use} may race with {earlier}, whose accesses were not traced; nothing orders the two",
                    "streams/untraced",
                    f"{use.who}, {earlier.who}",
                )
        return self._admit(diagnostics) if diagnostics else []


def _unordered(earlier: StreamAccess, later: Stream | None) -> bool:
    return earlier.stream is not None and not TIMELINE.precedes(earlier.stream, earlier.moment, later)


def _acquire(block: AllocatedBlock, use: StreamAccess) -> None:
    """A kernel that tests a flag which a kernel on another stream has set is ordered after that one."""
    for earlier in list(block.uses.values()):
        signals = earlier.kind != "load" and earlier.tensor and not earlier.freed
        if signals and _unordered(earlier, use.stream) and use.ranges.first_shared(earlier.ranges) is not None:
            TIMELINE.current.follow(earlier.stream, earlier.moment)


def _diagnostic(rule: str, use: StreamAccess, earlier: StreamAccess, severity: str, message: str) -> Diagnostic:
    places = [(use.place or ("", 0), ""), *([(earlier.place, "this may not have finished")] if earlier.place else [])]
    kernel = use.who if use.tensor else earlier.who if earlier.tensor else ""
    diagnostic = Diagnostic(rule, severity, kernel, places, message, details={"in_torch": True}, count=1)
    diagnostic.causes, diagnostic.origin = [use.place], ("streams", use.stream, earlier.stream, earlier.place)
    return diagnostic


def _race(use: StreamAccess, earlier: StreamAccess, byte: int, changed: bool) -> Diagnostic:
    what = use.tensor or (f"the tensor {earlier.tensor}" if earlier.tensor else "a tensor")
    message = f"{use} {_VERBS[use.kind]} {what}, which {earlier} {_VERBS[earlier.kind]}, and nothing orders the two"
    diagnostic = _diagnostic("race/streams", use, earlier, "error" if changed else "warning", message)
    diagnostic.example = f"byte {byte:,} of the allocation" + ("" if changed else "; the value does not change")
    diagnostic.advice = (
        "call `synchronize` on the stream, or on an event recorded after that work, before the host uses the tensor"
        if use.stream is None
        else "make this stream wait for the other first, with `wait_stream` or `wait_event`"
    )
    return diagnostic


def _reuse(use: StreamAccess, earlier: StreamAccess, size: int) -> Diagnostic:
    """A request of the freed block's own size gets it. A smaller one gets it only if no other block fits better."""
    what = earlier.tensor or "a tensor"
    message = f"{use} writes a new tensor, which can have the memory of {what}: that was freed while {earlier} uses it"
    diagnostic = _diagnostic(
        "race/reused-memory", use, earlier, "error" if size == earlier.freed else "warning", message
    )
    diagnostic.advice = (
        "call `record_stream` on the freed tensor, or keep it until its own stream has waited for the other"
    )
    return diagnostic


class _Tracer(Listener):
    """Keeps each access of a launch, in the machine's compact terms."""

    def __init__(self) -> None:
        self.accesses: dict[tuple[Allocation, str], list[Store]] = {}
        self.names: dict[Allocation, str] = {}
        self.acquiring: set[tuple[Allocation, str]] = set()

    def on_access(self, access: Access) -> None:
        allocation, op = access.view.allocation, access.op
        self.names.setdefault(allocation, access.view.name)
        self.accesses.setdefault((allocation, access.kind), []).append(Store.of(access))
        if op.attrs.get("isVolatile") or (access.kind == "atomic" and any(result.users for result in op.results)):
            self.acquiring.add((allocation, access.kind))
