"""Carries the codes of shadow memory into a launch as taint, and its taint back into shadow memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import Op, Var
from ...ir.mlir.traits import REARRANGING
from ...machine import dtypes
from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.events import Listener
from ...machine.programs import Programs
from ...machine.tiles.ops.atomics import EXCHANGE
from ...machine.values import Value, either, tainted
from ...model.source import Place
from ...util.errors import Unsupported
from .memory import UNKNOWN, UNWRITTEN, WRITTEN, Shadow, Shadows
from .taint import TaintOrigin, Taints, steering_taint, taint_in

# The kinds of taint that outlast a launch. `born` holds only while a lane is NaN or infinite.
POISONED = ("unwritten", "born", "poisoned", "unknown")


@dataclass(frozen=True)
class PoisonUse:
    """Describes an op that stores poisoned lanes, or is steered by them."""

    op: Op
    remark: str
    lanes: Array
    access: Access | None = None
    steers: bool = False


@dataclass(frozen=True)
class PoisonSource:
    """Describes where a POISONED taint comes from. `suspect` opens a suspicion for a use, and gives its code."""

    suspect: Callable[[PoisonUse], int]
    overflowed: bool = False  # as in Suspicion
    carried: bool = False  # from memory, where it was under suspicion already


class ShadowPropagation(Listener):
    """Taints loads from poisoned memory, and poisons what tainted lanes store. It must precede the checks."""

    def __init__(self, kernel: str, place: Callable[[Op], Place], shadows: Shadows, taints: Taints) -> None:
        self._kernel, self._place, self._shadows, self._taints = kernel, place, shadows, taints
        self.unwritten: Callable[[Access, Array, Shadow], int] = lambda *_: 0  # a check gives such lanes their bit
        self._before_atomic: dict[Access, list[tuple[int, Array]]] = {}
        self._last_load: dict[Any, int] = {}  # by storage, an op's number
        self._last_store: dict[Any, int] = {}
        self._poisoned: set[Any] = set()

    def on_load(self, access: Access, result: Value) -> None:
        for bit, lanes in self._read(access) if access.kind == "load" else self._before_atomic.pop(access):
            result.add_taint(access.tile(lanes), bit)

    def on_access(self, access: Access) -> None:
        if access.guard is not None and access.guard.taint is not None:
            self._require_known(access.guard.taint)
        if (steering := steering_taint(access)) is not None:
            self._steer(steering, access.op, f"it decides where this {access.kind} goes", access.count, access)
        last, storage = self._last_load if access.kind == "load" else self._last_store, access.view.allocation.storage
        last[storage] = max(last.get(storage, 0), access.op.number)
        if access.kind == "load":
            return
        taint = taint_in(access, access.value)
        if access.kind == "atomic":
            before = self._before_atomic[access] = self._read(access)
            if access.op.attrs.get("atomic_rmw_op") != EXCHANGE:
                taint = either(taint, *(tainted(lanes, bit) for bit, lanes in before))
        self._write(access, [] if taint is None else list(self._taints.origins(taint, *POISONED)))

    def on_tainted_branch(self, frame: Programs, op: Op, condition: Value) -> None:
        self._steer(condition.taint, op, "it decides this branch or loop", lambda lanes: int(frame.each(lanes).sum()))

    def on_broken_assumption(self, frame: Programs, op: Op, operands: Sequence[Value], programs: Array) -> None:
        self._require_known(either(*(value.taint for value in operands)))

    def on_descriptor_access(self, frame: Programs, op: Op, desc: Value, column: Value) -> None:
        self._require_known(desc.taint)
        self._require_known(column.taint)

    def on_gather_out_of_range(self, frame: Programs, op: Op, index: Array, result: Value) -> None:
        self._require_known(result.taint)

    def mark_poisoned(self, storage: Any, offsets: Array, itemsize: int, code: int) -> None:
        """Puts the elements at these byte offsets under a suspicion, unless their content is in doubt already."""
        shadow = self._shadows.open(storage, itemsize, None)
        shadow.refine(itemsize)
        at = (offsets[:, None] + np.arange(0, itemsize, shadow.granule)) // shadow.granule
        shadow.codes[at[shadow.codes[at] <= WRITTEN]] = code
        self._poisoned.add(storage)
        self._last_load.pop(storage, None)  # which of two stores won is settled only when the launch is over

    def mark_lanes_poisoned(self, access: Access, lanes: Array, code: int) -> None:
        """Puts the elements that these lanes of a store write under a suspicion."""
        offsets = access.full(access.index)[access.full(lanes)] * access.itemsize
        self.mark_poisoned(access.view.allocation.storage, offsets, access.itemsize, code)

    def finish(self) -> None:
        """A tensor that the kernel updates is its result, and only a load after the last store reads that."""
        for storage in {*self._last_load, *self._poisoned}:
            if storage is None or (shadow := self._shadows.shadow(storage)) is None:
                continue
            if self._last_load.get(storage, 0) > self._last_store.get(storage, 0):
                self._shadows.was_read(shadow)
            elif storage in self._poisoned:
                self._shadows.unread.add(shadow)

    def _require_known(self, taint: Array | None) -> None:
        if any(self._taints.origins(taint, "unknown")):
            raise Unsupported(
                "its addresses or branches depend on the output of a launch that went unchecked", "unchecked-input"
            )

    def _steer(
        self, taint: Array | None, op: Op, remark: str, count: Callable[[Array], int], access: Access | None = None
    ) -> None:
        self._require_known(taint)
        found = self._taints.origins(taint, *POISONED)
        counted: dict[Hashable, Array] = {}
        codes = [
            self._suspect(origin, PoisonUse(op, remark, lanes, access, True), count, counted) for origin, lanes in found
        ]
        self._shadows.confirm(codes, (self._place(op), remark))

    def _suspect(
        self, origin: TaintOrigin, use: PoisonUse, count: Callable[[Array], int], counted: dict[Hashable, Array]
    ) -> int:
        """Opens the suspicion for a use. A lane that several lines of one finding reach is counted once."""
        source: PoisonSource = origin.data
        code = source.suspect(use)
        if suspicion := self._shadows.suspicions.get(code):
            copy = (
                not use.steers and use.access and use.access.kind == "store" and _is_copy(use.op.operands[1], origin.op)
            )
            suspicion.computed |= not copy
            if not source.carried:
                finding = suspicion.diagnostic.kind, suspicion.diagnostic.origin or code
                known = counted.get(finding, np.zeros((), np.bool_))
                self._shadows.count(code, count(use.lanes & ~known))
                counted[finding] = known | use.lanes
        return code

    def _shadow(self, access: Access) -> Shadow | None:
        storage = access.view.allocation.storage
        return None if storage is None else self._shadows.shadow(storage)

    def _read(self, access: Access) -> list[tuple[int, Array]]:
        """A taint's bit for each kind of doubtful content that the access reads, and its lanes."""
        shadow = self._shadow(access)
        codes = None if shadow is None else shadow.gather(access)
        if shadow is None or codes is None:
            return []
        taint = []
        for code in np.unique(codes[codes != WRITTEN]).tolist():
            lanes, suspicion = codes == code, self._shadows.suspicions.get(code)
            if code == UNWRITTEN:
                taint.append((self.unwritten(access, lanes, shadow), lanes))
                continue
            kinds = {"unknown" if code == UNKNOWN else "poisoned": lanes}
            if (
                suspicion
                and suspicion.fades
                and (data := dtypes.from_bits(access.gather(access.words), access.element)).dtype.kind == "f"
            ):
                kinds = {"poisoned": lanes & np.isfinite(data), "born": lanes & ~np.isfinite(data)}
            source = functools.partial(PoisonSource, _always(code), bool(suspicion and suspicion.overflowed), True)
            taint += [(self._taints.bit(kind, access.op, source, code), on) for kind, on in kinds.items() if on.any()]
        return taint

    def _write(self, access: Access, poisoned: list[tuple[TaintOrigin, Array]]) -> None:
        storage = access.view.allocation.storage
        if storage is None or (not poisoned and self._shadow(access) is None):
            return
        marks: list[tuple[int, Array]] = []
        counted: dict[Hashable, Array] = {}
        known = np.ones((1, 1, 1), np.bool_)  # what an unknown value selects, or is mixed with, proves nothing
        for origin, lanes in poisoned:
            known = known & ~lanes if origin.kind == "unknown" else known
        for origin, lanes in poisoned:
            if origin.kind != "unknown" and (lanes := lanes & known).any():
                use = PoisonUse(access.op, f"it reaches {access.view.name} here", lanes, access)
                code = self._suspect(origin, use, access.count, counted)
                self._shadows.cover([other for other, theirs in marks if (theirs & lanes).any()], code)
                marks.append((code, lanes))
        shadow = self._shadows.open(storage, access.itemsize, None)
        shadow.writer = self._kernel, self._place(access.op)
        shadow.scatter(access, WRITTEN)
        for code, lanes in reversed(marks):  # in a second pass, so that among colliding atomics the taint wins
            shadow.scatter(access, code, lanes)
            self._poisoned.add(storage)
        if not known.all():
            shadow.scatter(access, UNKNOWN, ~known)
        self._shadows.wrote(storage, shadow, len(access.frame.rows) * access.height * access.width * access.itemsize)


def _always(code: int) -> Callable[[PoisonUse], int]:
    return lambda use: code


def _is_copy(stored: Var, load: Op) -> bool:
    while stored.op is not None and stored.op.name in REARRANGING | {"tt.bitcast"}:
        stored = stored.op.operands[0]
    return stored.op is not None and stored.op.location == load.location and stored.op.name == load.name
