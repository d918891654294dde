"""Tries an edit that passes on other shapes, since it may fit one input by chance."""

from __future__ import annotations

from collections.abc import Iterable

from ...runner.pool import Pool
from .budget import Budget
from .other_shapes import OtherShapes, Shape
from .runs import Outcome, Vetted


class Vetting:
    """Runs edits on other shapes. A shape counts only if the unedited script can run with it."""

    def __init__(self, pool: Pool, shapes: OtherShapes, budget: Budget) -> None:
        self._pool, self._shapes, self._budget = pool, shapes, budget
        self._unedited: dict[tuple[str, ...], Outcome] = {}

    def of(self, texts: dict[str, str]) -> Vetted:
        """An edit must pass with some other value of each size, and break no broadcast that works without it.

        One value of a size is enough, since the other may be beyond what the kernel was ever meant for.
        """
        shapes, held = self._shapes, 0
        for size in shapes.sizes:
            failed: list[str] = []
            for edited, unedited in zip(shapes.resized(size, texts), shapes.resized(size, {})):
                if self._run(edited) == Outcome.PASSES:
                    held, failed = held + 1, []
                    break
                failed += [edited.words] * (self._as_it_is(unedited) != Outcome.STOPS)
            if failed:
                return Vetted(held, failed[0])
        for shared in self._broadcasts(texts):
            if self._run(shared) != Outcome.PASSES:
                return Vetted(held, f"{shared.words}, where the unedited code passes")
            held += 1
        return Vetted(held)

    def _broadcasts(self, texts: dict[str, str]) -> Iterable[Shape]:
        for draw in self._shapes.draws:
            unedited, edited = (self._shapes.broadcast(draw, each) for each in ({}, texts))
            if unedited and edited and self._as_it_is(unedited) == Outcome.PASSES:
                yield edited

    def _as_it_is(self, shape: Shape) -> Outcome:
        key = (*shape.texts.values(), *shape.arguments)
        if key not in self._unedited:
            self._unedited[key] = self._run(shape)
        return self._unedited[key]

    def _run(self, shape: Shape) -> Outcome:
        answer: tuple[Outcome, float] | None = dict(self._pool.map([("reshaped", shape)], after="control"))[0]
        outcome, seconds = answer or (Outcome.STOPS, 0.0)
        self._budget.spent += seconds
        return outcome
