"""Bench: a lab for each core, and the way to hand them trials."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import subprocess
import time
from collections.abc import Iterator, Sequence
from typing import Any

from ...core.process import child, python_running, unattended
from ...core.progress import Progress
from ...core.reading import Script
from ...core.settings import Settings
from .trials import Control, Result, Trial

_MOST_LABS = 8  # each holds its own torch
Request = tuple[str, tuple[Any, ...]]


class OutOfTime(Exception):
    pass


class _Lab:
    def __init__(self, order: tuple[Script, list[str], Settings]) -> None:
        self.resources, self.prepared = contextlib.ExitStack(), False
        (theirs_in, ours_out), (ours_in, theirs_out) = os.pipe(), os.pipe()
        self._requests, self.answers = open(ours_out, "wb", 0), open(ours_in, "rb")  # noqa: SIM115
        self.resources.callback(self._requests.close)
        self.resources.callback(self.answers.close)
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        environment = unattended(**threads)
        command = [*python_running(f"{__package__}.lab"), str(theirs_in), str(theirs_out)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.resources.enter_context(child(command, pass_fds=(theirs_in, theirs_out), env=environment, **quiet))
        os.close(theirs_in)
        os.close(theirs_out)
        self.send(order)

    def send(self, value: Any) -> None:
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(value, self._requests)

    def fileno(self) -> int:
        return self.answers.fileno()


class Bench(contextlib.ExitStack):
    def __init__(self, script: Script, arguments: list[str], settings: Settings, progress: Progress) -> None:
        super().__init__()
        self._order, self._progress = (script, arguments, settings), progress
        self.size = min(len(os.sched_getaffinity(0)), _MOST_LABS)
        self._labs = [self._start() for _ in range(self.size)]
        self.deadline: float | None = None
        self.news = ""  # shown beside the progress

    def _start(self) -> _Lab:
        lab = _Lab(self._order)
        self.callback(lab.resources.close)
        return lab

    def begin(self) -> tuple[Result | None, Control | None]:
        """The checked run and the control. Either is None if its process died."""
        answers = dict(self._ask([("check", ()), ("control", ())]))
        return answers[0], answers[1]

    def run(self, trials: Sequence[Trial]) -> Iterator[tuple[int, Result]]:
        """Each result with its trial's position, as they come."""
        return ((i, answer or Result(seconds=3.0)) for i, answer in self._ask([("trial", (each,)) for each in trials]))

    def _ask(self, requests: list[Request]) -> Iterator[tuple[int, Any]]:
        pending = list(enumerate(requests))
        busy: dict[_Lab, int | None] = {}  # None while it runs its own control, which every trial is measured against
        while pending or busy:
            for lab in (lab for lab in self._labs if lab not in busy and pending):
                position, request = (
                    pending.pop(0) if lab.prepared or pending[0][1][0] != "trial" else (None, ("control", ()))
                )
                lab.prepared |= request[0] == "control"
                lab.send(request)
                busy[lab] = position
            if self.deadline is not None and time.monotonic() > self.deadline:
                raise OutOfTime
            self._progress.advance(0, self.news)
            for lab in select.select(list(busy), [], [], 0.2)[0]:
                position = busy.pop(lab)
                try:
                    answer = pickle.load(lab.answers)
                except (EOFError, pickle.UnpicklingError):  # the script killed it
                    lab.resources.close()
                    self._labs[self._labs.index(lab)], answer = self._start(), None
                    position = pending.pop(0)[0] if position is None and pending else position
                if position is not None:
                    yield position, answer
