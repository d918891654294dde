"""Sets the `num_stages` of a kernel's own loops to 1, so that this can be tried as a remedy."""

from __future__ import annotations

import ast
import copy
from typing import Any

from ...util.rewriting import Rewriter, find_all


def unstaged(kernel: Any) -> Any | None:
    """Gives a copy with edited source, or None if no loop sets `num_stages`. Every statement keeps its line."""
    old = Rewriter(kernel.src)
    keywords = [word for loop in find_all(old.tree, ast.For) for word in getattr(loop.iter, "keywords", ())]
    values = [word.value for word in keywords if word.arg == "num_stages"]
    if not values:
        return None
    source = old.edited(old.replacing(value, "1" + "\n" * old.code(value).count("\n")) for value in values)
    twin = copy.copy(kernel)
    # Releases differ in how they keep the source, and newer ones refuse to have it set.
    twin.__class__ = type(type(kernel).__name__, (type(kernel),), {"src": property(lambda self: source)})
    return twin
