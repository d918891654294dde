"""Summarises how a script's comparisons fail, to decide whether a smaller script fails in the same way."""

from __future__ import annotations

import collections
import weakref
from dataclasses import dataclass, field

import numpy as np

from ...model.comparison import Comparison
from ...model.launch import Launch
from ...model.source import Place
from ...oracle.conditions import is_asserted
from ...session.plugins import Plugin
from ...session.session import Session
from ...util.numerics import rms

_GROWTH, _DECLINE = 2, 4  # the factors by which the largest error may change; the largest of fewer is smaller
Key = tuple[tuple[Place, ...], int]  # a comparison's stack, and how many were made there before it


@dataclass
class Symptom:
    """Summarises one comparison in a few numbers."""

    elements: int
    wrong: int
    error: float  # the largest finite one, over the RMS of what is expected
    not_finite: tuple[bool, bool]  # whether the actual and the expected values hold any such
    passes: bool
    decides: bool  # the script tests it, and does not just print its error
    denied: bool = False  # its test came out false, whether or not that raised

    @classmethod
    def of(cls, comparison: Comparison) -> Symptom:
        error, expected = comparison.error, np.abs(comparison.expected).astype(np.float64)
        finite = expected[np.isfinite(expected)]
        scale = rms(finite) or 1.0
        return cls(
            error.size,
            int(comparison.wrong.sum()),
            float(error[np.isfinite(error)].max(initial=0)) / scale,
            (not np.isfinite(comparison.actual).all(), finite.size < expected.size),
            comparison.passes,
            comparison.raised or comparison.held is not None or any(map(is_asserted, comparison.stack)),
            comparison.held is False,
        )

    def is_like(self, first: Symptom) -> bool:
        return (
            self.wrong <= first.wrong
            and self.not_finite == first.not_finite
            and first.error / _DECLINE <= self.error <= first.error * _GROWTH
        )


@dataclass
class Symptoms:
    """Summarises all the comparisons of one run, and the sizes that it used."""

    by_key: dict[Key, Symptom] = field(default_factory=dict)
    raised: list[Key] = field(default_factory=list)
    extents: set[int] = field(default_factory=set)  # the dimensions and integers that launches got
    blocks: set[int] = field(default_factory=set)  # those of them that are known at compile time

    @property
    def failing(self) -> list[Key]:
        """The script's own tests decide, if it has any. What it only prints is judged by its types."""
        failing = [key for key, symptom in self.by_key.items() if not symptom.passes]
        decided = any(symptom.decides for symptom in self.by_key.values())
        return self.raised or [key for key in failing if self.by_key[key].denied or not decided]

    def are_like(self, first: Symptoms) -> bool:
        """The same comparisons fail, each as it did, and what was right is still right."""
        if (self.failing, self.raised) != (first.failing, first.raised):
            return False
        broke = any(not s.passes and key in first.by_key and first.by_key[key].passes for key, s in self.by_key.items())
        return not broke and all(self.by_key[key].is_like(first.by_key[key]) for key in first.failing)


class SymptomRecorder(Plugin):
    """Summarises each comparison. It keeps no arrays, since a script may make thousands of comparisons."""

    def __init__(self, session: Session) -> None:
        self._found, self._counts = Symptoms(), collections.Counter[tuple[Place, ...]]()
        self._keys: weakref.WeakKeyDictionary[Comparison, Key] = weakref.WeakKeyDictionary()

    def on_launch(self, launch: Launch) -> None:
        found, integers = self._found, {name: value for name, value in launch.args.items() if type(value) is int}
        found.extents.update(integers.values(), *(tensor.shape for tensor in launch.tensors().values()))
        found.blocks.update(integers[p.name] for p in launch.kernel.params if p.is_constexpr and p.name in integers)

    def on_comparison(self, comparison: Comparison) -> None:
        if comparison not in self._keys:
            stack = tuple(comparison.stack)
            self._keys[comparison] = stack, self._counts[stack]
            self._counts[stack] += 1
        self._found.by_key[self._keys[comparison]] = Symptom.of(comparison)
        self._found.extents.update(comparison.actual.shape)

    def on_assertion_failure(self, comparison: Comparison) -> None:
        self.on_comparison(comparison)
        self._found.raised.append(self._keys[comparison])

    def result(self) -> Symptoms:
        return self._found
