"""Reads options from a project's `pyproject.toml`, from flags and from pytest markers, and refuses wrong ones."""

from __future__ import annotations

import dataclasses
import difflib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..util.errors import TilescopeError
from ..util.files import nearest, shown
from .findings import KINDS
from .options import Limits, Option, Options, Settings, given, options_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_ALL = {each.name: each for each in options_of(Settings, Limits, Options)}
_WANTED = {bool: "true or false", int: "a whole number, at least 1", list: "a list of strings"}


def project_options(folder: Path) -> Options:
    """Reads the nearest `pyproject.toml` at or above `folder`, or failing that, the working directory."""
    root = nearest(folder, "pyproject.toml") or nearest(Path.cwd(), "pyproject.toml")
    if root is None:
        return Options(Path.cwd())
    path = root / "pyproject.toml"
    try:
        tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool")
    except (OSError, ValueError) as error:
        raise TilescopeError(f"cannot read {shown(path)}: {error}") from None
    table, where = tools.get("tilescope", {}) if isinstance(tools, dict) else {}, f"[tool.tilescope] of {shown(path)}"
    if not isinstance(table, dict):
        raise TilescopeError(f"{where} must be a table")
    _validate(table, {name.replace("_", "-"): each for name, each in _ALL.items()}, where)
    return _updated(Options(root), {key.replace("-", "_"): value for key, value in table.items()}, root)


def with_flags(options: Options, flags: Mapping[str, Any], prefix: str = "") -> Options:
    """Applies parsed flags, in which one that was not given is None."""
    return _updated(options, {name: flags.get(prefix + name) for name in _ALL}, Path.cwd())


def with_marker(options: Options, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Options:
    """Applies `pytest.mark.tilescope`. What it ignores is ignored on top of the rest, and it cannot name a file."""
    where = "pytest.mark.tilescope"
    if arguments:
        raise TilescopeError(f'{where} takes only keywords, as in ignore=["race"]')
    _validate(keywords, {name: each for name, each in _ALL.items() if each.type is not Path}, where)
    lists = {name: (*getattr(options, name), *value) for name, value in keywords.items() if _ALL[name].type is list}
    return _updated(options, {**keywords, **lists}, options.root)


def _updated(options: Options, values: Mapping[str, Any], folder: Path) -> Options:
    convert: dict[type, Any] = {list: tuple, Path: folder.joinpath, bool: bool}
    own = {name: convert[_ALL[name].type](value) for name, value in given(values, Options).items()}
    return dataclasses.replace(options, settings=options.settings.updated(values), **own)


def _validate(values: Mapping[str, Any], known: Mapping[str, Option], where: str) -> None:
    for key, value in values.items():
        require_among(key, known, f"{where}: unknown key")
        kind = str if known[key].type is Path else known[key].type
        if not _is_a(kind, value):
            raise TilescopeError(f"{where}: {key} must be {_WANTED.get(kind, 'a string')}, and not {value!r}")
        if known[key].choices:
            require_among(value, known[key].choices, f"{where}: {key} has the unknown value")
    for name in values.get("ignore", ()):
        require_among(name, KINDS, f"{where}: ignore has the unknown kind")


def _is_a(kind: type, value: Any) -> bool:
    if kind is list:
        return isinstance(value, list | tuple) and all(_is_a(str, item) for item in value)
    return type(value) is kind and value != "" and not (isinstance(value, int) and kind is int and value < 1)


def require_among(word: str, known: Iterable[str], complaint: str) -> None:
    """Refuses a word that is not known, and suggests the nearest one."""
    if word not in (choices := list(known)):
        close = difflib.get_close_matches(word, choices, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(choices)}"
        raise TilescopeError(f"{complaint} {word!r}. {hint}")
