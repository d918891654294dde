"""A kernel with the `num_stages` of its own loops set to 1, to try as a remedy."""

from __future__ import annotations

import ast
import copy
from typing import Any


def unstaged(kernel: Any) -> Any | None:
    """A copy with edited source, or None if no loop sets `num_stages`. Every statement keeps its line."""
    loops = [node.iter for node in ast.walk(ast.parse(kernel.src)) if isinstance(node, ast.For)]
    keywords = [word for loop in loops if isinstance(loop, ast.Call) for word in loop.keywords]
    values = [word.value for word in keywords if word.arg == "num_stages"]
    if not values:
        return None
    lines = kernel.src.encode().split(b"\n")  # the parser counts columns in bytes
    for value in values:
        first, last = value.lineno - 1, (value.end_lineno or value.lineno) - 1
        edited = lines[first][: value.col_offset] + b"1" + b"\n" * (last - first) + lines[last][value.end_col_offset :]
        lines[first : last + 1] = edited.split(b"\n")
    source, twin = b"\n".join(lines).decode(), copy.copy(kernel)
    # Releases differ in how they keep the source, and newer ones refuse to have it set.
    twin.__class__ = type(type(kernel).__name__, (type(kernel),), {"src": property(lambda self: source)})
    return twin
