"""Mocks CUDA's streams and events.

Work is executed at once, in the script's order. Vector clocks record which part of that order a GPU would guarantee.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch

from ...util.callers import caller
from ...util.patching import Patches

Clock = dict[int, int]  # for each stream's id, the time up to which its work is known to be finished
Step = Callable[[], None]


def not_while_capturing(what: str) -> RuntimeError:
    return RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({what})")


def _merge(clock: Clock, other: Clock) -> None:
    for stream, moment in other.items():
        clock[stream] = max(clock.get(stream, 0), moment)


class Capture:
    """The steps of a CUDA graph, each with its stream. A stream joins by waiting for one that is being captured."""

    def __init__(self, origin: Stream) -> None:
        self.origin, self.streams = origin, {origin}
        self.steps: list[tuple[Stream, Step]] = []

    def add(self, step: Step) -> None:
        self.steps.append((TIMELINE.current, step))


class _Current(threading.local):
    stream: Stream | None = None


class Timeline:
    """The order of all work on the GPU. Streams outlast a check, so a process has one timeline."""

    def __init__(self) -> None:
        self.now = 0
        self.idle_at = 0  # when the host last waited for the whole device
        self.host: Clock = {}
        self.streams: weakref.WeakValueDictionary[int, Stream] = weakref.WeakValueDictionary()
        self.has_side_streams = False
        self.capture: Capture | None = None
        self.replaying = False
        self._current = _Current()

    @property
    def current(self) -> Stream:
        return self._current.stream or DEFAULT

    def select(self, stream: Stream | None) -> None:
        if stream is not None:
            self._current.stream = stream
            self.has_side_streams |= stream is not DEFAULT and stream.stream_id in self.streams

    @property
    def capturing(self) -> bool:
        return self.capture is not None and self.current in self.capture.streams

    def precedes(self, stream: Stream, moment: int, later: Stream | None) -> bool:
        """Whether work that `stream` was given at `moment` ends before what comes next on `later`, or on the host."""
        if stream is later or moment <= self.idle_at or moment <= self.host.get(stream.stream_id, 0):
            return True
        return later is not None and moment <= later.clock.get(stream.stream_id, 0)

    def synchronize(self, device: Any = None) -> None:
        if self.capture is not None:
            raise not_while_capturing("synchronize")
        self.finish()

    def wait_for_current(self) -> None:
        """Makes the host wait for the current stream, as torch does whenever it needs a value."""
        if not self.replaying:
            _merge(self.host, self.current.snapshot())

    @contextlib.contextmanager
    def on_handle(self, handle: Any) -> Iterator[None]:
        """Selects the stream that a launch was given by its raw handle."""
        with StreamContext(self.streams.get(handle) if isinstance(handle, int) else None):
            yield

    @contextlib.contextmanager
    def backward_pass(self) -> Iterator[None]:
        """Orders a backward pass after, and before, the other work of the streams that took part in a forward pass.

        On a GPU each of its ops runs on the stream of its forward op. Here they all run on the current one.
        """
        sides = [] if self.capture or not self.has_side_streams else list(self.streams.values())
        forward = [stream for stream in sides if stream.differentiated or stream is DEFAULT]
        for stream in forward:
            self.current.wait_stream(stream)
        try:
            yield
        finally:
            for stream in forward:
                stream.wait_stream(self.current)

    def replay(self, capture: Capture) -> None:
        """Runs a graph on the current stream. Its other branches get streams that nothing else uses."""
        origin = self.current
        branches = {stream: Stream.internal("a branch of the graph") for stream in capture.streams - {capture.origin}}
        with Patches() as patches:
            patches.set(self, "replaying", True)
            patches.callback(self.select, origin)
            for stream, step in capture.steps:
                self.select(branches.get(stream, origin))
                step()
        for branch in branches.values():
            origin.wait_stream(branch)

    def finish(self) -> None:
        """Lets all work end, as it does between two tests or two cells."""
        self.idle_at = self.now
        self.host.clear()

    def reset(self) -> None:
        """Begins a check. Its first side stream is either made in it, or selected in it."""
        self.capture = self._current.stream = None
        self.has_side_streams = False
        self.finish()


TIMELINE = Timeline()
_ids = itertools.count()


class Event:
    """Stands in for `torch.cuda.Event`."""

    cuda_event = event_id = 0

    def __init__(self, enable_timing: Any = False, *args: Any, **kwargs: Any) -> None:
        self._timed = bool(enable_timing)  # `torch.Event` takes a device first, which counts as a yes
        self._time: float | None = None
        self._clock: Clock = {}
        self._capture: Capture | None = None
        self.device: torch.device | None = None

    def record(self, stream: Stream | None = None) -> None:
        stream, capture = stream or TIMELINE.current, TIMELINE.capture
        self._time, self.device = time.perf_counter(), Stream.device
        if capture is not None and stream in capture.streams:
            clock: Clock = {}
            self._clock, self._capture = clock, capture
            capture.steps.append((stream, lambda: _merge(clock, TIMELINE.current.snapshot())))
        else:
            self._clock, self._capture = stream.snapshot(), None

    def wait(self, stream: Stream | None = None) -> None:
        stream, capture, clock = stream or TIMELINE.current, TIMELINE.capture, self._clock
        if capture is not None and (self._capture is capture or stream in capture.streams):
            capture.streams.add(stream)
            capture.steps.append((stream, lambda: _merge(TIMELINE.current.clock, clock)))
        else:
            _merge(stream.clock, clock)

    def synchronize(self) -> None:
        _merge(TIMELINE.host, self._clock)

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end: Event) -> float:
        if not (self._timed and end._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._time is None or end._time is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return max((end._time - self._time) * 1000, 1e-3)

    @staticmethod
    def ipc_handle(*args: Any) -> NoReturn:
        raise NotImplementedError("the pretended GPU is not shared between processes")

    from_ipc_handle = ipc_handle


class Stream:
    """Stands in for `torch.cuda.Stream`."""

    device, device_type, device_index = torch.device("cuda", 0), 1, 0

    def __new__(cls, *args: Any, stream_id: int | None = None, **kwargs: Any) -> Stream:
        return TIMELINE.streams.get(-1 if stream_id is None else stream_id) or super().__new__(cls)

    def __init__(self, device: Any = None, priority: int = 0, **kwargs: Any) -> None:
        if not vars(self):
            place = caller()
            self._begin(f"the stream from line {place[1]}" if place else "a side stream", priority)
            TIMELINE.streams[self.stream_id] = self
            TIMELINE.has_side_streams = True

    def _begin(self, label: str, priority: int = 0) -> None:
        self.label, self.priority = label, priority
        self.stream_id = self.cuda_stream = self.native_handle = next(_ids)
        self.clock: Clock = {}
        self.differentiated = False  # it has worked on a tensor that requires a gradient
        self._outer: list[Stream] = []

    @classmethod
    def internal(cls, label: str) -> Stream:
        """Makes a stream that the script did not ask for."""
        stream = object.__new__(cls)
        stream._begin(label)
        return stream

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"

    def __enter__(self) -> Stream:
        self._outer.append(TIMELINE.current)
        TIMELINE.select(self)
        return self

    def __exit__(self, *args: object) -> None:
        TIMELINE.select(self._outer.pop())

    def snapshot(self) -> Clock:
        """What is finished once everything that this stream has been given is."""
        return {**self.clock, self.stream_id: TIMELINE.now}

    def follow(self, other: Any, moment: int) -> None:
        """Orders what comes next on this stream after the work that `other` was given up to `moment`."""
        _merge(self.clock, {**other.clock, other.stream_id: moment})

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, 0

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        stream.record_event().wait(self)

    def is_capturing(self) -> bool:
        return TIMELINE.capture is not None and self in TIMELINE.capture.streams

    def synchronize(self) -> None:
        if self.is_capturing():
            raise not_while_capturing("synchronize")
        _merge(TIMELINE.host, self.snapshot())

    def query(self) -> bool:
        self.synchronize()
        return True


DEFAULT = TIMELINE.streams[0] = Stream.internal("the default stream")


class ExternalStream(Stream):
    """Finds the stream that has a raw handle, or makes one for a handle that comes from elsewhere."""

    def __new__(cls, stream_ptr: int, device: Any = None) -> Any:
        if (stream := TIMELINE.streams.get(stream_ptr)) is None:
            stream = TIMELINE.streams[stream_ptr] = Stream()
            stream.cuda_stream = stream.native_handle = stream_ptr
        return stream


class StreamContext:
    """Makes a stream the current one, as `torch.cuda.stream` does."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self._outer = TIMELINE.current
        TIMELINE.select(self.stream)

    def __exit__(self, *args: object) -> None:
        if self.stream is not None:
            TIMELINE.select(self._outer)


def current_handle(device: Any = None) -> int:
    return TIMELINE.current.cuda_stream


def stream_functions() -> dict[str, Any]:
    """Stand-ins for the part of `torch.cuda` that deals with streams."""
    return {
        "Stream": Stream,
        "ExternalStream": ExternalStream,
        "Event": Event,
        "StreamContext": StreamContext,
        "stream": StreamContext,
        "get_stream_from_external": lambda data_ptr, device=None: ExternalStream(data_ptr),
        "current_stream": lambda device=None: TIMELINE.current,
        "default_stream": lambda device=None: DEFAULT,
        "set_stream": functools.partial(TIMELINE.select),
        "_set_stream_by_id": lambda stream_id, *args, **kwargs: TIMELINE.select(TIMELINE.streams[stream_id]),
        "synchronize": functools.partial(TIMELINE.synchronize),
        "is_current_stream_capturing": lambda: TIMELINE.capturing,
    }
