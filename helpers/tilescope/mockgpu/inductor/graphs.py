"""Ties generated code to the graph that it was made from, so that a command can hold one against the other."""

from __future__ import annotations

import ast
import linecache
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from ...model.launch import Launch
from ...model.source import Place
from ...util.callers import is_users

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_NAME = re.compile(r"triton_(poi|per|red|tem|for|spl|unk)_\w*")


@dataclass(eq=False)
class Graph:
    """Holds one forward or backward graph, and what Inductor made of it."""

    plain: Any  # as Inductor got it
    lowered: Any  # after its passes
    file: str = ""  # of the generated code
    nodes: dict[str, str] = field(default_factory=dict)  # by buffer, the node whose value it holds
    fused: dict[str, set[str]] = field(default_factory=dict)  # by kernel, its nodes


WATCHERS: list[Callable[[Graph, list[Any]], None]] = []  # each is given a graph's inputs, before its code runs


def is_generated(launch: Launch) -> bool:
    """Says whether Inductor wrote the kernel, as opposed to copying one of the user's."""
    return launch.compiled_for is not None and bool(_NAME.fullmatch(launch.name))


def line_of(node: Any) -> Place | None:
    """Gives the innermost line of the user's behind a node."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return next(((file, int(line)) for file, line in reversed(frames) if is_users(file)), None)


def outputs_of(launch: Launch, graph: Graph) -> dict[str, Any]:
    """Gives the tensors that a launch writes, by the nodes that they stand for. The graph's code must be running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename != graph.file:
        frame = frame.f_back
    line = linecache.getline(graph.file, frame.f_lineno).strip() if frame else ""
    if not line.startswith(f"{launch.name}.run("):
        return {}
    call = ast.parse(line, mode="eval").body
    assert isinstance(call, ast.Call)
    buffers = zip(launch.args, map(ast.unparse, call.args))
    return {graph.nodes[b]: launch.args[name] for name, b in buffers if "out_ptr" in name and b in graph.nodes}
