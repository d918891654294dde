"""Records where a launch wrote, as the machine's compact address terms, in case a result turns out wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..ir import Op
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.events import Listener
from ..machine.memory import Allocation, View
from ..model.source import Place

_BUDGET = 1 << 24  # bytes, for one launch
_OVERHEAD = 1024  # of one record


@dataclass(eq=False, slots=True)
class Store:
    """Holds one access by a batch of programs. The terms are those of an Access."""

    place: Place
    kind: str
    itemsize: int
    programs: Array
    rows: Array
    cols: Array
    mask: Array

    @classmethod
    def of(cls, access: Access, place: Place = ("", 0)) -> Store:
        return cls(place, access.kind, access.itemsize, access.frame.programs, access.rows, access.cols, access.mask)

    def lanes(self) -> tuple[Array, Array]:
        """The element and the program of each active lane."""
        terms = self.rows[:, :, None] + self.cols, self.programs[:, None, None], self.mask
        index, programs, mask = np.broadcast_arrays(*terms)
        return index[mask], programs[mask]


@dataclass(eq=False)
class Writes:
    """Holds what one launch wrote to one allocation."""

    stores: list[Store] = field(default_factory=list)
    places: dict[Place, None] = field(default_factory=dict)
    whole: bool = True  # false if some stores were not kept
    size: int = 0


class Stores(Listener):
    """Records where a launch stores. Once `budget` bytes are spent, it keeps the lines but not the addresses."""

    def __init__(self, place: Callable[[Op], Place], budget: float = _BUDGET) -> None:
        self.by_storage: dict[Any, Writes] = {}
        self.last: dict[Allocation, tuple[Op, View, str]] = {}  # the last store into each, and the type that it stores
        self._place, self._left = place, budget
        self._places: dict[Op, Place] = {}

    def on_access(self, access: Access) -> None:
        storage = access.view.allocation.storage
        if access.kind == "load" or storage is None:
            return
        self.last[access.view.allocation] = access.op, access.view, access.element
        place = self._places.get(access.op) or self._places.setdefault(access.op, self._place(access.op))
        writes = self.by_storage.get(storage) or self.by_storage.setdefault(storage, Writes())
        writes.places[place] = None
        size = _OVERHEAD + access.rows.nbytes + access.cols.nbytes + access.mask.nbytes
        if size > self._left:
            writes.whole = False
            return
        self._left -= size
        writes.size += size
        writes.stores.append(Store.of(access, place))
