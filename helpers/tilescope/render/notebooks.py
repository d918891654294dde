"""Finds notebooks and reads their parameters, with the standard library alone: `record` runs where Jupyter is not."""

from __future__ import annotations

import ast
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..util.errors import TilescopeError
from ..util.files import shown


@dataclass
class NotebookRuns:
    """The result of `verify` or `record`, with one line for each notebook."""

    done: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return "\n".join([*(f"ok      {line}" for line in self.done), *(f"FAILED  {line}" for line in self.failures)])


def find_notebooks(names: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """A name is a file, a folder, or a case: the part of a notebook's name after its number."""
    known = sorted(Path("notebooks").glob("*.ipynb")) or sorted(Path().glob("*.ipynb"))
    found = [] if names else known
    for name in map(Path, names):
        matches = [name] if name.is_file() else sorted(name.glob("*.ipynb"))
        matches = matches or [path for path in known if name.name in (path.stem, path.stem.partition("_")[2])]
        if not matches:
            raise TilescopeError(f"there is no notebook {name}")
        found += matches
    if not found:
        raise TilescopeError("there is no notebook here, nor in notebooks/")
    return [path.absolute() for path in found]


def read_notebook(path: Path) -> dict[str, Any]:
    try:
        notebook = json.loads(path.read_bytes())
        notebook["cells"] = [cell for cell in notebook["cells"] if "injected-parameters" not in tags(cell)]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise TilescopeError(f"cannot read {shown(path)} as a notebook: {error}") from None
    return dict(notebook)


def source_of(cell: Any) -> str:
    return "".join(cell["source"])


def tags(cell: Any) -> list[str]:
    return list(cell["metadata"].get("tags", ()))


def read_parameters(path: Path, notebook: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with text read as the type of the notebook's default. papermill would only warn of a misspelt name."""
    defaults: dict[str, Any] = {}
    where = "which has no parameters cell"
    for number, cell in enumerate(notebook["cells"] if given else (), 1):
        if "parameters" in tags(cell):
            try:
                statements = ast.parse(source_of(cell)).body
            except SyntaxError as error:
                raise TilescopeError(f"{shown(path)}, cell {number}: syntax error: {error.msg}") from None
            for statement in statements:
                if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
                    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
                    defaults[ast.unparse(target)] = _literal(ast.unparse(statement.value))
            where = f"cell {number}"
    values = {}
    for name, value in given.items():
        if name not in defaults:
            raise TilescopeError(
                f"{shown(path)}, {where}: unknown parameter {name!r}; it has: {', '.join(defaults) or 'none'}"
            )
        try:
            values[name] = _like(defaults[name], value) if isinstance(value, str) else value
        except ValueError:
            raise TilescopeError(
                f"{shown(path)}, {where}: {name} must be like {defaults[name]!r}, not {value!r}"
            ) from None
    return values


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _like(default: Any, text: str) -> Any:
    if isinstance(default, bool):
        return ("false", "0", "no", "true", "1", "yes").index(text.lower()) > 2
    if isinstance(default, int | float | str):
        return type(default)(text)
    if isinstance(default, list | tuple):
        items = [item.strip(" '\"") for item in text.strip("[]()").split(",")]
        return [_like(default[0] if default else "", item) for item in items if item]
    return _literal(text)
