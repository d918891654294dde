"""Barriers of a warp, a block or a cluster; and mbarriers, which live in shared memory and count arrivals and bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ir.ptx.model import Address, Instruction
from ....util.errors import Unsupported
from ...dtypes import Array
from .. import flights, meetings, spaces
from ..operands import Reader, address, reader, writer
from ..scheduler import Turn
from ..state import WARP, Threads
from ..table import Action, instruction

_SCOPES = "(?:.(?:release|acquire|relaxed|cta|cluster|shared(?:::cta|::cluster)?))*"
# An mbarrier's eight bytes are opaque, so this layout is our own.
_MBARRIER = np.dtype([("count", "u2"), ("pending", "i2"), ("bytes", "i4")])


@instruction("bar", ".warp.sync")
def warp_barrier(i: Instruction, name: str) -> Action:
    def act(t: Threads) -> None:
        for listener in t.run.listeners:
            listener.on_barrier(t.on, WARP)

    return act


@instruction("bar barrier", "(?:.cta)?.(sync|arrive)(?:.aligned)?", 6)
def block_barrier(i: Instruction, name: str, how: str) -> Action:
    sources = [reader(operand, "u32") for operand in i.operands]

    def act(t: Threads) -> Turn:
        given = [values if len(values := source(t)) == 1 else np.unique(t.chosen(values)) for source in sources]
        if max(map(len, given)) > 1:
            raise Unsupported("a barrier whose number differs between threads is not modelled", "varying-barrier")
        expected = int(given[1][0]) if given[1:] else t.run.block
        meetings.arrive(t, int(given[0][0]), expected, t.run.block, how == "sync")
        return Turn.BARRIER

    return act


@instruction("barrier", ".cluster.(arrive|wait)(?:.release|.relaxed|.acquire|.aligned)*", 6)
def cluster_barrier(i: Instruction, name: str, how: str) -> Action:
    """Threads meet at the wait. Those that only arrive count once they have ended."""

    def act(t: Threads) -> Turn:
        everyone = t.run.block * t.run.cluster
        meetings.arrive(t, "cluster", everyone, everyone, True)
        return Turn.BARRIER

    return act if how == "wait" else lambda t: None


def _states(t: Threads) -> Array:
    """The top bit of `count` is the phase's parity."""
    return t.shared.words(1).view(_MBARRIER)


def _places(i: Instruction) -> Reader:
    """For the active threads, as indices into `_states`."""
    place = next(each for each in i.operands if isinstance(each, Address))
    space, where = spaces.space_of(i, place), address(place)
    return lambda t: spaces.in_shared(t, space, t.active, t.chosen(where(t)), 8) // 8


def signal(t: Threads, threads: Array, places: Array, arrivals: Any, more_bytes: Any) -> None:
    """A phase ends when no arrival and no byte is outstanding."""
    states = _states(t)
    np.subtract.at(states["pending"], places, arrivals)
    np.add.at(states["bytes"], places, more_bytes)
    ended = places[(states["pending"][places] <= 0) & (states["bytes"][places] == 0)]
    states["count"][ended] ^= 0x8000
    states["pending"][ended] += (states["count"][ended] & 0x7FFF).astype(np.int16)
    t.changes += 1
    for listener in t.run.listeners:
        listener.on_release(threads, places, True)


@instruction("mbarrier", f".(init|inval){_SCOPES}.b64", 10)
def initialise(i: Instruction, name: str, how: str) -> Action:
    if how == "inval":
        return lambda t: None
    places, count = _places(i), reader(i.operands[1], "u32")

    def act(t: Threads) -> None:
        states, at = _states(t), places(t)
        states["count"][at], states["pending"][at], states["bytes"][at] = t.chosen(count(t)), t.chosen(count(t)), 0

    return act


@instruction("mbarrier", f".(arrive|arrive.expect_tx|expect_tx|complete_tx){_SCOPES}.b64", 25)
def arrive(i: Instruction, name: str, how: str) -> Action:
    arrives, places = how.startswith("arrive"), _places(i)
    amount = reader(i.operands[-1], "s32") if len(i.operands) > 1 + arrives else lambda t: np.ones(1, np.int32)
    token = writer(i.operands[0], "b64") if arrives else None

    def act(t: Threads) -> None:
        at, given = places(t), t.chosen(amount(t))
        if token is not None:
            token(t, t.spread(_states(t)["count"][at] >> 15))
        counted = {"arrive": (given, 0), "arrive.expect_tx": (1, given), "expect_tx": (0, given)}
        signal(t, t.active, at, *counted.get(how, (0, -given)))

    return act


@instruction("cp", f".async.mbarrier.arrive(.noinc)?{_SCOPES}.b64", 25)
def arrive_after_copies(i: Instruction, name: str, counts: str | None) -> Action:
    """The threads' copies land now, which is the earliest that they can."""
    places = _places(i)

    def act(t: Threads) -> None:
        flights.wait(t, "cp.async", -1)
        signal(t, t.active, places(t), int(bool(counts)), 0)

    return act


@instruction("mbarrier", f".(?:try|test)_wait(?:.parity)?{_SCOPES}.b64", 15)
def wait(i: Instruction, name: str) -> Action:
    write, places, parity = writer(i.operands[0], "pred"), _places(i), reader(i.operands[2], "u32")

    def act(t: Threads) -> None:
        at = places(t)
        over = _states(t)["count"][at] >> 15 != t.chosen(parity(t)) & 1
        write(t, t.spread(over))
        t.polled |= not over.all()
        for listener in t.run.listeners if over.any() else ():
            listener.on_acquire(t.active[over], at[over], True)

    return act
