"""The user's source lines, and the comment that silences a finding on one."""

from __future__ import annotations

import ast
import functools
import linecache
import re

from .files import shown
from .findings import Related

Place = tuple[str, int]
_LONGEST = 200  # characters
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


@functools.lru_cache(maxsize=32)
def _statements(text: str) -> dict[int, ast.stmt]:
    try:
        nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)]
    except (SyntaxError, ValueError):
        return {}
    return {line: node for node in nodes for line in range(node.lineno, (node.end_lineno or 0) + 1)}
