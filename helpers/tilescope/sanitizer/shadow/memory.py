"""Tracks which bytes are poisoned, and what has been computed from them, across launches and torch ops.

Garbage is no fault in itself: unwritten memory, a NaN or the winner of a race may be padding. So it only opens a
Suspicion, whose code then travels with the data. The suspicion becomes a finding when the script looks at such a
value, or when it is left in a result that nothing ever reads. What an unchecked launch wrote travels in the same way,
and is never held against anybody.
"""

from __future__ import annotations

import dataclasses
import math
import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...machine.access import Access
from ...machine.dtypes import WORDS, Array
from ...machine.memory import Allocation
from ...machine.paging import copy_sparsely, zeros
from ...model.diagnostics import Diagnostic
from ...model.findings import Finding
from ...model.source import Place

UNWRITTEN, WRITTEN, UNKNOWN = range(3)  # higher codes are suspicions
_MARK_BELOW = 1 << 31  # bytes; the codes of a larger storage would take too much memory if they were all set
_PIECE = 1 << 20


@dataclass(eq=False)
class LastWrite:
    """Describes the last launch that was to write a tensor. Copies of the tensor share it."""

    kernel: str
    grid: tuple[int, int, int]
    place: Place
    looks: int  # as in Shadows, at the time of the launch
    handed_out: bool  # the launching function allocated the tensor, and no torch op has computed with it since


@dataclass(eq=False)
class Shadow:
    """Holds one code for each `granule` bytes of a storage. Untouched parts of a large one take no memory."""

    codes: Array
    granule: int
    allocated: Place | None
    writer: tuple[str, Place] | None = None  # the last kernel that stored into it
    watched: bool = True  # False for host memory whose contents have not met the GPU, and so are not ours to check
    writes: int = 0  # since the last look at whether anything unwritten is left
    siblings: Iterable[Shadow] = ()  # the other outputs of the op that made it; reading one is reading the result
    poison: int | None = None  # the byte that fills every unwritten element, if that is known
    distinctive: bool = False  # no program would write an element of those bytes
    output: LastWrite | None = None
    consumed: bool = False  # a kernel reads it, as it would a workspace or a cache

    def copy(self) -> Shadow:
        return dataclasses.replace(self, codes=_sparse_copy(self.codes, self.codes.dtype))

    def take_after(self, source: Shadow) -> None:
        """Notes that doubtful elements of another storage were copied here."""
        self.writer, self.output = source.writer or self.writer, source.output or self.output
        self.watched, self.consumed = self.watched or source.watched, self.consumed or source.consumed
        self.poison = None

    def suspicions(self) -> set[int]:
        pieces = (self.codes[start : start + _PIECE] for start in range(0, len(self.codes), _PIECE))
        return {
            code for piece in pieces if piece.max() > UNKNOWN for code in np.unique(piece[piece > UNKNOWN]).tolist()
        }

    def refine(self, itemsize: int) -> None:
        """Makes room for a code for each element of `itemsize` bytes."""
        if itemsize < self.granule:
            self.codes, self.granule = np.repeat(self.codes, self.granule // itemsize), itemsize
            self.distinctive = False

    def poisoned(self, words: Array) -> Array:
        """Which of these unsigned integers consist of the poison."""
        return np.asarray(words == np.full(words.itemsize, self.poison, np.uint8).view(words.dtype)[0])

    def reconcile(self, contents: Array) -> None:
        """Takes account of writes that nobody observed, such as NumPy's or a C extension's. `contents` are bytes."""
        words, unwritten = contents[: len(self.codes) * self.granule].view(WORDS[self.granule]), self.codes == UNWRITTEN
        changed = unwritten & ~self.poisoned(words)
        self.codes[changed if self.distinctive or not changed.any() else unwritten] = WRITTEN

    def gather(self, access: Access) -> Array | None:
        """Each lane's code, or None if all are WRITTEN."""
        planes = self._planes(access.itemsize)
        written = self._word(WRITTEN, planes[0])
        found = [access.gather(plane, written) for plane in planes]
        if all((words == written).all() for words in found):
            return None
        codes = np.stack(found, -1).view(self.codes.dtype)
        unwritten = self.poison is not None and (codes == UNWRITTEN).all(-1)
        if np.any(unwritten) and (unwritten & ~self.poisoned(access.gather(access.words))).any():
            self.reconcile(access.view.allocation.words(1))
            return self.gather(access)
        return np.where((codes == WRITTEN).all(-1), WRITTEN, np.where(codes == WRITTEN, UNWRITTEN, codes).max(-1))

    def scatter(self, access: Access, code: int, lanes: Array | None = None) -> None:
        active = access.mask
        access.mask = active if lanes is None else active & lanes
        for plane in self._planes(access.itemsize):
            access.scatter(plane, np.full((1, 1, 1), self._word(code, plane)))
        access.mask = active

    def _planes(self, itemsize: int) -> list[Array]:
        """The codes as arrays with a word for each element: just one, unless an element's codes outgrow a word."""
        self.refine(itemsize)
        count = itemsize // self.granule
        size = count * self.codes.itemsize
        words, planes = self.codes[: len(self.codes) // count * count].view(WORDS[min(size, 8)]), max(size // 8, 1)
        return [words[start::planes] for start in range(planes)]

    def _word(self, code: int, plane: Array) -> Any:
        return np.full(plane.itemsize // self.codes.itemsize, code, self.codes.dtype).view(plane.dtype)[0]


def contents_of(storage: Any) -> Array:
    """Views a storage's bytes without lending it to NumPy, which would fix its size."""
    return Allocation(None, storage.data_ptr(), storage.nbytes()).words(1)


def _sparse_copy(codes: Array, dtype: Any) -> Array:
    copy = zeros(len(codes), dtype)
    copy_sparsely(codes, copy)
    return copy


@dataclass(eq=False)
class Suspicion:
    """Holds a diagnostic that is reported only once the poisoned elements reach a result."""

    diagnostic: Diagnostic  # it must keep no tensor alive
    computed: bool = True  # a plain copy of unwritten bytes is no result of anything
    fades: bool = False  # a NaN or an infinity, which does no harm once it has become finite
    overflowed: bool = False  # a sum or a product that overflowed, which does harm as a divisor
    kinds: list[str] | None = None  # those of the one launch that is guilty, in the report
    covers: set[Suspicion] = field(default_factory=set)  # others on the same elements, which have one code each
    confirmed: bool = False
    excess: float = 0.0  # for a gradient's overflow, at least how many times too large it was


@dataclass
class Shadows:
    """Holds the shadow of each storage that has doubtful elements, and the suspicions that their codes stand for."""

    admit: Callable[[list[Diagnostic]], list[Finding]] = lambda diagnostics: []  # takes confirmed suspicions
    by_storage: weakref.WeakKeyDictionary[Any, Shadow] = field(default_factory=weakref.WeakKeyDictionary)
    suspicions: dict[int, Suspicion] = field(default_factory=dict)
    unread: set[Shadow] = field(default_factory=set)
    addresses: weakref.WeakKeyDictionary[Any, set[int]] = field(default_factory=weakref.WeakKeyDictionary)  # asked for
    gradients: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)  # storages written in a backward pass
    looks: int = 0  # how often the script has taken values out of tensors
    _codes: dict[Hashable, int] = field(default_factory=dict)
    _last_code: int = UNKNOWN

    @property
    def dtype(self) -> Any:
        """Codes take a byte for as long as they fit in one."""
        return np.uint8 if self._last_code < 256 else np.int32

    def allocate(self, storage: Any, itemsize: int, place: Place | None) -> Shadow:
        granule = min(itemsize, 8)
        self.by_storage[storage] = Shadow(zeros(storage.nbytes() // granule, self.dtype), granule, place)
        return self.by_storage[storage]

    def shadow(self, storage: Any) -> Shadow | None:
        if (shadow := self.by_storage.get(storage)) is None:
            return None
        if len(shadow.codes) != storage.nbytes() // shadow.granule:  # resized behind our back
            self.forget(storage)
            return None
        if shadow.codes.dtype != self.dtype:
            shadow.codes = _sparse_copy(shadow.codes, self.dtype)
        return shadow

    def open(self, storage: Any, itemsize: int, like: Shadow | None) -> Shadow:
        """The storage's shadow; if it has none, a new one that is written throughout."""
        shadow = self.shadow(storage)
        if shadow is None:
            shadow = self.allocate(storage, itemsize, like.allocated if like else None)
            shadow.codes[:] = WRITTEN
            if like is not None:
                shadow.watched = False
                shadow.take_after(like)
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

    def disown(self, storage: Any) -> None:
        """A launch that was not followed to its end may have written anything here."""
        self.forget(storage)
        if 0 < storage.nbytes() < _MARK_BELOW:
            self.allocate(storage, math.gcd(storage.nbytes(), 4), None).codes[:] = UNKNOWN

    def resume(self, storage: Any) -> None:
        """After the storage may have been written unobserved. Only elements that show their poison stay in doubt."""
        shadow = self.shadow(storage)
        if shadow is None or shadow.poison is None or not shadow.distinctive:
            return self.forget(storage)
        shadow.codes[shadow.codes != UNWRITTEN] = WRITTEN
        shadow.reconcile(contents_of(storage))

    def was_read(self, shadow: Shadow | None) -> None:
        if shadow is not None:
            self.unread.difference_update((shadow, *shadow.siblings))

    def suspect(self, key: Hashable, make: Callable[[], Suspicion]) -> int:
        if key not in self._codes:
            self._codes[key] = self.add(make())
        return self._codes[key]

    def add(self, suspicion: Suspicion) -> int:
        self._last_code += 1
        self.suspicions[self._last_code] = suspicion
        return self._last_code

    def cover(self, codes: Iterable[int], hidden: int) -> None:
        for suspicion in self._known(codes):
            suspicion.covers.update(self._known([hidden]))

    def count(self, code: int, lanes: int) -> None:
        if suspicion := self.suspicions.get(code):
            suspicion.diagnostic.count += lanes
            if suspicion.confirmed:
                self.admit([dataclasses.replace(suspicion.diagnostic, count=lanes)])

    def confirm(self, codes: Iterable[int], use: tuple[Place, str] | None = None) -> None:
        """Reports them together, so that those with one cause make one finding."""
        pending, fresh = self._known(codes), []
        while pending:
            if not (suspicion := pending.pop(0)).confirmed:
                suspicion.confirmed = True
                fresh.append(suspicion)
                pending += (
                    [other for other in self.suspicions.values() if other in suspicion.covers]
                    if suspicion.covers
                    else []
                )
        self.report(fresh, "error", use)

    def settle(self, copies_count: bool = False) -> None:
        """Reports the poisoned values that were left, unread, as a result."""
        codes = [code for code in _codes_in(self.unread) if code in self.suspicions]
        self.unread.clear()
        self.confirm(code for code in codes if copies_count or self.suspicions[code].computed)

    def spare_the_living(self) -> None:
        """What still exists is no final result, where a later cell may slice its padding away. Using it will tell.

        Until then, a NaN that a launch has made is worth a warning.
        """
        living = self.unread & set(self.by_storage.values())
        self.unread -= living
        spared = set(_codes_in(living)) - set(_codes_in(self.unread))
        self.report([s for s in self._known(sorted(spared)) if s.kinds is not None and not s.confirmed], "warning")

    def start_afresh(self) -> None:
        """Frees the codes that no live tensor holds, and lets the others be reported again, in later work."""
        live = _codes_in(self.by_storage.values()) if self.suspicions else []
        self.suspicions = {code: self.suspicions[code] for code in live if code in self.suspicions}
        for suspicion in self.suspicions.values():
            suspicion.confirmed = False
        self._codes.clear()
        self._last_code = max(live, default=UNKNOWN)

    def _known(self, codes: Iterable[int]) -> list[Suspicion]:
        return [self.suspicions[code] for code in codes if code in self.suspicions]

    def report(self, suspicions: list[Suspicion], severity: str, use: tuple[Place, str] | None = None) -> None:
        if not suspicions:
            return
        diagnostics = [
            dataclasses.replace(s.diagnostic, severity=severity, places=[*s.diagnostic.places, *filter(None, [use])])
            for s in suspicions
        ]
        reported = {finding.kind for finding in self.admit(diagnostics)}
        for suspicion in suspicions:
            if suspicion.kinds is not None:
                suspicion.kinds[:] = sorted({*suspicion.kinds, *reported & {suspicion.diagnostic.kind}})


def _codes_in(shadows: Iterable[Shadow]) -> list[int]:
    return sorted({code for shadow in shadows for code in shadow.suspicions()})
