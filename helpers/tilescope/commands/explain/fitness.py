"""Measures what an experiment did to the script's comparisons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...model.comparison import Comparison
from ...util.numerics import Array, distance, rms
from .assertions import without_twins
from .constants import Noise


@dataclass(frozen=True)
class Score:
    """Says how one experiment changed the error."""

    passes: bool
    error: float  # the largest, in the comparison that was worst at first
    progress: float  # 1 if all is right now, 0 if nothing is gained, and negative if more is lost
    mends: float  # the same, in the one comparison that gains most
    heals: float  # the share of the wrong elements that came right, whatever became of the others
    reach: float  # the share of the wrong elements that moved
    spill: float  # the share of the right ones that did
    fit: float  # the share of the error that some multiple of the move would remove
    multiple: float
    own_fit: float  # as `fit`, leaving out what rescaling the whole result would do

    @property
    def gain(self) -> float:
        return max(self.progress, self.mends / 2)


class Fitness:
    """Scores an experiment against the comparisons of the unedited script."""

    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        parts = self._parts = {i: _Part(comparisons[i]) for i in without_twins(comparisons)}
        self.worst = max(parts, key=lambda i: (parts[i].fails, parts[i].wrong.size > 1, parts[i].loss))

    def measure(self, comparisons: Sequence[Comparison], passes: bool) -> Score | None:
        """Gives a score, or None if the run changed the reference or stopped before the comparison that matters."""
        pairs = [(part, comparisons[i]) for i, part in self._parts.items() if i < len(comparisons)]
        if len(comparisons) <= self.worst or not all(part.is_fair(comparison) for part, comparison in pairs):
            return None
        results = [(part, comparison.actual.astype(np.float64).reshape(-1)) for part, comparison in pairs]
        gains = [(part.loss - part.loss_of(actual), part) for part, actual in results]
        moves = [(part.moved(actual), part.wrong) for part, actual in results]
        worst, actual = results[list(self._parts).index(self.worst)]
        with np.errstate(all="ignore"):
            move = np.nan_to_num(actual - worst.actual, nan=0.0, posinf=0.0, neginf=0.0)
            fit, multiple = _regression(worst.error, move)
            own_fit, _ = _regression(*(_beside(vector, worst.finite_actual) for vector in (worst.error, move)))
        return Score(
            passes and bool((distance(actual, worst.actual) != 0).any()),  # and not by a looser tolerance
            float(distance(actual, worst.expected).max()),
            progress=sum(gain for gain, _ in gains) / (sum(part.loss for _, part in gains) or 1),
            mends=max(gain / (part.loss or 1) for gain, part in gains if part.fails),
            heals=_share([(part.healed(actual), part.wrong) for part, actual in results]),
            reach=_share([(moved & wrong, wrong) for moved, wrong in moves]),
            spill=_share([(moved & ~wrong, ~wrong) for moved, wrong in moves]),
            fit=fit,
            multiple=multiple,
            own_fit=own_fit,
        )

    @property
    def contrast(self) -> float:
        right = [~part.wrong for part in self._parts.values()]
        share, count = np.mean([each.mean() for each in right]), sum(each.sum() for each in right)
        return float(min(share / Noise.RIGHT_SHARE, count / Noise.ELEMENTS, 1))


class _Part:
    def __init__(self, comparison: Comparison) -> None:
        self.fails, self.shape = not comparison.passes, comparison.expected.shape
        self.actual, self.expected = (
            a.astype(np.float64).reshape(-1) for a in (comparison.actual, comparison.expected)
        )
        self.wrong = comparison.wrong.reshape(-1) & self.fails
        finite = self.expected[np.isfinite(self.expected)]
        self.size = rms(finite) or 1.0
        allowed = np.nan_to_num(np.broadcast_to(comparison.allowed, self.shape).reshape(-1), posinf=0.0)
        self.allowed = np.maximum(allowed, Noise.FLOOR * self.size)
        self.finite_actual = np.where(np.isfinite(self.actual), self.actual, 0)
        with np.errstate(invalid="ignore"):
            self.error = np.nan_to_num(self.expected - self.actual, nan=0.0, posinf=0.0, neginf=0.0)
        if self.fails and not self.wrong.any():  # the script's own bound is tighter than rounding suggests
            self.allowed = np.full_like(self.allowed, max(np.abs(self.error).max() / Noise.NEARER, 1e-30))
            self.wrong = np.abs(self.error) > self.allowed
        self.loss = self.loss_of(self.actual)

    def loss_of(self, actual: Array) -> float:
        """Counts the wrong digits. It stops at the size of the values, so that returning zeros is no progress."""
        error = np.nan_to_num(distance(actual, self.expected), nan=np.inf)
        worst = np.maximum(Noise.CEILING * self.size, 10 * self.allowed)
        return float(np.log(np.clip(error, self.allowed, worst) / self.allowed).mean())

    def moved(self, actual: Array) -> Array:
        return ~(distance(actual, self.actual) <= self.allowed)

    def healed(self, actual: Array) -> Array:
        """Marks the elements that came right by more than chance. Zero is right too often to count."""
        gap = distance(actual, self.expected)
        nearer = gap * Noise.NEARER < np.nan_to_num(distance(self.actual, self.expected), nan=np.inf)
        return np.asarray(self.wrong & (gap <= self.allowed) & nearer & (actual != 0))

    def is_fair(self, comparison: Comparison) -> bool:
        same_shape = comparison.expected.shape == self.shape
        return same_shape and bool((distance(comparison.expected.reshape(-1), self.expected) <= self.allowed).all())


def _share(pairs: list[tuple[Array, Array]]) -> float:
    """Gives a share of elements in which each comparison counts the same, whatever its size."""
    return float(sum(some.mean() for some, _ in pairs) / (sum(whole.mean() for _, whole in pairs) or 1))


def _regression(target: Array, along: Array) -> tuple[float, float]:
    product, length = target @ along, along @ along
    fit, multiple = np.nan_to_num([product**2 / (length * (target @ target)), product / length], posinf=0.0)
    return float(fit), float(multiple)


def _beside(vector: Array, along: Array) -> Array:
    rest = vector - _regression(vector, along)[1] * along
    return rest if rest @ rest > 1e-4 * (vector @ vector) else np.zeros_like(rest)
