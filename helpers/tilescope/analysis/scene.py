"""Scene: what the checks of one launch share. It names places and lanes, hands out taint, and collects findings."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.findings import Finding
from ..core.launch import Launch
from ..core.source import Place, related, silences
from ..ir import Op
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.memory import Memory
from ..machine.values import TAINT, Value
from ..toolchain.compiler import Compiled
from .footprint import Footprint

_MARK_BITS = 8 * np.dtype(TAINT).itemsize
_SPARE_BITS = 5  # one for each kind of mark, so that a late kind still gets its own


@dataclass(frozen=True)
class Origin:
    """Where a mark was set, and whatever its check wants to remember about that."""

    kind: str
    op: Op
    facts: Any


class Scene:
    def __init__(self, launch: Launch, compiled: Compiled, memory: Memory) -> None:
        self.launch, self.compiled, self.memory = launch, compiled, memory
        self.findings: list[Finding] = []
        self.silenced: set[Hashable] = set()
        self._by_key: dict[Hashable, Finding] = {}
        self._quiet: dict[tuple[Place, str], bool] = {}
        self._origins: list[Origin] = []
        self._bits: dict[Hashable, int] = {}
        self._kinds: dict[str, int] = {}
        self._footprints: dict[Hashable, Footprint] = {}

    def place(self, op: Op) -> Place:
        return self.compiled.place(op)

    def program(self, number: Any) -> tuple[int, int, int]:
        x, y, _ = self.launch.grid
        return int(number % x), int(number // x % y), int(number // (x * y))

    def mark(self, kind: str, op: Op, facts: Callable[[], Any], variant: Hashable = None) -> int:
        """The bit that stands for this op's taint of this kind. When bits run short, origins of a kind share one."""
        key = kind, op.location or op, variant
        if key not in self._bits:
            if len(self._origins) >= _MARK_BITS - _SPARE_BITS and kind in self._kinds:
                return 1 << (self._kinds[kind].bit_length() - 1)
            self._bits[key] = 1 << len(self._origins)
            self._origins.append(Origin(kind, op, facts()))
            self._kinds[kind] = self._kinds.get(kind, 0) | self._bits[key]
        return self._bits[key]

    def bits(self, *kinds: str) -> int:
        return sum(self._kinds.get(kind, 0) for kind in kinds)

    def origins(self, taint: Array | None, *kinds: str) -> Iterator[tuple[Origin, Array]]:
        """Each origin of these kinds that is among `taint`, the oldest first, with its lanes."""
        present = 0 if taint is None or not self.bits(*kinds) else int(np.bitwise_or.reduce(taint, None))
        for number, origin in enumerate(self._origins[: present.bit_length()]):
            if taint is not None and origin.kind in kinds and present >> number & 1:
                yield origin, (taint & TAINT(1 << number)) != 0

    @staticmethod
    def taint_in(access: Access, *values: Value | None) -> Array | None:
        """The taint of these operands on the lanes that the access tried."""
        arrays = [access.flat(value.taint) for value in values if value is not None and value.taint is not None]
        if not arrays:
            return None
        tried = access.mask if access.outside is None else access.mask | access.outside
        return np.bitwise_or.reduce(np.broadcast_arrays(*arrays)) * tried

    def tally(self, kind: str, access: Access, lanes: Array) -> int:
        """Counts these guilty lanes, and adds them to the picture of this op and tensor."""
        key = kind, access.op, access.view
        if access.view.extent:
            if key not in self._footprints:
                self._footprints[key] = Footprint(access.view)
            self._footprints[key].paint(access, lanes)
        return how_many(access, lanes)

    def finish_pictures(self) -> None:
        for footprint in self._footprints.values():
            footprint.finish()

    def example(self, kind: str, access: Access, lanes: Array) -> dict[str, Any]:
        """Finding fields for the first of some lanes that were tallied: words, facts, and the picture."""
        lanes = access.full(lanes)
        p, r, c = np.unravel_index(np.argmax(lanes), lanes.shape)
        view = access.view
        element = int(access.full(access.index)[p, r, c]) * access.itemsize // view.itemsize
        facts = {
            "program": list(self.program(access.frame.programs[p])),
            "lane": [int(i) for i in np.unravel_index(r * access.width + c, access.shape)],
            "tensor": view.name,
            "index": view.coordinates(element),
        }
        who = f"program {tuple(facts['program'])}" + (f", lane {facts['lane']}," if access.shape else "")
        verb = {"load": "loads", "store": "stores", "atomic": "updates"}[access.kind]
        what = f"{view.name}{facts['index']} (shape {list(view.shape)})"
        gap = element - view.offset - sum(map(operator.mul, facts["index"], view.strides))
        if gap and view.axes:
            what = f"the memory {gap:,} past {what}"
        if view.allocation.storage is None:
            what = f"address {element:#x}"
        footprint = self._footprints.get((kind, access.op, view))
        return {"example": f"{who} {verb} {what}", "details": facts, "picture": footprint and footprint.picture}

    def finding(self, kind: str, severity: str, place: Place, message: str, **fields: Any) -> Finding:
        at = related(place)
        return Finding(kind, severity, self.launch.name, at.file, at.line, message, code=at.code, count=0, **fields)

    def note(
        self,
        kind: str,
        severity: str,
        causes: Sequence[Hashable],
        ops: Sequence[tuple[Op, str]],
        count: int,
        describe: Callable[[], dict[str, Any]],
    ) -> Finding | None:
        """Records that something happened `count` times. Whatever shares one of its `causes` is the same finding.

        The first of `ops` is the guilty one; each comes with a note on its part. `describe` gives the other fields.
        """
        places = [(self.place(op), remark) for op, remark in ops]
        if self.quiet(kind, *(place for place, _ in places)):
            self.silenced.add((kind, causes[0]))
            return None
        known = next(filter(None, (self._by_key.get((kind, cause)) for cause in causes)), None)
        if known is None:
            known = self.finding(kind, severity, places[0][0], **describe())
            self.findings.append(known)
        elif (known.severity, severity) == ("warning", "error"):
            earlier = [*known.related, related((known.file, known.line))]
            vars(known).update(vars(self.finding(kind, severity, places[0][0], **describe())), count=known.count)
            for other in earlier:
                known.relate(other)
        known.count += count
        for cause in causes:
            self._by_key[kind, cause] = known
        for place, remark in places:
            if (kind, id(known), place) not in self._by_key:
                self._by_key[kind, id(known), place] = known
                known.relate(related(place, remark))
        return known

    def quiet(self, kind: str, *places: Place) -> bool:
        for place in places:
            if (place, kind) not in self._quiet:
                self._quiet[place, kind] = silences(place, kind)
        return any(self._quiet[place, kind] for place in places)

    def has(self, kind: str, cause: Hashable) -> bool:
        return (kind, cause) in self._by_key


def how_many(access: Access, lanes: Array) -> int:
    return int(np.count_nonzero(access.full(lanes)))
