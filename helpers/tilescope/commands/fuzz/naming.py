"""Names a literal of a test, in words that its author knows."""

from __future__ import annotations

import ast
import re
from typing import Any

from ..literals import name_of
from .cases import parameter_names
from .survey import Survey


def name_of_literal(survey: Survey, node: Any) -> str:
    """Names a literal after the variable, parameter or axis that it sets."""
    parent = survey.source.parents[node]
    if isinstance(parent, ast.keyword | ast.Assign | ast.AnnAssign):
        return name_of(parent) or "a value"
    if isinstance(parent, ast.arguments):
        names = [*parent.args[len(parent.args) - len(parent.defaults) :], *parent.kwonlyargs]
        return names[[*parent.defaults, *parent.kw_defaults].index(node)].arg
    if isinstance(parent, ast.Dict) and isinstance(key := parent.keys[parent.values.index(node)], ast.Constant):
        return str(key.value)
    if isinstance(parent, ast.For):
        return survey.source.code(parent.target)
    if isinstance(parent, ast.Call) and node in parent.args:
        position, site = parent.args.index(node), survey.source.span(parent)
        if draw := next((each for each in survey.draws if each.site == site), None):
            return f"{survey.name_of_draw(draw)}.shape[{position}]"
        if name_of(parent) == "parametrize":
            return ", ".join(parameter_names(parent))
        own = (f for f in survey.source.tree.body if isinstance(f, ast.FunctionDef) and f.name == name_of(parent))
        names = next((f.args.args for f in own), [])
        return names[position].arg if position < len(names) else f"argument {position + 1} of {name_of(parent)}"
    if isinstance(parent, ast.Tuple | ast.List):
        position, outer = parent.elts.index(node), survey.source.parents[parent]
        if isinstance(outer, ast.Assign) and isinstance(targets := outer.targets[0], ast.Tuple):
            return survey.source.code(targets.elts[min(position, len(targets.elts) - 1)])
        whole = name_of_literal(survey, parent)
        if isinstance(outer, ast.For) or (isinstance(outer, ast.Call) and name_of(outer) == "parametrize"):
            return whole
        parts = whole.strip("()").split(", ")
        return parts[position] if len(parts) == len(parent.elts) else re.sub(r"\[\d+\]$", "", whole) + f"[{position}]"
    return f"the value on line {getattr(node, 'lineno', 0)}"
