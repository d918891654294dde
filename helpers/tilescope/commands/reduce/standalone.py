"""Makes a script's text work from another file."""

from __future__ import annotations

import ast
import os
from pathlib import Path

from ...runner.subject import Script
from ...util.rewriting import Rewriter


def relocated(script: Script, path: Path | None, imports_its_own: bool) -> str:
    """Adds the lines that a script needs to run from `path`, or from anywhere if that is None."""
    text, home, added = script.text, script.folder.resolve(), []
    moved = path is None or path.resolve().parent != home

    def way_to(target: Path) -> str:
        if path is None:
            return repr(str(target))
        way = os.path.relpath(target, path.resolve().parent)
        return f"os.path.join(os.path.dirname(os.path.realpath(__file__)), {way!r})"

    if imports_its_own and moved:
        added.append(f"import os, sys; sys.path.insert(0, {way_to(home)})  # the original's imports")
    if script.path is not None and "__file__" in text and (moved or script.module):
        added.append(f"import os; __file__ = {way_to(script.path.resolve())}")
    if script.module and script.path is not None:
        package = script.module if script.path.name == "__main__.py" else script.module.rpartition(".")[0]
        added += [f"__package__ = {package!r}"] if package else []
    if "seed" not in text:
        added.append("import torch; torch.manual_seed(0)  # the original set no seed")
    source = Rewriter(text)
    body = source.tree.body
    futures = [node for node in body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    header = [*body[: bool(ast.get_docstring(source.tree))], *futures]
    end = max((node.end_lineno or 0 for node in header), default=0)
    return source.edited([source.replacing_lines(end + 1, end, "".join(f"{line}\n" for line in added))])
