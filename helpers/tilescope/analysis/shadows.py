"""Which bytes nobody has written, and what has been computed from them, across launches and torch ops.

Reading unwritten memory is no fault in itself: it may be padding. So a computation that consumes it only opens a
Suspicion, whose code then travels with the result. The suspicion becomes a finding when the script looks at such a
value, or when it is left in a result that nothing ever reads.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.facts import Fact
from ..core.source import Place
from ..machine.dtypes import WORDS, Array
from ..machine.paging import zeros

UNWRITTEN, WRITTEN = 0, 1  # higher codes are suspicions
_LAST_CODE = 255
_PIECE = 1 << 20


@dataclass(eq=False)
class Shadow:
    """One code for each `granule` bytes of a storage. Untouched parts of a large one take no memory."""

    codes: Array
    granule: int
    allocated: Place | None
    writer: tuple[str, Place] | None = None  # the last kernel that stored into it
    watched: bool = True  # False for host memory that no kernel has seen: other code may fill that unobserved
    writes: int = 0  # since the last look at whether anything unwritten is left

    def copy(self) -> Shadow:
        """A copy that is as sparse as the original."""
        codes = zeros(len(self.codes), np.uint8)
        for start in range(0, len(codes), _PIECE):
            if (piece := self.codes[start : start + _PIECE]).any():
                codes[start : start + _PIECE] = piece
        return dataclasses.replace(self, codes=codes)

    def suspicions(self) -> set[int]:
        pieces = (self.codes[start : start + _PIECE] for start in range(0, len(self.codes), _PIECE))
        return {
            code for piece in pieces if piece.max() > WRITTEN for code in np.unique(piece).tolist() if code > WRITTEN
        }

    def at(self, itemsize: int) -> Array:
        """The codes, as one word for each element of `itemsize` bytes."""
        if itemsize < self.granule:
            self.codes, self.granule = np.repeat(self.codes, self.granule // itemsize), itemsize
        per_element = itemsize // self.granule
        return self.codes[: len(self.codes) // per_element * per_element].view(WORDS[per_element])


@dataclass(eq=False)
class Suspicion:
    fact: Fact
    computed: bool  # a plain copy of unwritten bytes is no result of anything
    confirmed: bool = False


@dataclass
class Shadows:
    tell: Callable[[Fact], Any] = lambda fact: None  # hears of each suspicion that is confirmed
    by_storage: weakref.WeakKeyDictionary[Any, Shadow] = field(default_factory=weakref.WeakKeyDictionary)
    suspicions: dict[int, Suspicion] = field(default_factory=dict)
    unread: set[Shadow] = field(default_factory=set)
    _codes: dict[Hashable, int] = field(default_factory=dict)

    def allocate(self, storage: Any, itemsize: int, place: Place | None) -> Shadow:
        granule = min(itemsize, 8)
        self.by_storage[storage] = Shadow(zeros(storage.nbytes() // granule, np.uint8), granule, place)
        return self.by_storage[storage]

    def shadow(self, storage: Any) -> Shadow | None:
        shadow = self.by_storage.get(storage)
        if shadow is not None and len(shadow.codes) != storage.nbytes() // shadow.granule:  # resized behind our back
            self.forget(storage)
            return None
        return shadow

    def open(self, storage: Any, itemsize: int, like: Shadow | None) -> Shadow:
        """The storage's shadow; if it has none, a new one that is written throughout."""
        shadow = self.shadow(storage)
        if shadow is None:
            shadow = self.allocate(storage, itemsize, like.allocated if like else None)
            shadow.codes[:] = WRITTEN
            shadow.writer, shadow.watched = (like.writer, like.watched) if like else (None, True)
        return shadow

    def wrote(self, storage: Any, shadow: Shadow, size: int) -> None:
        """Drops the shadow once all of it is written, which puts the storage on the fast path."""
        shadow.writes += size // shadow.granule
        if shadow.writes >= len(shadow.codes):
            shadow.writes = 0
            if not len(shadow.codes) or shadow.codes.min() == WRITTEN == shadow.codes.max():
                self.forget(storage)

    def forget(self, storage: Any) -> None:
        self.unread.discard(self.by_storage.pop(storage, None))

    def suspect(self, key: Hashable, computed: bool, make: Callable[[], Fact]) -> int:
        if key not in self._codes:
            free = next((code for code in range(WRITTEN + 1, _LAST_CODE + 1) if code not in self.suspicions), None)
            if free is None:
                return _LAST_CODE
            self._codes[key] = free
            self.suspicions[self._codes[key]] = Suspicion(make(), computed)
        return self._codes[key]

    def count(self, code: int, lanes: int) -> None:
        if suspicion := self.suspicions.get(code):
            suspicion.fact.count += lanes
            if suspicion.confirmed:
                self.tell(dataclasses.replace(suspicion.fact, count=lanes))

    def confirm(self, code: int, use: tuple[Place, str] | None = None) -> None:
        suspicion = self.suspicions.get(code)
        if suspicion is not None and not suspicion.confirmed:
            suspicion.confirmed = True
            self.tell(dataclasses.replace(suspicion.fact, places=[*suspicion.fact.places, *filter(None, [use])]))

    def settle(self, copies_count: bool = False) -> None:
        """Reports what was computed from unwritten bytes and then left, unread, as a result."""
        for code in sorted({code for shadow in self.unread for code in shadow.suspicions()}):
            if code in self.suspicions and (copies_count or self.suspicions[code].computed):
                self.confirm(code)
        self.unread.clear()

    def spare_the_living(self) -> None:
        """What still exists is no final result, where a later cell may slice its padding away. Using it will tell."""
        self.unread -= set(self.by_storage.values())

    def start_afresh(self) -> None:
        """Frees the codes that no live tensor holds, and lets the others be reported again, in later work."""
        live = (
            {code for shadow in self.by_storage.values() for code in shadow.suspicions()} if self.suspicions else set()
        )
        self.suspicions = {code: suspicion for code, suspicion in self.suspicions.items() if code in live}
        for suspicion in self.suspicions.values():
            suspicion.confirmed = False
        self._codes.clear()
