"""Gives generated code a name that says nothing of this machine, and ties its kernels to the model's lines."""

from __future__ import annotations

import hashlib
import linecache
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from ...model.source import ORIGINS, Place
from .graphs import Graph, line_of

_KERNEL = re.compile(r"((?:^#.*\n)*)^(\w+) = async_compile\.triton\((?s:.*?)^''', device_str", re.MULTILINE)
_FUSED = re.compile(r"^#\s+%(\w+) .*call_function", re.MULTILINE)  # in the comment above a kernel
_PATHS = re.compile(r"^(# (?:kernel path|Original path|AOT ID)):.*", re.MULTILINE)


def remember(stem: str, text: str) -> str:
    """The name under which `linecache` now has the text. The same code gets the same name in every run."""
    name = f"inductor/{stem}_{hashlib.sha256(text.encode()).hexdigest()[:6]}.py"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    return name


def load(graph: Graph, called_at: Place | None, key: str, path: str, *args: Any, **kwargs: Any) -> ModuleType:
    """Stands in for Inductor's import of a file that it has written for `graph`."""
    text = Path(path).read_text()
    name = remember("output_code", _PATHS.sub(r"\1", text))
    for kernel in _KERNEL.finditer(text):
        fused = graph.fused[kernel[2]] = set(_FUSED.findall(kernel[1]))
        model = _model_lines(graph, fused) or ([called_at] if called_at else [])
        original = _original_lines(kernel[1])
        for number, line in enumerate(kernel[0].split("\n"), text.count("\n", 0, kernel.start()) + 1):
            ORIGINS[name, number] = original.get(line.strip(), model)
    if "def call(" in text:
        from torch._inductor.virtualized import V

        origins = {buffer.get_name(): buffer.get_origin_node() for buffer in getattr(V.graph, "buffers", ())}
        graph.file, graph.nodes = name, {buffer: node.name for buffer, node in origins.items() if node is not None}
    module = ModuleType(f"inductor_{key}")
    vars(module).update(__file__=name, key=key)
    sys.modules[module.__name__] = module
    exec(compile("".join(linecache.getlines(name)), name, "exec", dont_inherit=True), vars(module))
    return module


def _model_lines(graph: Graph, fused: set[str]) -> list[Place]:
    places = (line_of(node) for node in graph.lowered.graph.nodes if node.name in fused)
    return list(dict.fromkeys(filter(None, places)))


def _original_lines(comment: str) -> dict[str, list[Place]]:
    """Inductor copies a user's own kernel. Gives the place of each of its lines, by their text."""
    found = re.search(r"^# Original path: (.+):(\d+)$", comment, re.MULTILINE)
    if found is None:
        return {}
    lines = list(enumerate(linecache.getlines(found[1]), 1))
    start = int(found[2]) - 1
    return {line.strip(): [(found[1], number)] for number, line in reversed(lines[start:] + lines[:start])}
