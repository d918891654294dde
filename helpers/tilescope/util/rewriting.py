"""Edits Python source at the nodes of its syntax tree, and leaves the rest of the text as it was written."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

Node = ast.expr | ast.stmt | ast.keyword

_ATOM = 12
_PRECEDENCE = {
    ast.IfExp: 1, ast.Or: 2, ast.And: 2, ast.Not: 3, ast.Compare: 4, ast.BitOr: 5, ast.BitXor: 5, ast.BitAnd: 6,
    ast.LShift: 7, ast.RShift: 7, ast.Add: 8, ast.Sub: 8, ast.Mult: 9, ast.Div: 9, ast.FloorDiv: 9, ast.Mod: 9,
    ast.MatMult: 9, ast.USub: 10, ast.UAdd: 10, ast.Invert: 10, ast.Pow: 11, ast.Lambda: 0,
    ast.NamedExpr: 0, ast.Yield: 0, ast.YieldFrom: 0,
}  # fmt: skip


@dataclass(frozen=True, order=True)
class Change:
    """Replaces one span of a file with new text."""

    file: str
    start: int  # in bytes of UTF-8, as the parser counts
    stop: int
    text: str


@dataclass(frozen=True)
class Wrap:
    """Puts text around one span, inside which other changes may lie."""

    start: int
    stop: int
    before: str
    after: str


class Rewriter:
    """Makes changes for the nodes of `tree`. It is never altered itself: `edited` applies changes to a copy."""

    def __init__(self, text: str, file: str = "") -> None:
        self.text, self.file, self.tree = text, file, ast.parse(text)
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        self._bytes = text.encode()
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self._bytes.split(b"\n"))]

    def span(self, node: Node) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return self._starts[node.lineno - 1] + node.col_offset, self._starts[node.end_lineno - 1] + node.end_col_offset

    def code(self, node: Node) -> str:
        return self._bytes[slice(*self.span(node))].decode()

    def operand(self, node: ast.expr, of: type = ast.Pow) -> str:
        """Gives the node's code in a form that is safe beside the operator `of`, and by default beside any."""
        return self.code(node) if _precedence(node) > _PRECEDENCE[of] else f"({self.code(node)})"

    def indent(self, node: ast.stmt) -> str:
        return self._bytes[self._starts[node.lineno - 1] :][: node.col_offset].decode()

    def siblings(self, node: ast.stmt) -> list[ast.stmt]:
        """Gives the block that holds a statement."""
        return next(body for _, body in ast.iter_fields(self.parents[node]) if isinstance(body, list) and node in body)

    def replacing(self, node: Node, text: str) -> Change:
        """Replaces a node. An expression gets parentheses if its place needs them."""
        if isinstance(node, ast.expr) and self._needs_parentheses(node, ast.parse(f"({text})", mode="eval").body):
            text = f"({text})"
        return Change(self.file, *self.span(node), text)

    def replacing_lines(self, first: int, last: int, text: str = "") -> Change:
        """Replaces whole lines, counted from 1. With `last` just before `first`, it inserts the text there."""
        return Change(self.file, self._starts[first - 1], self._starts[last], text)

    def inserting(self, before: ast.stmt, text: str) -> Change:
        start = self.span(before)[0]
        return Change(self.file, start, start, f"{text}\n{self.indent(before)}")

    def appending(self, after: ast.stmt, text: str) -> Change:
        stop = self._starts[after.end_lineno or 0] - 1
        return Change(self.file, stop, stop, f"\n{self.indent(after)}{text}")

    def deleting(self, node: ast.stmt, along_with: Collection[ast.stmt] = ()) -> Change:
        """Deletes a statement. It leaves `pass` where the block would be empty, or the line is shared."""
        first, *rest = siblings = self.siblings(node)
        empties = node is first and all(other in along_with for other in rest)
        if empties or sum(node.lineno in (s.lineno, s.end_lineno) for s in siblings) > 1:
            return self.replacing(node, "pass")
        return self.replacing_lines(node.lineno, node.end_lineno or 0)

    def adding_keyword(self, call: ast.Call, name: str, value: str) -> Change:
        ends = [self.span(each)[1] for each in call.args] + [self.span(each)[1] for each in call.keywords]
        at = self.span(call)[1] - 1
        comma = bool(ends) and not self._bytes[max(ends) : at].strip(b") \n").startswith(b",")
        return Change(self.file, at, at, f"{', ' * comma}{name}={value}")

    def setting_keywords(self, call: ast.Call, **values: str) -> list[Change]:
        """Replaces the keywords that a call has, and adds the others."""
        given = {each.arg: each.value for each in call.keywords}
        changes = [self.replacing(given[name], value) for name, value in values.items() if name in given]
        if missing := [name for name in values if name not in given]:
            others = "".join(f", {name}={values[name]}" for name in missing[1:])
            changes.append(self.adding_keyword(call, missing[0], values[missing[0]] + others))
        return changes

    def wrapping(self, node: Node, template: str) -> Wrap:
        """Puts a node in the place of the first `{}` in `template`."""
        before, _, after = template.partition("{}")
        return Wrap(*self.span(node), before, after)

    def replaced_by(self, change: Change) -> str:
        """Gives the text that a change takes out."""
        return self._bytes[change.start : change.stop].decode()

    def edited(self, changes: Iterable[Change | Wrap]) -> str:
        """Gives the text with the changes applied. They must not overlap. Of two wraps, the later is the outer one."""
        splices: list[tuple[int, tuple[int, ...], int, str]] = []  # start, the order among those there, stop, text
        for i, change in enumerate(changes):
            if isinstance(change, Wrap):
                splices.append((change.start, (2, -change.stop, -i), change.start, change.before))
                splices.append((change.stop, (0, -change.start, i), change.stop, change.after))
            else:
                splices.append((change.start, (1 if change.start == change.stop else 3,), change.stop, change.text))
        text = self._bytes
        for start, _, stop, new in sorted(splices, reverse=True):
            text = text[:start] + new.encode() + text[stop:]
        return text.decode()

    def _needs_parentheses(self, old: ast.expr, new: ast.expr) -> bool:
        parent, (start, stop) = self.parents[old], self.span(old)
        if self._bytes[start - 1 : start] + self._bytes[stop : stop + 1] == b"()" and not isinstance(parent, ast.Call):
            return False
        if isinstance(new, ast.Tuple):
            return True
        if isinstance(parent, ast.Attribute | ast.Subscript):
            return old is parent.value and _precedence(new) < _ATOM
        if isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Compare | ast.BoolOp | ast.IfExp):
            leftmost = isinstance(parent, ast.BinOp) and old is parent.left and not isinstance(parent.op, ast.Pow)
            return _precedence(new) + leftmost <= _precedence(parent)
        return False


def find_all(root: ast.AST, kind: Any) -> list[Any]:
    """Finds the nodes of a type, or of a union of types, in the order of the text. An outer node comes first."""
    found: list[Any] = [node for node in ast.walk(root) if isinstance(node, kind)]
    return sorted(found, key=lambda node: (node.lineno, node.col_offset))


def _precedence(node: ast.expr) -> int:
    return _PRECEDENCE.get(type(getattr(node, "op", node)), _ATOM)
