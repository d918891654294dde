"""Finds a false `tl.multiple_of` on a kernel's argument or a loop's counter.

No op made these values, so the hint is not in the IR and does no harm. It is read from the kernel's source.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import Op
from ...machine.programs import Programs
from ...machine.values import Value
from ..base import Check


@dataclass(frozen=True)
class _Hint:
    name: str
    multiple: ast.expr
    line: int  # in the kernel's source
    loop: ast.For | None  # whose counter it is


class DroppedHints(Check):
    """Warns of a false hint that the compiler happens to drop."""

    def __post_init__(self) -> None:
        self._file, self._start = next(iter(self.execution.compiled.spec.sources.files.values()))
        self._counters: list[tuple[int, _Hint, int]] = []
        for hint in _hints(self.execution.launch.kernel.src):
            if (multiple := self._known(hint.multiple)) is None or multiple < 2:
                continue
            if hint.loop is None:
                self._argument(hint, multiple)
            elif self._counts_up(hint.loop.iter):
                self._counters.append((self._start + hint.loop.lineno - 1, hint, multiple))

    def _counts_up(self, call: ast.expr) -> bool:
        """A loop with a negative constant for its step is turned round in the IR, where its counter is another."""
        if not isinstance(call, ast.Call):
            return False
        steps = [*call.args[2:3], *(word.value for word in call.keywords if word.arg == "step")]
        return all((self._known(step) or 0) > 0 for step in steps)

    def _known(self, node: ast.expr) -> int | None:
        value = self.execution.launch.args.get(node.id) if isinstance(node, ast.Name) else getattr(node, "value", None)
        return value if isinstance(value, int) else None

    def _argument(self, hint: _Hint, multiple: int) -> None:
        value: Any = self.execution.launch.args.get(hint.name)
        if hasattr(value, "storage_offset"):
            value = value.storage_offset() * value.element_size()
        if isinstance(value, int) and value % multiple:
            self._warn(self.execution.module.kernel, hint, multiple, value, 1)

    def on_for_loop(self, frame: Programs, op: Op, start: Value, stop: Value, step: Value) -> None:
        for line, hint, multiple in self._counters:
            if self.execution.place(op) == (self._file, line):
                for value in (start.data.astype(np.int64), start.data.astype(np.int64) + step.data):
                    if (false := frame.each((value < stop.data) & (value % multiple != 0))).any():
                        self._warn(op, hint, multiple, frame.each(value)[false][0], int(false.sum()))
                        break

    def _warn(self, op: Op, hint: _Hint, multiple: int, value: int, count: int) -> None:
        place = self._file, self._start + hint.line - 1
        subject = "loop's counter" if hint.loop else "kernel's argument"
        fields = {
            "message": f"this tl.multiple_of(..., {multiple}) is false, but the compiler drops a hint on a {subject}",
            "example": f"{hint.name} is {value % multiple} past a multiple",
            "advice": "remove the hint: on a value computed from this one it would be believed",
        }
        diagnostic = self.diagnostics.note("promise/dropped-hint", "warning", [place], [(op, "")], count, fields.copy)
        diagnostic.places[0] = place, ""


@functools.lru_cache(maxsize=256)
def _hints(source: str) -> list[_Hint]:
    if "multiple_of" not in source:
        return []
    function = ast.parse(source).body[0]
    assert isinstance(function, ast.FunctionDef)
    found = list(_leading(function.body, {arg.arg for arg in function.args.args}, None))
    for loop in ast.walk(function):
        if isinstance(loop, ast.For) and isinstance(loop.target, ast.Name):
            found += _leading(loop.body, {loop.target.id}, loop)
    return found


def _leading(body: list[ast.stmt], names: set[str], loop: ast.For | None) -> Iterator[_Hint]:
    """The hints on these names that are always reached, before the name is given another value."""
    for statement in body:
        nodes = list(ast.walk(statement))
        if any(isinstance(node, ast.Return) for node in nodes):
            return
        if isinstance(statement, ast.Assign | ast.Expr) and not any(isinstance(node, ast.IfExp) for node in nodes):
            for node in nodes:
                match node:
                    case ast.Call(ast.Attribute(attr="multiple_of"), [ast.Name(name), multiple]) if name in names:
                        yield _Hint(name, multiple, node.lineno, loop)
        names = names - {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
