"""Extends our torch modes, which belong to one thread, to the threads that the script starts."""

from __future__ import annotations

import concurrent.futures
import contextlib
import multiprocessing
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode

from ...util.callers import is_machinery
from ...util.patching import Patches
from . import autocast
from .placement import Placement


class HostThreads:
    """Keeps track of the script's threads, and waits for them."""

    def __init__(self, unchecked: Callable[[str, str], None], failed: Callable[[Exception], None]) -> None:
        self._unchecked, self._failed = unchecked, failed
        self._started: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._launching: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._pools: weakref.WeakSet[concurrent.futures.Executor] = weakref.WeakSet()

    def install(self, patches: Patches, placement: Placement) -> None:
        """Call it once the placement is installed in this thread."""
        dispatch_mode, home = _get_current_dispatch_mode(), threading.current_thread()
        start, initialise = threading.Thread.start, torch.cuda._lazy_init

        def start_with_a_gpu(thread: threading.Thread) -> None:
            def run(own: Callable[[], None] = thread.run) -> None:
                try:
                    with _modes(placement, dispatch_mode):
                        own()
                except Exception as error:
                    self._failed(error)
                    raise
                finally:
                    vars(thread).pop("run", None)

            vars(thread)["run"] = run
            self._started.add(thread)
            start(thread)

        def initialise_cuda() -> None:
            if threading.current_thread() not in (home, *self._started):
                self._unchecked("a thread that was started before the check asked for the GPU", "thread/started-before")
            initialise()

        patches.set(threading.Thread, "start", start_with_a_gpu)
        patches.set(torch.cuda, "_lazy_init", initialise_cuda)
        for pool in (concurrent.futures.ThreadPoolExecutor, concurrent.futures.ProcessPoolExecutor):
            patches.set(pool, "submit", self._noting(pool.submit))

    def _noting(self, submit: Callable[..., Any]) -> Callable[..., Any]:
        def noted(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._pools.add(pool)
            return submit(pool, *args, **kwargs)

        return noted

    def note_launch(self) -> None:
        self._launching.add(threading.current_thread())

    def wait(self) -> None:
        """What Python does at the end of a script: pools finish their work, and all but daemons are joined."""
        for pool in list(self._pools):
            pool.shutdown()
        while waiting := [thread for thread in list(self._started) if thread.is_alive() and not thread.daemon]:
            waiting[0].join()
        for process in multiprocessing.active_children():
            if not process.daemon and not _serves(process):
                process.join()

    def report_the_busy(self) -> None:
        """A thread that is still in the user's code may launch more. A daemon counts only if it has launched."""
        frames = sys._current_frames()
        for thread in list(self._started):
            if not thread.is_alive() or thread.ident not in frames or (thread.daemon and thread not in self._launching):
                continue
            if not all(is_machinery(f.f_code.co_filename) for f, _ in traceback.walk_stack(frames[thread.ident])):
                self._unchecked("a thread was still running when the check ended", "thread/still-running")


def _serves(process: Any) -> bool:
    """A manager's server runs until its owner is collected."""
    return "Manager" in process.name


@contextlib.contextmanager
def _modes(placement: Placement, dispatch_mode: Any) -> Iterator[None]:
    torch._C._push_on_torch_dispatch_stack(dispatch_mode)  # `with` would also set flags of the whole process
    try:
        with placement, torch._C._IncludeDispatchKeyGuard(autocast.KEY):
            yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)
