"""A clock for judging hangs, which runs no faster on a busy machine than on an idle one."""

from __future__ import annotations

import contextlib
import time

import psutil

_PERIOD = 0.25  # seconds between two looks, since each lists all processes


class WorkClock:
    """The CPU time of a process and its descendants, and the time in which they all slept, as in a deadlock.

    Waiting for a core or a disk, or being stopped, does not count. It starts at its first reading.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._start: float | None = None
        self._cpu = self._slept = 0.0
        self._was_asleep = False
        self._due = time.monotonic()

    def seconds(self) -> float:
        if time.monotonic() >= self._due:
            used, states = _look_at_family(self.pid)
            cpu, asleep = max(self._cpu, used), states - {psutil.STATUS_ZOMBIE} == {psutil.STATUS_SLEEPING}
            if asleep and self._was_asleep and cpu == self._cpu:
                self._slept += _PERIOD  # not the time that passed: we may have been held up ourselves
            if self._start is None:
                self._start = cpu
            self._cpu, self._was_asleep, self._due = cpu, asleep, time.monotonic() + _PERIOD
        return self._cpu - (self._start or 0.0) + self._slept


def cpu_seconds(pid: int) -> float:
    """Gives the CPU time of one process and the children that it has waited for, or 0 if it has gone."""
    with contextlib.suppress(psutil.Error):
        return float(sum(psutil.Process(pid).cpu_times()[:4]))
    return 0.0


def resident_megabytes(pid: int) -> float:
    with contextlib.suppress(psutil.Error):
        return float(psutil.Process(pid).memory_info().rss / 2**20)
    return 0.0


def _look_at_family(pid: int) -> tuple[float, set[str]]:
    """Gives the CPU time of a process and its descendants, and the states of all their threads."""
    try:
        family = [root := psutil.Process(pid), *root.children(recursive=True)]
        states = {psutil.Process(thread.id).status() for member in family for thread in member.threads()}
    except psutil.Error:  # one of them has just ended, so they are not stuck
        return cpu_seconds(pid), set()
    return sum(cpu_seconds(member.pid) for member in family), states
