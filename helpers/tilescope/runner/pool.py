"""Spreads calls over one isolated worker for each core."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

from ..util.process import cores
from ..util.progress import Progress
from .worker import Died, Worker, ready

_MOST_WORKERS = 8  # each holds its own torch
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

Call = tuple[Any, ...]  # a method's name, and its arguments


def size_of_a_pool() -> int:
    return min(cores(), _MOST_WORKERS)


class Pool(contextlib.ExitStack):
    """A set of workers. One that the script kills is replaced, and its call is answered with None."""

    def __init__(self, service: str, *arguments: Any, progress: Progress, size: int | None = None) -> None:
        super().__init__()
        self._service, self._progress = (service, *arguments), progress
        self.size = size or size_of_a_pool()
        self.deadline: float | None = None
        self.news = ""  # shown beside the progress
        self._answered: dict[Worker, set[str]] = {}  # the methods that each worker has been asked
        try:
            for _ in range(self.size):
                self._start()
        except BaseException:
            self.close()
            raise

    def _start(self) -> None:
        self._answered[self.enter_context(Worker(*self._service, **_ONE_THREAD))] = set()  # type: ignore[arg-type]

    def call(self, *call: Any) -> Any:
        return dict(self.map([call]))[0]

    def map(
        self, calls: Sequence[Call], after: str | None = None, until: float = math.inf
    ) -> Iterator[tuple[int, Any]]:
        """Each answer with its call's position, as they come. A worker gets none before the call `after`.

        No call is begun once the monotonic clock has passed `until`.
        """
        pending = list(enumerate(calls))
        busy: dict[Worker, int | None] = {}
        while (pending := pending if time.monotonic() < until else []) or busy:
            for worker in [worker for worker in self._answered if worker not in busy][: len(pending)]:
                position, call = pending.pop(0) if after in (None, *self._answered[worker]) else (None, (after,))
                self._answered[worker].add(call[0])
                worker.send(*call)
                busy[worker] = position
            self._progress.advance(0, self.news)
            for worker in ready(list(busy), self.deadline):
                position = busy.pop(worker)
                try:
                    answer = worker.receive()
                except Died:
                    del self._answered[worker]
                    worker.close()
                    self._start()
                    answer, position = None, pending.pop(0)[0] if position is None and pending else position
                if position is not None:
                    yield position, answer
