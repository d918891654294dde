"""Adds prints to IR in MLIR's generic form. It edits the text, since the parser drops layouts."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .model import Var

_OP = re.compile(r'(\s*)(?:(%[\w.$-]+)(?::\d+)? = )?"[\w.]+"\(')


def with_prints(text: str, prefixes: Mapping[Var, str]) -> str:
    """The variables are results of the module that `text` parses to. What is returned is fit to compile."""
    lines = re.sub(r"\bgeneric = true(, )?", "", text).splitlines()
    starts = [(n, found) for n, line in enumerate(lines) if (found := _OP.match(line))]
    added = [""] * len(lines)
    for var, prefix in prefixes.items():
        assert var.op is not None
        end, head = starts[var.op.number - 1]
        while var.op.regions and not lines[end].startswith(head[1] + "})"):
            end += 1
        position, types = var.op.results.index(var), _result_types(lines[end])
        name = f"{head[2]}#{position}" if len(types) > 1 else head[2]
        attributes = f'hex = false, isSigned = array<i32: 0>, prefix = "{prefix}"'
        added[end] += f'\n"tt.print"({name}) {{{attributes}}} : ({types[position]}) -> () loc(unknown)'
    return "\n".join(line + more for line, more in zip(lines, added))


def _result_types(line: str) -> list[str]:
    types, depth = [""], 0
    for character in line.partition(" loc(")[0].rpartition(" -> ")[2].removeprefix("(").removesuffix(")"):
        depth += (character == "<") - (character == ">")
        if character == "," and not depth:
            types.append("")
        else:
            types[-1] += character
    return types
