"""Follows what launches wrote to where the script compares it, and traces an exception to a comparison."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..ir import Op
from ..machine.execution import Execution
from ..model.comparison import Comparison
from ..model.launch import Launch
from ..model.source import Place
from ..oracle import rounding
from ..oracle.comparisons import Comparisons
from ..oracle.conditions import Condition, condition_at
from ..oracle.numpy_comparisons import pair_of
from ..oracle.pairs import Pair
from ..oracle.tape import Tape, Writer, is_plain
from ..sanitizer.stores import Stores, Writes
from ..util.callers import is_users, user_stack


class Results:
    """Keeps the tape and the comparisons of one session."""

    def __init__(self, made: Callable[[Pair], None]) -> None:
        self.tape = Tape()
        self.comparisons = Comparisons(self.tape, made)
        self.launch_sites: set[Place] = set()  # every line that has led to a launch
        self._written: dict[Any, Writes | None] = {}
        self._rounding: float | None = None  # of the launch that is under way

    @contextlib.contextmanager
    def around(self, launch: Launch, number: int) -> Iterator[None]:
        tensors = [tensor for tensor in launch.tensors().values() if is_plain(tensor)]
        self.comparisons.launching([tensor.untyped_storage() for tensor in tensors])
        try:
            yield
        finally:
            written, error, self._written, self._rounding = self._written, self._rounding, {}, None
            self.launch_sites.update(stack := user_stack())
            writers = {s: Writer(launch.name, launch.grid, stack, number, writes) for s, writes in written.items()}
            error = rounding.of_types(tensor.dtype for tensor in tensors) if error is None else error
            self.tape.launched(tensors, writers, error)

    def executed(self, execution: Execution, stores: Stores, ended: bool) -> None:
        """What a launch that did not end left behind is nobody's result."""
        self._rounding, self._written = rounding.of_kernel(execution.graph.ops), {}
        if ended:
            passed = [a for a in execution.memory.allocations.values() if execution.usage.is_written(a)]
            self._written = {**{a.storage: Writes() for a in passed}, **stores.by_storage}

    def executed_unchecked(self, ops: Iterable[Op], written: Iterable[Any]) -> None:
        """Notes a launch that a plugin executed, with the storages that it may have written."""
        self._rounding, self._written = rounding.of_kernel(tuple(ops)), dict.fromkeys(written)

    def behind(self, error: BaseException) -> Pair | None:
        """The comparison that an exception was raised in, or that its condition comes from."""
        cause = error.__cause__ or error.__context__  # `except AssertionError: raise ...`
        if isinstance(cause, AssertionError) and (pair := self.behind(cause)):
            return pair
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        pairs = self.comparisons.pairs[::-1]
        places = [place for place in reversed(frames) if is_users(place[0])]
        if not places:
            return None
        inside = any("/testing" in file for file, _ in frames[frames.index(places[0]) + 1 :])
        if inside and isinstance(error, AssertionError) and pairs and pairs[0].stack[0] == places[0]:
            return None if pairs[0].held or not pairs[0].comparison().wrong.any() else pairs[0]
        deliberate = isinstance(error, AssertionError | SystemExit) or type(error).__name__ == "Failed"  # pytest.fail
        for file, line in places:
            condition = condition_at((file, line))
            if condition is None or not (deliberate or (condition.is_raise and frames[-1] == (file, line))):
                break
            deliberate = True
            near = [p for p in pairs if not p.held and any(f == file and n in condition.lines for f, n in p.stack)]
            failing = next((pair for pair in near if _fails(pair.comparison())), None)
            if failing is None and not condition.compound:  # the script asks for more than rounding gives
                failing = next((pair for pair in near if pair.comparison().error.any()), None)
            if failing is None and not any(f == file and n in condition.lines for p in pairs for f, n in p.stack):
                failing = self._in_numpy(error, (file, line), condition)
            if failing is not None or not condition.from_caller:
                return failing
            pairs = [p for p in pairs if not any(f == file and n in condition.scope for f, n in p.stack)]
        return None

    def _in_numpy(self, error: BaseException, place: Place, condition: Condition) -> Pair | None:
        """NumPy's arithmetic goes unseen, so a difference in the condition is taken from the frame's variables."""
        frames = {(f.f_code.co_filename, line): f for f, line in traceback.walk_tb(error.__traceback__)}
        values = {**frames[place].f_globals, **frames[place].f_locals}
        for names in condition.differences:
            first, second = (values.get(name) for name in names)
            if getattr(first, "shape", 0) == getattr(second, "shape", 1):
                pair = pair_of(self.comparisons, first, second, [place])
                if pair is not None and _fails(pair.comparison()):
                    pair.quiet = True
                    return pair
        return None


def _fails(comparison: Comparison) -> bool:
    return not comparison.passes and bool(comparison.wrong.any())
