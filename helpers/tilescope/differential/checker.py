"""Finds whether some form of a kernel stores what its source does, in a sample of its programs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..ir import Module, Op
from ..machine import dtypes
from ..machine.dtypes import Array
from ..machine.events import Listener
from ..machine.execution import Execution
from ..machine.memory import Key, Snapshot
from ..sanitizer.stores import Stores
from ..toolchain.passes import SOURCE
from ..util.numerics import between_stages, distance
from .perturbation import Perturbation, perturbed

_PAIRS = 6  # of perturbed runs, at most; a value beside a threshold flips in only some of them


@dataclass(frozen=True)
class Difference:
    """Describes the element that is furthest beyond rounding."""

    tensor: str
    index: list[int]
    right: float
    found: float
    count: int
    store: Op  # the last one into that tensor


class DifferentialChecker:
    """Compares runs with a reference. Memory must be as before the launch and remember stores, and is left so."""

    def __init__(
        self,
        execution: Execution,
        programs: Sequence[range],
        stage: str = SOURCE,
        known: tuple[Stores, Snapshot] | None = None,
    ) -> None:
        """The reference is `stage`. `known` is what it stores, if it has been executed already."""
        self._execution, self._programs, self._stage = execution, programs, stage
        self._written = known[0] if known else Stores(execution.place, budget=0)
        self._right = known[1] if known else self._stored(execution.compiled.module(stage), self._written)
        self._noise: dict[Key, Array] = {}
        self._pairs, self._perturbation = 0, Perturbation(0, 1)

    def difference(self, module: Module) -> Difference | None:
        return self.difference_in(self._stored(module, self._written))

    def difference_in(self, stored: Snapshot, any_order: bool = False) -> Difference | None:
        """With `any_order`, lanes and programs may have taken their turns otherwise than in the tile machine."""
        while (found := self._beyond_noise(stored, any_order)) and self._pairs < _PAIRS:
            self._add_noise()
        return found

    def is_matched_by(self, stored: Snapshot) -> bool:
        """To the last rounding, which takes no further run."""
        return self._beyond_noise(stored, any_order=False) is None

    @property
    def turns_matter(self) -> bool:
        """Whether a difference that was just found may come from who reached an atomic first."""
        return self._perturbation.turns_matter

    @property
    def divided_by_zero(self) -> Op | None:
        """An integer division at which the reference did. It is known once there has been a difference."""
        return self._perturbation.divided_by_zero

    def _stored(self, module: Module, listener: Listener) -> Snapshot:
        try:
            self._execution.execute(module, [listener], only=self._programs)
        finally:
            stored = self._execution.memory.rewind()
        return stored

    def _add_noise(self) -> None:
        module = perturbed(self._execution.compiled.module(self._stage, own=True))
        for sign in (1, -1):
            self._perturbation = Perturbation(self._pairs, sign)
            for key, content in self._stored(module, self._perturbation).items():
                if key[0] in self._written.last:
                    gap = self._gap(key, content)
                    if self._perturbation.shuffled:  # what befell one element could have befallen any
                        gap = np.full_like(gap, gap.max())
                    self._noise[key] = np.maximum(self._noise.get(key, 0.0), gap)
        self._pairs += 1

    def _beyond_noise(self, stored: Snapshot, any_order: bool) -> Difference | None:
        for key in {**self._right, **stored}:
            content = stored.get(key, self._execution.memory.before(key))
            if key[0] not in self._written.last or np.array_equal(self._wanted(key), content):
                continue
            op, view, element = self._written.last[key[0]]
            right, found = (_values(each, element) for each in (self._wanted(key), content))
            epsilon = dtypes.epsilon(element) if right.dtype.kind == "f" else 0.0
            leeway = self._leeway(key, len(right), dtypes.itemsize(element)) if any_order else 0.0
            wrong = between_stages(epsilon, self._noise.get(key, 0.0), leeway).rejects(found, right)
            if wrong.any():
                worst = int(np.argmax(np.where(wrong, self._gap(key, content), 0)))
                index = view.coordinates((key[1] + worst * dtypes.itemsize(element)) // view.itemsize)
                return Difference(view.name, index, right[worst].item(), found[worst].item(), int(wrong.sum()), op)
        return None

    def _leeway(self, key: Key, count: int, size: int) -> Array:
        total = np.zeros(count)
        for offsets, amounts in self._perturbation.leeway[key[0]]:
            inside = (offsets >= key[1]) & (offsets < key[1] + count * size)
            np.add.at(total, (offsets[inside] - key[1]) // size, np.broadcast_to(amounts, offsets.shape)[inside])
        return total

    def _wanted(self, key: Key) -> Array:
        return self._right.get(key, self._execution.memory.before(key))

    def _gap(self, key: Key, content: Array) -> Array:
        right, found = (_values(each, self._written.last[key[0]][2]) for each in (self._wanted(key), content))
        return distance(right, found, nan=np.inf)


def _values(content: Array, element: str) -> Array:
    size = dtypes.itemsize(element)
    return dtypes.from_bits(content[: len(content) // size * size].view(dtypes.WORDS[size]), element)
