"""Asynchronous instructions that complete in groups: each thread commits them, and later waits for all but a few."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from ..dtypes import Array
from .events import Touch
from .state import AsyncInstruction, Threads


def issue(t: Threads, queue: str, work: Callable[[list[Touch]], None], late: bool) -> None:
    """`work` is done now, or if `late` at the wait. It is given a list for the touches that last until then."""
    log, instruction = list[Touch](), t.instruction

    def land(mask: Array) -> None:
        if late:
            now = t.on, t.partly, t.instruction
            t.on, t.partly, t.instruction = mask, True, instruction
            work([])
            t.on, t.partly, t.instruction = now
        for touch in log:
            if not (rows := mask[touch.threads]).all():
                parts = {name: getattr(touch, name) for name in ("threads", "offsets", "data", "before")}
                touch = dataclasses.replace(touch, **{k: v[rows] for k, v in parts.items() if v is not None})
            for listener in t.run.listeners:
                listener.on_async_complete(touch)

    if not late:
        work(log)
    if late or log:
        t.flights[queue].append(AsyncInstruction(t.mask.copy(), t.committed[queue], land))


def commit(t: Threads, queue: str) -> None:
    t.committed[queue] = t.committed[queue] + t.mask


def wait(t: Threads, queue: str, pending: int) -> None:
    done = t.committed[queue] - pending
    for flight in t.flights[queue]:
        if (due := flight.threads & t.mask & (flight.group < done)).any():
            flight.threads &= ~due
            flight.land(due)
    t.flights[queue] = [flight for flight in t.flights[queue] if flight.threads.any()]
