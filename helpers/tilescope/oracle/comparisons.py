"""Notices where a script compares a kernel's result with something else.

`allclose` and its like say so outright. A difference counts once it has been reduced and then looked at.
"""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..model.source import Place
from ..util.callers import is_users, user_stack
from ..util.lock import DEVICE_LOCK
from ..util.tensors import storage_of, tensors_in, unobserved
from .pairs import Pair
from .tape import Tape, is_plain, traits, written_by

__tracebackhide__ = True  # for pytest
_MOST, _BUDGET = 64, 1 << 26  # the pairs that are kept, and the bytes of all but the newest
_PENDING = 32
_CLOSE = ("allclose", "isclose")
_LOSSES = ("mse_loss", "l1_loss", "smooth_l1_loss")
CALLS = frozenset({*_CLOSE, *_LOSSES, "equal", "dist", "cosine_similarity"})
_KEEPS_SIZE = frozenset({"abs", "max", "amax", "maximum", "_to_copy", "clone", "stack", "cat"})
_FLIPS = frozenset({"logical_not", "bitwise_not", "rsub", "neg"})
_BELOW, _ABOVE = frozenset({"lt", "le", "eq"}), frozenset({"gt", "ge", "ne"})
_MEASURES = _KEEPS_SIZE | _FLIPS | _BELOW | _ABOVE | {
    "min", "amin", "mean", "sum", "nansum", "median", "std", "var", "norm", "linalg_vector_norm", "pow", "sqrt", "mul",
    "div", "all", "any", "count_nonzero", "nan_to_num", "index", "masked_select", "masked_fill", "where",
    "logical_or", "logical_and", "bitwise_or", "bitwise_and",
}  # fmt: skip


@dataclass(frozen=True)
class _Measure:
    """What a tensor says about some pairs."""

    pairs: tuple[Pair, ...]
    high_is_good: bool = False
    absolute: bool = False  # it is an element's error, or the largest of them
    signed: bool = False  # it is still the bare difference


class _Inside(threading.local):
    call = False


class Comparisons:
    """Watches the script's torch ops, and collects the pairs of tensors that it compares."""

    def __init__(self, tape: Tape, made: Callable[[Pair], None]) -> None:
        self.tape, self._made = tape, made
        self.pairs: list[Pair] = []  # those that were looked at, the newest last
        self._pending: list[weakref.ref[Pair]] = []  # the others, which die with their differences
        self._measures: weakref.WeakKeyDictionary[Any, _Measure] = weakref.WeakKeyDictionary()
        self._inside = _Inside()

    @contextlib.contextmanager
    def as_one(self) -> Iterator[bool]:
        """The steps of a comparison are no comparisons themselves. Gives whether this is the outermost."""
        outer, self._inside.call = self._inside.call, True
        try:
            yield not outer
        finally:
            self._inside.call = outer

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Wraps a torch function that is in CALLS."""
        with self.as_one() as outermost:
            result = func(*args, **kwargs)
        name, sides = func.__name__, list(tensors_in((args, tuple(kwargs.values()))))[:2]
        if not outermost or len(sides) < 2:
            return result
        if name in _LOSSES and sides[0].requires_grad and not sides[1].requires_grad:
            return result  # it is being trained
        with DEVICE_LOCK, unobserved():
            if (name not in _CLOSE and sides[0].shape != sides[1].shape) or not (pair := self.pair(*sides)):
                return result
            if name in _CLOSE:
                given = {**dict(zip(("rtol", "atol", "equal_nan"), args[2:])), **kwargs}
                pair.tolerance = float(given.get("rtol", 1e-5)), float(given.get("atol", 1e-8))
                pair.equal_nan = bool(given.get("equal_nan"))
            elif name == "equal":
                pair.tolerance = 0.0, 0.0
            if pair.tolerance is not None:
                pair.stated_outright = True
                pair.held = result if isinstance(result, bool) else bool(result.all())
            if isinstance(result, torch.Tensor):
                self._measures[result.untyped_storage()] = _Measure((pair,), name in ("isclose", "cosine_similarity"))
        if pair.tolerance is not None:
            self.look(pair)
        return result

    def run(self, func: Any, args: Any, kwargs: dict[str, Any], call: Callable[[], Any]) -> Any:
        """Wraps each op."""
        op = traits(func)
        if op.aliases or self._inside.call:
            return call()
        if op.makes and self.pairs:  # the script has moved on to other tensors
            self._trim(spare_the_newest=False)
        name = op.name.removesuffix("_")
        measure = self._continued(name, args) if self._measures else None
        if measure is None and name in ("sub", "eq", "ne") and kwargs.get("alpha", 1) == 1:
            measure = self._begun(name, *args[:2])
        if op.written:
            self.overwriting([storage_of(tensor) for tensor in written_by(func, args, kwargs)])
        result = self.tape.run(func, args, kwargs, call)
        if name == "_local_scalar_dense":
            self.looked_at(args[0])
        elif measure is not None and (output := next(tensors_in(result), None)) is not None and is_plain(output):
            if name in _BELOW | _ABOVE and self._measure(args[0]):
                measure = _tested(measure, name, args[1], output)
            self._measures[output.untyped_storage()] = measure
        return result

    def overwriting(self, storages: list[Any]) -> None:
        for pair in [*self.pairs, *filter(None, (ref() for ref in self._pending))]:
            if pair.tensors:
                pair.keep_from(storages)
        for storage in filter(lambda storage: storage is not None, storages):
            self._measures.pop(storage, None)

    def looked_at(self, tensor: torch.Tensor) -> None:
        with unobserved():
            measure = self._measure(tensor)
            size = tensor.untyped_storage().nbytes() // tensor.element_size() if measure else 0
        for pair in measure.pairs if measure else ():
            if pair.tensors and (size == 1 or size < pair.tensors[0].numel()):
                self.look(pair)

    def look(self, pair: Pair) -> None:
        if not pair.looked_at:
            pair.looked_at = True
            with DEVICE_LOCK, unobserved():
                self._pending = [ref for ref in self._pending if ref() is not pair]
                self.pairs.append(pair)
                self._trim(spare_the_newest=True)
            self._made(pair)
            if pair.held and pair.stated_outright:
                pair.tensors = []

    def pair(self, first: torch.Tensor, second: torch.Tensor, stack: list[Place] | None = None) -> Pair | None:
        """If either comes from a kernel. If both do, the one with fewer torch ops since is the actual one."""
        origins = self.tape.origin(first), self.tape.origin(second)
        if not any(origins) or not (is_plain(first) and is_plain(second) and first.numel() and second.numel()):
            return None
        if origins[1] and (not origins[0] or origins[1].distance < origins[0].distance):
            first, second = second, first
        if not (stack := stack or user_stack()):
            return None
        pair = Pair(stack, [first.data, second.data], self.tape.read(first), self.tape.read(second))
        self._pending = [ref for ref in self._pending if ref()] + [weakref.ref(pair)]
        if len(self._pending) > _PENDING and (oldest := self._pending.pop(0)()):
            oldest.tensors = []
        return pair

    def launching(self, storages: list[Any]) -> None:
        """Before a launch. Large tensors of earlier comparisons are not kept through it."""
        if self.pairs or self._pending or self._measures:
            self._trim(spare_the_newest=False)
            self.overwriting(storages)

    def _trim(self, spare_the_newest: bool) -> None:
        older = self.pairs[: len(self.pairs) - spare_the_newest]
        while len(older) > _MOST or sum(pair.nbytes for pair in older if pair.tensors) > _BUDGET:
            self._drop(older.pop(next((i for i, pair in enumerate(older) if pair.held), 0)))

    @unobserved()
    def let_go(self) -> None:
        """After a test or a cell, when the script's tensors must be free to die. A later cell may still ask."""
        for pair in list(self.pairs):
            if pair.held or pair.nbytes > _BUDGET // 8 or pair not in self.pairs[-4:]:
                self._drop(pair)
            pair.keep_from(None)

    def _drop(self, pair: Pair) -> None:
        self.pairs.remove(pair)
        pair.tensors = []

    def _measure(self, value: Any) -> _Measure | None:
        storage = storage_of(value) if isinstance(value, torch.Tensor) else None
        return None if storage is None else self._measures.get(storage)

    def _begun(self, name: str, first: Any, second: Any) -> _Measure | None:
        sides = [side for side in (first, second) if isinstance(side, torch.Tensor)]
        if not any(map(self.tape.origin, sides)) or not all(map(is_plain, sides)) or _in_torchs_python():
            return None
        constant = len(sides) == 1
        if constant:
            dtype = sides[0].dtype if sides[0].is_floating_point() else None
            first, second = (v if v is sides[0] else torch.tensor(v).to(dtype) for v in (first, second))
        elif first.numel() != second.numel() or _long_axes(first) != _long_axes(second):
            return None
        if (pair := self.pair(first, second)) is None:
            return None
        pair.quiet, pair.tolerance = constant, None if name == "sub" else (0.0, 0.0)
        return _Measure((pair,), high_is_good=name == "eq", signed=name == "sub")

    def _continued(self, name: str, args: Any) -> _Measure | None:
        if name not in _MEASURES or not (measures := list(filter(None, map(self._measure, tensors_in(args))))):
            return None
        first = measures[0]
        if first.signed and name in ("mul", "where") and len(measures) == 1 and len(list(tensors_in(args))) > 1:
            return None  # arithmetic, such as (x - y) * weight
        pairs = tuple(dict.fromkeys(pair for measure in measures for pair in measure.pairs if pair.tensors))
        absolute = name in _KEEPS_SIZE and (first.absolute or (first.signed and name == "abs"))
        signed = first.signed and name in ("_to_copy", "clone")
        return _Measure(pairs, first.high_is_good != (name in _FLIPS), absolute, signed) if pairs else None


def _long_axes(tensor: torch.Tensor) -> list[int]:
    return [size for size in tensor.shape if size != 1]


def _tested(measure: _Measure, name: str, limit: Any, outcome: torch.Tensor) -> _Measure:
    """A measure meets its limit."""
    true_is_good = name == "eq" if name in ("eq", "ne") else (name in _BELOW) != measure.high_is_good
    held = bool(outcome.all() if true_is_good else not outcome.any())
    stated = (0.0, float(limit)) if measure.absolute and isinstance(limit, int | float) else None
    for pair in measure.pairs:
        if held or len(measure.pairs) == 1:
            pair.tested(held, stated)
    return dataclasses.replace(measure, high_is_good=true_is_good, absolute=False, signed=False)


def _in_torchs_python() -> bool:
    """Whether this op is a step of torch's own testing code, which is wording its complaint."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if is_users(frame.f_code.co_filename):
            break
        if "/torch/testing/" in frame.f_code.co_filename:
            return True
    return False
