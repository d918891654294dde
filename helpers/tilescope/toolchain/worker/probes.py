"""Makes a kernel announce its statements, loop trips and variables, for tracing.

A probe is a device print whose prefix describes it. Every release has that op, and no pass drops or merges one, so
each name keeps its value however the compiler folds the rest. Probes go into the syntax tree, so lines do not move.
"""

from __future__ import annotations

import ast
import json
import traceback
from typing import Any

import triton
import triton.language as tl

_NAME = "tilescope_probe"
_VERSION = tuple(int(number) for number in triton.__version__.split(".")[:2])
# What these call is applied to single lanes, in no fixed order, and must stay free of side effects.
_LANE_BY_LANE = {"make_combine_region", "map_elementwise"}


def install(kernel: Any, file: str) -> None:
    """Makes the kernel hand the front end a syntax tree with probes in it."""
    parse = kernel.parse
    kernel.fn.__globals__[_NAME] = _probe
    kernel.parse = lambda: _Inserter(file).function(parse())


def allow_marks(kernel: Any) -> None:
    """Lets the kernel call `tilescope_mark(site, value)`, which gives the value back and announces its truth."""
    kernel.fn.__globals__["tilescope_mark"] = _mark


class _Inserter:
    def __init__(self, file: str) -> None:
        self._file = file

    def function(self, tree: Any) -> Any:
        definition = tree.body[0]
        arguments = [self._call(definition, "argument", argument.arg) for argument in definition.args.args]
        definition.body = [self._call(definition, "call"), *arguments, *self._block(definition.body)]
        return tree

    def _block(self, statements: list[Any]) -> list[Any]:
        block = []
        for node in statements:
            block += [self._call(node, "statement"), node]
            if isinstance(node, ast.If):
                node.body, node.orelse = self._block(node.body), self._block(node.orelse)
            elif isinstance(node, ast.With):
                node.body = self._block(node.body)
            elif isinstance(node, ast.For | ast.While):
                counters = self._assigned(node, [node.target] if isinstance(node, ast.For) else [])
                node.body = [
                    self._call(node, "trip"),
                    *counters,
                    self._call(node, "statement"),
                    *self._block(node.body),
                ]
                block[-1:] = [self._call(node, "loop"), node, self._call(node, "loop-end")]
            elif isinstance(node, ast.Assign):
                block += self._assigned(node, node.targets)
            elif isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value is not None:
                block += self._assigned(node, [node.target])
        return block

    def _assigned(self, node: Any, targets: list[Any]) -> list[Any]:
        names = [inner for target in targets for inner in ast.walk(target) if isinstance(inner, ast.Name)]
        stored = dict.fromkeys(name.id for name in names if isinstance(name.ctx, ast.Store))
        return [self._call(node, "assignment", name) for name in stored]

    def _call(self, node: Any, event: str, name: str = "") -> Any:
        last = max(node.lineno, node.body[0].lineno - 1) if hasattr(node, "body") else node.end_lineno
        site = json.dumps({"event": event, "file": self._file, "lines": [node.lineno, last], "name": name})
        call = ast.parse(f"{_NAME}({site!r}, {name or None})").body[0]
        for inner in ast.walk(call):
            ast.copy_location(inner, node)
        return call


def _announce(site: Any, value: Any, _builder: Any = None, _semantic: Any = None) -> None:
    if not _is_lane_by_lane():
        _emit(_builder or _semantic.builder, json.loads(getattr(site, "value", site)), value)


def _announce_truth(site: Any, value: Any, _builder: Any = None, _semantic: Any = None) -> Any:
    """Where there can be no probe, the site is printed while compiling instead."""
    text, plain = getattr(site, "value", site), value.value if isinstance(value, tl.constexpr) else value
    fields = json.loads(text)
    if _is_lane_by_lane():
        print(f"tilescope-unmarked:{text}")
    elif plain is None or not fields["truth"]:
        _emit(_builder or _semantic.builder, fields, None)
    else:
        _emit(_builder or _semantic.builder, fields, plain if isinstance(plain, tl.tensor) else bool(plain))
    return value


def _is_lane_by_lane() -> bool:
    return any(frame.f_code.co_name in _LANE_BY_LANE for frame, _ in traceback.walk_stack(None))


_announce.__module__ = _announce_truth.__module__ = "triton.language"  # the front end lets a kernel call nothing else
_probe, _mark = tl.core.builtin(_announce), tl.core.builtin(_announce_truth)


def _emit(builder: Any, site: dict[str, Any], value: Any) -> None:
    value = value.value if isinstance(value, tl.constexpr) else value
    handles = []
    if isinstance(value, (tuple, list, vars(tl).get("tuple", tuple))):
        for i, item in enumerate(value):
            _emit(builder, {**site, "name": f"{site['name']}[{i}]"}, item)
        return
    if not isinstance(value, tl.tensor):
        plain = value is None or isinstance(value, bool | int | float | str)
        site["constant"] = value if plain else str(value) if isinstance(value, tl.dtype) else _opaque(value)
    elif value.type.is_ptr() and value.type.element_ty.is_block():
        site["constant"] = "<block pointer>"  # a pass rewrites all its uses, and knows no print
    else:
        handles, site["dtype"] = [value.handle], str(value.dtype)
    prefix = "tilescope-probe:" + json.dumps(site).encode().hex()
    if _VERSION < (3, 0):
        builder.create_print(prefix, handles)
    else:
        builder.create_print(prefix, False, handles, *([[0] * len(handles)] if _VERSION >= (3, 2) else []))


def _opaque(value: Any) -> str:
    return f"<{getattr(value, '__name__', type(value).__name__).strip('_').replace('_', ' ')}>"
