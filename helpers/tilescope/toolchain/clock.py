"""A clock for judging hangs, which runs no faster on a busy machine than on an idle one."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from pathlib import Path

_PERIOD = 0.25  # seconds between two looks, since each reads all of /proc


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
            family = _family(self.pid)
            cpu = max(self._cpu, sum(member.cpu for member in family))
            threads = [thread for member in family for thread in _read(f"/proc/{member.pid}/task")]
            asleep = {thread.state for thread in threads} - {"Z"} == {"S"}
            if asleep and self._was_asleep and cpu == self._cpu:
                self._slept += _PERIOD  # not the time that passed: we may have been held up ourselves
            if self._start is None:
                self._start = cpu
            self._cpu, self._was_asleep, self._due = cpu, asleep, time.monotonic() + _PERIOD
        return self._cpu - (self._start or 0.0) + self._slept


def cpu_seconds(pid: int) -> float:
    """Of one process and the children that it has waited for."""
    return sum(task.cpu for task in _read("/proc", [str(pid)]))


@dataclass(frozen=True)
class _Task:
    pid: int
    parent: int
    state: str
    cpu: float  # with that of the children that it has waited for


def _family(pid: int) -> list[_Task]:
    everyone = _read("/proc")
    family = [task for task in everyone if task.pid == pid]
    for member in family:
        family += [task for task in everyone if task.parent == member.pid]
    return family


def _read(folder: str, names: list[str] | None = None) -> list[_Task]:
    """The processes in /proc, or the threads of one. Any of them may end while we read."""
    try:
        names = names or [name for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []
    tasks = []
    for name in names:
        try:
            state, parent, *rest = Path(folder, name, "stat").read_bytes().rpartition(b")")[2].split()
        except (OSError, ValueError):
            continue
        tasks.append(
            _Task(int(name), int(parent), state.decode(), sum(map(int, rest[9:13])) / os.sysconf("SC_CLK_TCK"))
        )
    return tasks
