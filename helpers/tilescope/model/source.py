"""Reads the user's source lines, and the comment that silences a finding on one."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import re
from collections import Counter

from ..util.files import shown
from .findings import Related

Place = tuple[str, int]
_LONGEST = 200  # characters
ORIGINS: dict[Place, list[Place]] = {}  # for a generated line, the user's lines that it was made from
_IGNORE = re.compile(r"#.*\btilescope:\s*ignore\[([^\]]*)\]")


def related(place: Place, note: str = "") -> Related:
    return Related(shown(place[0]), place[1], note, _code(place))


def _code(place: Place) -> str:
    """Of a call that spans lines, Triton may name any argument's, such as `acc,`. So a short one is given whole."""
    statement = statement_at(place)
    if statement is not None and statement.end_lineno != statement.lineno and not hasattr(statement, "body"):
        whole = ast.unparse(statement)
        if len(whole) <= _LONGEST:
            return whole
    return linecache.getline(*place).strip()


def silences(place: Place, kind: str) -> bool:
    """Whether the statement at `place` carries `# tilescope: ignore[kind]`."""
    statement = statement_at(place)
    simple = statement is not None and not hasattr(statement, "body")
    lines = range(statement.lineno, (statement.end_lineno or 0) + 1) if statement and simple else [place[1]]
    comments = (_IGNORE.search(linecache.getline(place[0], line)) for line in lines)
    return any(kind in re.split(r"[\s,]+", comment[1]) for comment in comments if comment)


def statement_at(place: Place) -> ast.stmt | None:
    """The innermost statement that covers a line."""
    return _statements("".join(linecache.getlines(place[0]))).get(place[1])


def anchor(place: Place) -> tuple[str, str, int]:
    """What names a statement wherever it moves: its function, its text, and how many of that text come before it."""
    blank = ("", linecache.getline(*place).strip(), 0)
    return _anchors("".join(linecache.getlines(place[0]))).get(place[1], blank)


def gist(code: str) -> str:
    """Releases of Python differ in the brackets and quotes with which they write a statement."""
    return re.sub(r"[\s()'\"]", "", code)


@functools.lru_cache(maxsize=32)
def _anchors(text: str) -> dict[int, tuple[str, str, int]]:
    anchors: dict[int, tuple[str, str, int]] = {}
    seen: Counter[tuple[str, str]] = Counter()

    def visit(node: ast.AST, scope: str) -> None:
        if isinstance(node, ast.stmt):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                scope, code = f"{scope}.{node.name}".lstrip("."), node.name
            else:
                code = ast.unparse(node).partition("\n")[0]
            lines = range(node.lineno, (node.end_lineno or 0) + 1)
            anchors.update(dict.fromkeys(lines, (scope, code, seen[scope, gist(code)])))
            seen[scope, gist(code)] += 1
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                visit(child, scope)

    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        visit(ast.parse(text), "")
    return anchors


@functools.lru_cache(maxsize=32)
def _statements(text: str) -> dict[int, ast.stmt]:
    try:
        nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)]
    except (SyntaxError, ValueError):
        return {}
    return {line: node for node in nodes for line in range(node.lineno, (node.end_lineno or 0) + 1)}


def first_line(function: ast.FunctionDef) -> int:
    """Gives the line on which a function starts, which is that of its first decorator if it has one."""
    return min([function.lineno, *(decorator.lineno for decorator in function.decorator_list)])
