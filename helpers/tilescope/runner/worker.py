"""Starts a child process that runs the user's script on request, isolated from the user's files by default."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Pipe, wait
from typing import Any

from ..util import isolation
from ..util.errors import TilescopeError
from ..util.files import SCRATCH, cache_dir, temporary_folder
from ..util.process import child, how_it_ended, python_running, unattended
from ..util.progress import Progress
from .nesting import refuse_inside_a_run

_POLL_SECONDS = 0.1


class Died(Exception):
    """The worker's process ended before it answered."""


class OutOfTime(Exception):
    """The deadline passed, or the work was cancelled, before an answer came."""


class Worker(contextlib.ExitStack):
    """Holds one object in a child process, and calls its methods there. Closing it kills the process."""

    def __init__(self, service: str, *arguments: Any, isolated: bool = True, **environment: str) -> None:
        """`service` names the object's class as `module:Class`, so that this process need not import it."""
        super().__init__()
        refuse_inside_a_run()
        method = isolation.method() if isolated else isolation.OFF
        with contextlib.ExitStack() as stack:
            self.folder = stack.enter_context(temporary_folder())
            self._connection, theirs = Pipe()
            stack.callback(self._connection.close)
            environment = {**environment, SCRATCH: str(self.folder), "PYTHONUNBUFFERED": "1"}
            shared = self._keep_caches(environment) if method != isolation.OFF else []
            command = [*python_running(f"{__package__}.serve"), str(theirs.fileno()), method, *shared]
            with theirs, (self.folder / "log").open("ab") as log:
                settings = {"stdout": log, "stderr": log, "pass_fds": [theirs.fileno()]}
                self._process = stack.enter_context(child(command, env=unattended(**environment), **settings))
            self.send(service, *arguments)
            self.push(stack.pop_all())

    def _keep_caches(self, environment: dict[str, str]) -> list[str]:
        """Gives the folders of our own cache that an isolated run may really write. Other caches last as it does."""
        for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            environment[variable] = str(self.folder / variable.lower())
        environment["NUMBA_CACHE_DIR"] = str(cache_dir() / "numba")
        folders = [cache_dir() / "compiled", cache_dir() / "numba"]
        for folder in folders:
            with contextlib.suppress(OSError):  # a cache that cannot be written costs time, not the run
                folder.mkdir(parents=True, exist_ok=True)
        return [str(folder) for folder in folders if folder.is_dir()]

    def send(self, method: str, *arguments: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says that it died
            self._connection.send((method, arguments))

    def receive(self) -> Any:
        """The answer to the last call, once `ready` has given this worker. The call's TilescopeError is raised."""
        try:
            if not self._connection.poll():
                raise EOFError
            answer = self._connection.recv()
        except (EOFError, OSError):
            raise Died(how_it_ended(self._process.wait())) from None
        if isinstance(answer, TilescopeError):
            raise answer
        return answer

    def call(
        self,
        method: str,
        *arguments: Any,
        progress: Progress,
        deadline: float | None = None,
        cancelled: threading.Event | None = None,
    ) -> Any:
        self.send(method, *arguments)
        while not ready([self], deadline):
            if cancelled is not None and cancelled.is_set():
                raise OutOfTime
            progress.advance(0, self._read("progress"))
        return self.receive()

    def finish(self) -> None:
        """Lets the process end as Python does, which flushes the files that the script left open."""
        self._connection.close()
        self._process.wait()

    @property
    def output(self) -> str:
        """All that the process has printed."""
        return self._read("log")

    def _read(self, name: str) -> str:
        path = self.folder / name
        return path.read_text(errors="replace") if path.exists() else ""


def ready(workers: Sequence[Worker], deadline: float | None) -> list[Worker]:
    """Waits a moment, and gives the workers that have answered or died."""
    if deadline is not None and time.monotonic() > deadline:
        raise OutOfTime
    answered = wait([worker._connection for worker in workers], _POLL_SECONDS)
    # A child of the script may hold the connection open after the worker has died.
    return [worker for worker in workers if worker._connection in answered or worker._process.poll() is not None]
