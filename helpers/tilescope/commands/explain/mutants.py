"""Mutant: a small change to the user's source, with the line that it would blame."""

from __future__ import annotations

import ast
import dataclasses
import difflib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from ...model.source import Place, first_line
from ...util.files import shown


class Family(Enum):
    """What an edit tests. The value is the question, as the page asks it."""

    REACH = "Which lines lead to the wrong elements?"
    LAYOUT = "Does the layout of an argument matter?"
    ALIASING = "Does the kernel overwrite something that is still needed?"
    BLOCKS = "Does the block size matter?"
    PADDING = "Do masked lanes or unwritten memory matter?"
    PRECISION = "Is it rounding?"
    INDEX = "Is an index, a stride or a bound off?"
    LOGIC = "Is a condition or the order of statements off?"
    FORMULA = "Is a term or a factor off?"
    HOST = "Does the host pass something wrong?"


@dataclass(frozen=True, order=True)
class Change:
    file: str
    start: int  # in bytes of UTF-8, as the parser counts
    stop: int
    text: str


@dataclass(frozen=True)
class Mutant:
    changes: tuple[Change, ...]
    place: Place
    family: Family
    prior: float  # how likely a fix of this sort is, from 0 to 1; it orders the search and breaks ties
    words: str  # completes "with ..., the error falls"
    blames: tuple[tuple[Place, str], ...] = ()  # lines that a success accuses before its own, each with a remark

    def plus(self, other: Mutant) -> Mutant | None:
        """Both edits at once, blaming this one's line. None if they touch the same text."""
        changes = sorted([*self.changes, *other.changes])
        if any(a.file == b.file and a.stop > b.start for a, b in itertools.pairwise(changes)):
            return None
        words = f"{self.words} and, at line {other.place[1]}, {other.words}"
        return dataclasses.replace(self, changes=tuple(changes), prior=min(self.prior, other.prior), words=words)


class Source:
    """One file's text and its syntax tree."""

    def __init__(self, file: str, text: str) -> None:
        self.file, self.text, self.tree = file, text, ast.parse(text)
        self._bytes = text.encode()
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self._bytes.split(b"\n"))]
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def code(self, node: ast.expr | ast.stmt | ast.keyword) -> str:
        start, stop = self._span(node)
        return self._bytes[start:stop].decode()

    def operand(self, node: ast.expr) -> str:
        """Its code, safe to put beside any operator."""
        return self.code(node) if _binding(node) == _ATOM else f"({self.code(node)})"

    def place(self, node: ast.expr | ast.stmt) -> Place:
        return self.file, node.lineno

    def function_at(self, line: int) -> ast.FunctionDef | None:
        """The innermost function that covers a line, with its decorators."""
        functions = [node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef)]
        covering = [f for f in functions if first_line(f) <= line <= (f.end_lineno or 0)]
        return max(covering, key=lambda function: function.lineno, default=None)

    def siblings(self, node: ast.stmt) -> list[ast.stmt]:
        """The block that holds it."""
        return next(body for _, body in ast.iter_fields(self.parents[node]) if isinstance(body, list) and node in body)

    def replacing(self, node: ast.expr | ast.stmt | ast.keyword, text: str) -> Change:
        if isinstance(node, ast.expr) and self._needs_parentheses(node, ast.parse(f"({text})", mode="eval").body):
            text = f"({text})"
        return Change(self.file, *self._span(node), text)

    def inserting(self, before: ast.stmt, text: str) -> Change:
        start = self._span(before)[0]
        return Change(self.file, start, start, f"{text}\n{self._indent(before)}")

    def appending(self, after: ast.stmt, text: str) -> Change:
        stop = self._starts[after.end_lineno or 0] - 1
        return Change(self.file, stop, stop, f"\n{self._indent(after)}{text}")

    def deleting(self, node: ast.stmt) -> Change:
        siblings = self.siblings(node)
        if len(siblings) == 1 or sum(node.lineno in (s.lineno, s.end_lineno) for s in siblings) > 1:
            return self.replacing(node, "pass")
        return Change(self.file, self._starts[node.lineno - 1], self._starts[node.end_lineno or 0], "")

    def swap(self, node: ast.expr | ast.stmt, text: str, family: Family, prior: float) -> Mutant:
        words = f"`{_brief(text)}` in place of `{_brief(self.code(node))}`"
        return Mutant((self.replacing(node, text),), self.place(node), family, prior, words)

    def with_keyword(self, call: ast.Call, name: str, value: str, family: Family, prior: float) -> Mutant:
        given = next((keyword for keyword in call.keywords if keyword.arg == name), None)
        if given is not None:
            return self.swap(given.value, value, family, prior)
        ends = [self._span(each)[1] for each in call.args] + [self._span(each)[1] for each in call.keywords]
        at = self._span(call)[1] - 1
        comma = bool(ends) and not self._bytes[max(ends) : at].strip(b") \n").startswith(b",")
        change = Change(self.file, at, at, f"{', ' * comma}{name}={value}")
        return Mutant((change,), self.place(call), family, prior, f"`{name}={value}` added")

    def replaced_by(self, change: Change) -> str:
        return self._bytes[change.start : change.stop].decode()

    def is_touched(self, node: ast.expr, edit: Mutant) -> bool:
        start, stop = self._span(node)
        return any(change.file == self.file and start <= change.start < stop for change in edit.changes)

    def edited(self, changes: Iterable[Change]) -> str:
        text = self._bytes
        for change in sorted(changes, reverse=True):
            text = text[: change.start] + change.text.encode() + text[change.stop :]
        return text.decode()

    def _span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return self._starts[node.lineno - 1] + node.col_offset, self._starts[node.end_lineno - 1] + node.end_col_offset

    def _indent(self, node: ast.stmt) -> str:
        return self._bytes[self._starts[node.lineno - 1] :][: node.col_offset].decode()

    def _needs_parentheses(self, old: ast.expr, new: ast.expr) -> bool:
        parent, (start, stop) = self.parents[old], self._span(old)
        if self._bytes[start - 1 : start] + self._bytes[stop : stop + 1] == b"()" and not isinstance(parent, ast.Call):
            return False
        if isinstance(new, ast.Tuple):
            return True
        if isinstance(parent, ast.Attribute | ast.Subscript):
            return old is parent.value and _binding(new) < _ATOM
        if isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Compare | ast.BoolOp | ast.IfExp):
            leftmost = isinstance(parent, ast.BinOp) and old is parent.left and not isinstance(parent.op, ast.Pow)
            return _binding(new) + leftmost <= _binding(parent)
        return False


_ATOM = 12
_BINDINGS = {
    ast.IfExp: 1, ast.Or: 2, ast.And: 2, ast.Not: 3, ast.Compare: 4, ast.BitOr: 5, ast.BitXor: 5, ast.BitAnd: 6,
    ast.LShift: 7, ast.RShift: 7, ast.Add: 8, ast.Sub: 8, ast.Mult: 9, ast.Div: 9, ast.FloorDiv: 9, ast.Mod: 9,
    ast.MatMult: 9, ast.USub: 10, ast.UAdd: 10, ast.Invert: 10, ast.Pow: 11, ast.Lambda: 0,
}  # fmt: skip


def _binding(node: ast.expr) -> int:
    return _BINDINGS.get(type(getattr(node, "op", node)), _ATOM)


def _brief(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 90 else f"{text[:42]} ... {text[-42:]}"


def texts(sources: Mapping[str, Source], edit: Mutant) -> dict[str, str]:
    """The new text of each file that it changes."""
    files = dict.fromkeys(change.file for change in edit.changes)
    return {file: sources[file].edited(change for change in edit.changes if change.file == file) for file in files}


def patch(sources: Mapping[str, Source], edit: Mutant) -> str:
    """A unified diff."""
    lines: list[str] = []
    for file, text in texts(sources, edit).items():
        old, new = (version.removesuffix("\n").split("\n") for version in (sources[file].text, text))
        lines += difflib.unified_diff(old, new, shown(file), shown(file), n=2, lineterm="")
    return "\n".join(lines) + "\n"


def likeness(a: str, b: str) -> float:
    """How easily one name is written for the other, from 0 to 1."""
    return difflib.SequenceMatcher(None, a.lower(), b.lower()).ratio()
