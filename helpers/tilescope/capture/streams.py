"""Streams and events of the pretended GPU, on which work is always finished."""

from __future__ import annotations

import contextlib
import time
from typing import Any, NoReturn

import torch


class Event:
    cuda_event = event_id = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._time = time.perf_counter()
        self.device: torch.device | None = None

    def record(self, stream: Any = None) -> None:
        self._time, self.device = time.perf_counter(), Stream.device

    def elapsed_time(self, end: Event) -> float:
        return max((end._time - self._time) * 1000, 1e-3)

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    synchronize = wait

    @staticmethod
    def ipc_handle(*args: Any) -> NoReturn:
        raise NotImplementedError("the pretended GPU is not shared between processes")

    from_ipc_handle = ipc_handle


class Stream(contextlib.nullcontext):
    cuda_stream = native_handle = stream_id = device_index = priority = 0
    device, device_type = torch.device("cuda", 0), 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, 0

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    def synchronize(self, *args: Any, **kwargs: Any) -> None:
        pass

    wait_event = wait_stream = synchronize
