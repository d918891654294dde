"""Collects all that the checks have to say about one launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ..ir import Op
from ..ir.ptx.model import Instruction
from ..machine.threads.scheduler import Refused
from ..machine.tiles.table import CannotExecute
from ..model.diagnostics import Diagnostic
from ..model.findings import KINDS, Unchecked
from ..toolchain.compiler import Compiled
from ..util.errors import Unsupported, cause_of
from ..util.files import shown
from .undefined import UndefinedBehaviour


class DiagnosticLog:
    """Takes a launch's diagnostics and counts their repeats. Merging and silencing are left to the verdict."""

    def __init__(self, compiled: Compiled, undefined: UndefinedBehaviour | None = None) -> None:
        self._compiled, self._undefined = compiled, undefined or UndefinedBehaviour()
        self._diagnostics: dict[Hashable, Diagnostic] = {}
        self.unchecked: list[Unchecked] = []
        self.kinds: list[str] = []  # for the launch's entry in the report; some come only once its outputs are used
        self.remarks: dict[str, Any] = {"compared": {"stage": None, "programs": 0}}  # further fields of that entry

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
        kind = rule.partition("/")[0]
        key = kind, severity, tuple(causes), tuple(ops)
        if key not in self._diagnostics:
            places = [(self._compiled.place(op), remark) for op, remark in ops]
            rank = tuple(op.number for op, _ in ops)
            self._diagnostics[key] = Diagnostic(
                rule, severity, self._compiled.kernel, places, rank=rank, causes=causes, **describe()
            )
            self._undefined.possible |= KINDS[kind].undefined
            self._undefined.certain |= KINDS[kind].undefined and severity == "error"
        self._diagnostics[key].count += count
        return self._diagnostics[key]

    def skip(self, error: Unsupported, rule: str = "launch/unsupported", prefix: str = "") -> None:
        """Records that something could not be checked."""
        at = error.op if isinstance(error, CannotExecute) else error.instruction if isinstance(error, Refused) else None
        file, line = (None, None) if at is None else self._compiled.place(at)
        reason = prefix + str(error)
        self.unchecked.append(
            Unchecked(self._compiled.kernel, reason, file and shown(file), line, rule, cause_of(error))
        )

    def absorb(self, other: DiagnosticLog) -> None:
        """Adds the diagnostics of a log that a check kept for itself."""
        self._diagnostics |= other._diagnostics

    def collected(self) -> list[Diagnostic]:
        """Gives the diagnostics to the log's owner. A check does not read those of the others."""
        return list(self._diagnostics.values())
