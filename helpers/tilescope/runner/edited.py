"""Runs a script with some files edited, in memory alone."""

from __future__ import annotations

import ast
import dataclasses
import functools
import gc
import importlib.machinery
import linecache
import os
import sys
import textwrap
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from triton.runtime.jit import JITFunction

from ..model.source import first_line
from ..util.patching import Patches
from .python_text import Piece
from .subject import Script
from .tests import holds_only_tests


def swapped(patches: Patches, script: Script, texts: Mapping[str, str]) -> Script:
    """Gives the edited script, and makes the modules among `texts` act as edited until `patches` closes."""
    patches.callback(script.cache_lines)  # last of all, so that a notebook's cells can still be read afterwards
    for file in {*texts, *(piece.file for piece in script.pieces)}:
        patches.callback(linecache.cache.pop, file, None)
    imported = {file: text for file, text in texts.items() if _functions_of(file)}
    for file, text in imported.items():
        _swap_functions(patches, file, text)
    for file, text in texts.items():
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    if script.module and (text := texts.get(str(script.path), "")):
        _import_as(patches, str(script.path), text)
    own = {file: text for file, text in texts.items() if file not in imported}
    pieces = (dataclasses.replace(piece, text=own.get(piece.file, piece.text)) for piece in script.pieces)
    return dataclasses.replace(script, pieces=tuple(pieces))


def rewritten(patches: Patches, script: Script, text: str) -> Script:
    """Gives a script that has this text in place of its own. Tests must be run with `--assert=plain`."""
    file = script.file
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    patches.callback(linecache.cache.pop, file, None)
    imported = script.is_plain_file and (script.module or script.node or holds_only_tests(ast.parse(text)))
    if imported:
        _import_as(patches, file, text)
    return dataclasses.replace(script, pieces=(Piece(file, text),), source=text if imported else "")


def _import_as(patches: Patches, file: str, text: str) -> None:
    loader_type = importlib.machinery.SourceFileLoader
    read, code = loader_type.get_code, compile(text, file, "exec", dont_inherit=True)
    real = os.path.realpath(file)
    patches.set(
        loader_type,
        "get_code",
        lambda loader, name: code if os.path.realpath(loader.path) == real else read(loader, name),
    )


@functools.cache
def _functions_of(file: str) -> list[Any]:
    """The functions and kernels of a module that stays imported from one run to the next."""
    modules = [vars(m) for m in list(sys.modules.values()) if getattr(m, "__dict__", {}).get("__file__") == file]
    live = (
        [value for value in gc.get_objects() if type(value) is FunctionType or issubclass(type(value), JITFunction)]
        if modules
        else []
    )
    functions = [(value, value if type(value) is FunctionType else value.fn) for value in live]
    return [
        value for value, f in functions if f.__code__.co_filename == file and any(f.__globals__ is m for m in modules)
    ]


def _swap_functions(patches: Patches, file: str, text: str) -> None:
    old = _definitions(compile("".join(linecache.getlines(file)), file, "exec", dont_inherit=True))
    new = _definitions(compile(text, file, "exec", dont_inherit=True))
    successors = {(before.co_name, before.co_firstlineno): after for before, after in zip(old, new)}
    nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    by_start = {first_line(node): node for node in nodes}
    found = [(value, getattr(value, "fn", value).__code__) for value in _functions_of(file)]
    for value, before in found:
        after = successors.get((before.co_name, before.co_firstlineno))
        if after is None or after.co_freevars != before.co_freevars:
            continue
        if type(value) is FunctionType:
            patches.callback(setattr, value, "__code__", before)
            value.__code__ = after
        else:
            node, update = (
                by_start[after.co_firstlineno],
                getattr(value, "_unsafe_update_src", functools.partial(setattr, value, "src")),
            )
            patches.callback(update, value.src)
            update(textwrap.dedent("".join(text.splitlines(keepends=True)[node.lineno - 1 : node.end_lineno])))


def _definitions(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from [inner] * inner.co_name.isidentifier()
            yield from _definitions(inner)
