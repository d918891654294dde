"""DiagnosticLog: collects the diagnostics of one launch. It counts repeats, and neither merges nor silences."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from ..ir import Op
from ..ir.ptx.model import Instruction
from ..model.diagnostics import Diagnostic
from ..toolchain.compiler import Compiled


class DiagnosticLog:
    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self._diagnostics: dict[Hashable, Diagnostic] = {}

    def __iter__(self) -> Iterator[Diagnostic]:
        return iter(self._diagnostics.values())

    def note(
        self,
        rule: str,
        severity: str,
        causes: Sequence[Hashable],
        ops: Sequence[tuple[Op | Instruction, str]],
        count: int,
        describe: Callable[[], dict[str, Any]],
    ) -> Diagnostic:
        """Records that something happened `count` times. `describe` gives the other fields, the first time.

        `rule` is a stable code, such as `out-of-bounds/view`, that starts with a kind from `KINDS`.
        The first of `ops` is the guilty one, and each comes with a remark on its part.
        """
        key = rule.partition("/")[0], severity, tuple(causes), tuple(ops)
        if key not in self._diagnostics:
            places = [(self._compiled.place(op), remark) for op, remark in ops]
            rank = tuple(op.number for op, _ in ops)
            self._diagnostics[key] = Diagnostic(
                rule, severity, self._compiled.kernel, places, rank=rank, causes=causes, **describe()
            )
        self._diagnostics[key].count += count
        return self._diagnostics[key]
