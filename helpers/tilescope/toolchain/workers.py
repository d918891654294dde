"""Keeps a compiler process for each release, under CPU time and memory caps. Compilers abort, leak and hang."""

from __future__ import annotations

import _thread
import atexit
import collections
import contextlib
import contextvars
import functools
import json
import os
import queue
import re
import select
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from ..model.options import Limits, flag
from ..util.errors import TilescopeError
from ..util.files import temporary_folder
from ..util.process import child, cores, how_it_ended, python_running
from ..util.progress import Progress
from . import environment, releases
from .clock import WorkClock, cpu_seconds, resident_megabytes

T = TypeVar("T")
_STARTUP_SECONDS = 300  # importing Triton is not the compiler hanging; 2.0.0 imports torch
_MOST_THREADS = 8
_KEPT = 3 + _MOST_THREADS


class _Worker:
    def __init__(self, release: str) -> None:
        self.release = release
        self.home = releases.location(release)
        self.resources = contextlib.ExitStack()
        self.folder = self.resources.enter_context(temporary_folder())
        folder = str(self.folder)
        self.log = self.resources.enter_context((self.folder / "log").open("ab+"))
        self.process = self.resources.enter_context(
            child(
                python_running("tilescope.toolchain.worker.serve", self.home),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.log,
                cwd=folder,
                env={**environment.inherited(), "TRITON_CACHE_DIR": folder, "TMPDIR": folder},
            )
        )

    def ask(self, request: Any, limits: Limits) -> dict[str, Any]:
        """The events of one compile, merged. `ended` says why the compiler stopped, if it did not finish."""
        assert self.process.stdin and self.process.stdout
        self.log.truncate(0)
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()
        answer: dict[str, Any] = {"stages": {}, "generic": {}}
        clock, allowed, pending = WorkClock(self.process.pid), _STARTUP_SECONDS, b""
        with Progress(f"Compiling {request['functions'][0]['name']}", None, "stages", patience=10) as progress:
            while "status" not in answer:
                progress.advance(0)
                if select.select([self.process.stdout], [], [], 0.1)[0]:
                    chunk = os.read(self.process.stdout.fileno(), 1 << 20)
                    if not chunk:
                        answer["status"] = self.process.wait()
                    *lines, pending = (pending + chunk).split(b"\n")
                    for event in self._events(lines):
                        if "begin" in event and "begin" not in answer:
                            clock, allowed = WorkClock(event["pid"]), limits.compile_seconds
                        if "stage" in event:
                            answer["stages"][event["stage"]] = event["text"]
                            answer["generic"][event["stage"]] = event.get("generic")
                            progress.advance()
                        else:
                            answer.update(event)
                    continue
                late, large = clock.seconds() > allowed, resident_megabytes(clock.pid) > limits.compile_megabytes
                if (late or large) and "ended" not in answer and "done" not in answer:
                    answer["ended"] = "time" if late else "memory"
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(clock.pid, signal.SIGKILL)
        if "done" not in answer:
            answer.setdefault("ended", how_it_ended(answer["status"]))
        self.log.seek(0)
        answer["log"] = self._portable(self.log.read())
        if "begin" not in answer and answer.get("ended") == "memory":
            raise TilescopeError(f"Triton {self.release} needs more memory to start; raise {flag('compile_megabytes')}")
        if "begin" not in answer:
            cause = (answer["log"].strip().splitlines() or [answer["ended"]])[-1]
            raise TilescopeError(f"Triton {self.release} does not start: {cause}. If it is damaged, delete {self.home}")
        if "No space left on device" in answer["log"] + answer.get("error", ""):
            raise TilescopeError(f"cannot compile: the disk that holds {self.folder.parent} is full")
        return answer

    def _events(self, lines: list[bytes]) -> Iterator[Any]:
        for line in lines:
            with contextlib.suppress(ValueError):  # cut short by a kill
                yield json.loads(self._portable(line))

    def _portable(self, text: bytes) -> str:
        """Results are cached, shown and shared, so they name no folder of this machine."""
        return re.sub(
            f"({re.escape(str(self.home))}|{re.escape(str(self.folder))})/?", "", text.decode(errors="replace")
        )


_idle: dict[tuple[str, int], _Worker] = {}
_busy: set[_Worker] = set()
_threads: list[queue.SimpleQueue[Callable[[], None]]] = []
_lock = threading.Lock()


def start_early(release: str) -> None:
    """Starts a compiler that this thread may soon need, if there is a core to spare for it."""
    with _lock:
        if cores() > 1 and (key := (release, threading.get_ident())) not in _idle:
            _idle[key] = _Worker(release)


def ask(release: str, request: Any, limits: Limits) -> dict[str, Any]:
    key = release, threading.get_ident()  # a worker dies with the thread that started it
    with _lock:
        worker = _idle.pop(key, None)
    if worker is not None and worker.process.poll() is not None:
        worker.resources.close()
        worker = None
    worker = worker or _Worker(release)
    _busy.add(worker)
    try:
        answer = worker.ask(request, limits)
    except BaseException:
        worker.resources.close()
        raise
    finally:
        _busy.discard(worker)
    with _lock:
        _idle[key] = worker
        while len(_idle) > _KEPT:
            _idle.pop(next(iter(_idle))).resources.close()
    return answer


def side_by_side(compile: Callable[[T], object], items: Sequence[T]) -> None:
    """Calls `compile` on each item, on all cores, for the sake of the cache. What it raises is dropped."""
    waiting, finished = collections.deque(items), queue.SimpleQueue[None]()

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                item = waiting.popleft()
                with contextlib.suppress(TilescopeError, TypeError):  # the caller meets it again, in its own order
                    compile(item)

    def work_and_tell() -> None:
        try:
            work()
        finally:
            finished.put(None)

    helpers = min(cores(), _MOST_THREADS, len(items)) - 1
    while len(_threads) < helpers:
        _threads.append(queue.SimpleQueue())
        _thread.start_new_thread(_serve, (_threads[-1],))  # a threading.Thread would be taken for one of the script's
    for tasks in _threads[: max(helpers, 0)]:
        tasks.put(functools.partial(contextvars.copy_context().run, work_and_tell))
    try:
        work()
    finally:
        waiting.clear()
    for _ in range(helpers):
        finished.get()


def _serve(tasks: queue.SimpleQueue[Callable[[], None]]) -> None:
    """A thread lasts as long as the process, so that its compiler does."""
    while True:
        with contextlib.suppress(OSError, ValueError):  # its compiler was closed as the process ended
            tasks.get()()


def work_done() -> float:
    """The seconds of CPU time that this process's idle workers have used."""
    with _lock:
        return sum(cpu_seconds(worker.process.pid) for worker in _idle.values())


def _disown() -> None:
    """A forked child must neither talk to its parent's workers nor, by dropping them, clean up after them."""
    _inherited.extend([*_idle.values(), *_busy])
    for collection in (_idle, _busy, _threads):
        collection.clear()


_inherited: list[_Worker] = []
os.register_at_fork(after_in_child=_disown)


@atexit.register
def stop_all() -> None:
    with _lock:
        while _idle:
            _idle.popitem()[1].resources.close()
        for worker in list(_busy):
            worker.resources.close()
