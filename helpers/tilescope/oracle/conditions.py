"""Finds the lines that an `assert`, a `raise` or an exit takes its condition from, as a static slice by names."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
from collections.abc import Iterator
from dataclasses import dataclass

from ..model.source import Place

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)
_CONVERSIONS = frozenset({"cpu", "numpy", "detach", "float", "double", "astype"})
_METADATA = frozenset(
    {"shape", "dtype", "device", "ndim", "dim", "size", "numel", "stride", "is_contiguous", "is_cuda"}
)


@dataclass(frozen=True)
class Condition:
    """Holds the lines behind a condition, and what is known of its form."""

    lines: frozenset[int]
    scope: range  # the lines of the function
    from_caller: bool  # it depends on a parameter
    compound: bool  # it joins several tests, any of which may be the one that failed
    is_raise: bool
    differences: tuple[tuple[str, str], ...]  # the names in each `a - b`, where the sides are at most converted


def path_to(place: Place) -> list[ast.AST]:
    """The statements that cover a line, from their function or module inwards."""
    try:
        tree = ast.parse("".join(linecache.getlines(place[0])))
    except (SyntaxError, ValueError):
        return []
    path: list[ast.AST] = [tree]
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt | ast.ExceptHandler) and place[1] in _lines(node):
            path = [node] if isinstance(node, _SCOPES) else [*path, node]
    return path


def condition_at(place: Place) -> Condition | None:
    if len(path := path_to(place)) < 2:
        return None
    scope, last = path[0], path[-1]
    tests: list[ast.AST] = [last.test] if isinstance(last, ast.Assert) else []
    if not isinstance(last, ast.Assert | ast.Raise):
        tests.append(last)
    if not isinstance(last, ast.Assert) or isinstance(last.test, ast.Constant):
        tests += _guards(path)
    lines, names, pending = set[int](), set[str](), list(tests)
    differences = []
    while pending:
        node = pending.pop()
        subtractions = (n for n in ast.walk(node) if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Sub))
        differences += [(_converted(n.left), _converted(n.right)) for n in subtractions]
        lines.update(_lines(node))
        for name in set(_read(node)) - names:
            names.add(name)
            pending += _sources(scope, name, [])
    parameters = (
        {node.arg for node in ast.walk(scope.args) if isinstance(node, ast.arg)} if hasattr(scope, "args") else set()
    )
    compound = any(isinstance(node, ast.BoolOp) for test in tests for node in ast.walk(test))
    extent = range(0) if isinstance(scope, ast.Module) else _lines(scope)
    return Condition(
        frozenset(lines), extent, bool(names & parameters), compound, isinstance(last, ast.Raise), tuple(differences)
    )


def is_asserted(place: Place) -> bool:
    """Whether an `assert`, a `raise` or a call such as `assert_close` takes its condition from this line."""
    return place[1] in _asserted_lines(place[0], "".join(linecache.getlines(place[0])))


@functools.lru_cache(maxsize=32)
def _asserted_lines(file: str, text: str) -> frozenset[int]:
    lines = frozenset[int]()
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            calls = isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2].startswith("assert")
            if (calls or isinstance(node, ast.Assert | ast.Raise)) and (found := condition_at((file, _lines(node)[0]))):
                lines |= found.lines
    return lines


def still_to_run(place: Place) -> Iterator[ast.AST]:
    """The code of a line's function that might have run after it."""
    path = path_to(place)
    blocks = [
        i for i, node in enumerate(path) if isinstance(node, ast.With) and "checking(" in ast.unparse(node.items[0])
    ]
    path = path[max(blocks, default=0) :]  # what follows a `checking()` block is no part of it
    for outer, inner in zip(path, path[1:]):
        for block in (getattr(outer, name, []) for name in ("body", "orelse")):
            if inner in block:
                for statement in block[0 if isinstance(outer, ast.For | ast.While) else block.index(inner) + 1 :]:
                    yield from () if isinstance(statement, _SCOPES) else ast.walk(statement)


def _lines(node: ast.AST) -> range:
    return range(getattr(node, "lineno", 0), getattr(node, "end_lineno", 0) + 1)


def _converted(node: ast.AST) -> str:
    """`out` for `out.cpu().numpy()`. Empty for anything that computes."""
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _CONVERSIONS:
        node = node.func.value
    return node.id if isinstance(node, ast.Name) else ""


def _guards(path: list[ast.AST]) -> list[ast.AST]:
    """What decides most nearly whether the last statement runs: its `if`, its `try`, or an early return."""
    for outer, inner in reversed(list(zip(path, path[1:]))):
        if isinstance(outer, ast.Try) and isinstance(inner, ast.ExceptHandler):
            return list(outer.body)
        block = getattr(outer, "body", [])
        earlier = block[: block.index(inner)] if inner in block else []
        leaves = [
            s.test for s in earlier if isinstance(s, ast.If) and isinstance(s.body[-1], ast.Return | ast.Continue)
        ]
        if isinstance(outer, ast.If) and ast.unparse(outer.test) != "__name__ == '__main__'":
            return [outer.test]
        if leaves:
            return [leaves[-1]]
    return []


def _read(node: ast.AST) -> Iterator[str]:
    """The names whose values, and not only whose shapes or types, a node uses."""
    if isinstance(node, ast.Name):
        yield node.id
    elif not (isinstance(node, ast.Attribute) and node.attr in _METADATA):
        for child in ast.iter_child_nodes(node):
            yield from _read(child)


def _sources(scope: ast.AST, name: str, guards: list[ast.AST]) -> Iterator[ast.AST]:
    """What goes into a name: assigned or appended values, and the tests under which that happens."""
    for node in ast.iter_child_nodes(scope):
        targets, value = [], None
        if isinstance(node, ast.Assign):
            targets, value = node.targets, node.value
        elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
            targets, value = [node.target], node.value
        elif isinstance(node, ast.For):
            targets, value = [node.target], node.iter
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("append", "extend", "add", "update"):
            targets, value = [node.func], node
        if value is not None and any(name in _read(target) for target in targets):
            yield from (value, *guards)
        if isinstance(scope, ast.Try) and isinstance(node, ast.ExceptHandler):
            yield from _sources(node, name, list(scope.body))
        elif not isinstance(node, _SCOPES):
            yield from _sources(node, name, [node.test] if isinstance(node, ast.If) else guards)
