"""FactLog: collects the facts of one launch. It counts repeats, and neither merges nor silences."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from ..ir import Op
from ..ir.ptx.model import Instruction
from ..model.diagnostics import Fact
from ..toolchain.compiler import Compiled


class FactLog:
    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self._facts: dict[Hashable, Fact] = {}

    def __iter__(self) -> Iterator[Fact]:
        return iter(self._facts.values())

    def note(
        self,
        kind: str,
        severity: str,
        causes: Sequence[Hashable],
        ops: Sequence[tuple[Op | Instruction, str]],
        count: int,
        describe: Callable[[], dict[str, Any]],
    ) -> Fact:
        """Records that something happened `count` times. `describe` gives the other fields, the first time.

        The first of `ops` is the guilty one, and each comes with a remark on its part.
        """
        key = kind, severity, tuple(causes), tuple(ops)
        if key not in self._facts:
            places = [(self._compiled.place(op), remark) for op, remark in ops]
            rank = tuple(op.number for op, _ in ops)
            self._facts[key] = Fact(
                kind, severity, self._compiled.kernel, places, rank=rank, causes=causes, **describe()
            )
        self._facts[key].count += count
        return self._facts[key]
