"""Infers the role and shape of a kernel's expressions, which spares the search mutants that could never compile."""

from __future__ import annotations

import ast
import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from .observations import Tensor

REDUCTIONS = frozenset({"sum", "max", "min", "argmax", "argmin", "reduce", "xor_sum"})
SCANS = frozenset({"cumsum", "cumprod", "associative_scan", "softmax", "sort"})
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv, ast.Mod: operator.mod, ast.Eq: operator.eq, ast.NotEq: operator.ne,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Is: operator.is_, ast.IsNot: operator.is_not,
}  # fmt: skip
_WHOLE = frozenset({"cdiv", "minimum", "maximum", "min", "max", "abs", "multiple_of", "max_contiguous", "where"})
UNKNOWN = object()


class Role(IntEnum):
    """Says what a value is for. Where two meet in arithmetic, the later one wins."""

    OTHER = 0
    MASK = 1
    SIZE = 2  # a whole number that is the same in all programs
    INDEX = 3
    DATA = 4
    POINTER = 5


@dataclass(frozen=True)
class Kind:
    """Holds what is known of an expression."""

    role: Role
    shape: tuple[int, ...] | None = ()  # None where it is not known
    value: Any = UNKNOWN  # of a size or a float argument; of a pointer, its Tensor

    def fits_into(self, other: Kind) -> bool:
        return None in (self.shape, other.shape) or _broadcast(self.shape, other.shape) == other.shape


Scope = Mapping[str, Kind]


def kind_of_argument(value: Any) -> Kind:
    if isinstance(value, Tensor):
        return Kind(Role.POINTER, (), value)
    return Kind({int: Role.SIZE, float: Role.DATA}.get(type(value), Role.OTHER), (), value)


def called(node: ast.AST) -> str:
    """Gives the last part of a call's name: `sum` for `tl.sum(x)` and for `x.sum()`."""
    return getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


def positional(call: ast.Call) -> list[ast.expr]:
    """Gives the arguments whose position is known, which are those before any `*args`."""
    return list(itertools.takewhile(lambda node: not isinstance(node, ast.Starred), call.args))


def operands(call: ast.Call, scope: Scope) -> list[ast.expr]:
    """Gives the positional arguments; for a method of a tile, with the tile first."""
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    is_method = owner is not None and not names(owner).isdisjoint(scope)
    return [owner, *positional(call)] if owner and is_method else positional(call)


def argument(call: ast.Call, scope: Scope, position: int, name: str) -> ast.expr | None:
    given = operands(call, scope)
    return next((k.value for k in call.keywords if k.arg == name), given[position] if position < len(given) else None)


def statements(body: list[ast.stmt], scope: dict[str, Kind]) -> Iterator[tuple[ast.stmt, Scope]]:
    """Yields each statement that this launch can reach, with the variables that it sees."""
    for node in body:
        yield node, dict(scope)
        if isinstance(node, ast.If):
            taken = kind(node.test, scope).value
            for side, truth in ((node.body, True), (node.orelse, False)):
                if taken is UNKNOWN or bool(taken) == truth:
                    yield from statements(side, scope)
        elif isinstance(node, ast.For | ast.While):
            for name in assigned(node):
                if name in scope:  # it changes from trip to trip
                    grows = scope[name].role == Role.SIZE
                    scope[name] = Kind(Role.INDEX) if grows else _varying(scope[name])
            counters = dict.fromkeys(assigned(node.target), Kind(Role.INDEX)) if isinstance(node, ast.For) else {}
            yield from statements(node.body, {**scope, **counters})
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            _bind(node.targets[0] if isinstance(node, ast.Assign) else node.target, node.value, scope)
        elif isinstance(node, ast.AugAssign):
            _bind(node.target, ast.BinOp(node.target, node.op, node.value), scope)


def assigned(node: ast.AST) -> set[str]:
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)}


def names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _varying(known: Kind) -> Kind:
    return known if known.role == Role.POINTER else replace(known, value=UNKNOWN)


def _bind(target: ast.expr, value: ast.expr, scope: dict[str, Kind]) -> None:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        scope.update({name: kind(part, scope) for t, part in zip(target.elts, value.elts) for name in assigned(t)})
    elif isinstance(target, ast.Name):
        scope[target.id] = kind(value, scope)
    else:  # what a helper returns usually keeps the role that the name had
        scope.update({name: _varying(scope.get(name, Kind(Role.DATA, None))) for name in assigned(target)})


def kind(node: ast.expr | None, scope: Scope) -> Kind:
    match node:
        case ast.Name():
            return scope.get(node.id, Kind(Role.OTHER))
        case ast.Constant():
            return kind_of_argument(node.value)
        case ast.UnaryOp():
            inner = kind(node.operand, scope)
            if inner.value is not UNKNOWN and isinstance(node.op, ast.Not):
                return Kind(Role.OTHER, (), not inner.value)
            return replace(inner, value=-inner.value if isinstance(inner.value, int | float) else UNKNOWN)
        case ast.BinOp():
            both = _joined(kind(node.left, scope), kind(node.right, scope), node.op)
            return replace(both, role=Role.DATA) if isinstance(node.op, ast.Div) else both
        case ast.Compare():
            return replace(
                _joined(kind(node.left, scope), kind(node.comparators[0], scope), node.ops[0]), role=Role.MASK
            )
        case ast.BoolOp():
            return Kind(Role.MASK, None)
        case ast.IfExp():
            return _varying(kind(node.body, scope))
        case ast.Tuple() | ast.List():
            return Kind(Role.OTHER, (), tuple(kind(item, scope).value for item in node.elts))
        case ast.Attribute(attr="T"):
            return _transposed(kind(node.value, scope))
        case ast.Subscript():
            return _indexed(kind(node.value, scope), node.slice, scope)
        case ast.Call():
            return _result(node, scope)
    return Kind(Role.OTHER)


def _joined(a: Kind, b: Kind, op: ast.AST | None = None) -> Kind:
    role, value = max(a.role, b.role), UNKNOWN
    if role == Role.POINTER and not isinstance(op, ast.cmpop):
        value = a.value if a.role == role else b.value
    elif a.value is not UNKNOWN and b.value is not UNKNOWN and type(op) in _ARITHMETIC:
        with contextlib.suppress(ArithmeticError, TypeError):
            value = _ARITHMETIC[type(op)](a.value, b.value)
    return Kind(role, _broadcast(a.shape, b.shape), value)


def _broadcast(a: tuple[int, ...] | None, b: tuple[int, ...] | None) -> tuple[int, ...] | None:
    with contextlib.suppress(ValueError):
        return None if a is None or b is None else np.broadcast_shapes(a, b)
    return None


def _transposed(tile: Kind) -> Kind:
    return replace(tile, shape=tile.shape and tile.shape[::-1])


def _indexed(whole: Kind, index: ast.expr, scope: Scope) -> Kind:
    if isinstance(whole.value, tuple):
        position = kind(index, scope).value
        inside = isinstance(position, int) and abs(position + 0.5) < len(whole.value)
        return kind_of_argument(whole.value[position]) if inside else Kind(Role.OTHER)
    if whole.shape is None:
        return whole
    lengths, parts = iter(whole.shape), index.elts if isinstance(index, ast.Tuple) else [index]
    return replace(whole, shape=(*[next(lengths, 1) if isinstance(p, ast.Slice) else 1 for p in parts], *lengths))


def _shape(lengths: Any) -> tuple[int, ...] | None:
    return lengths if isinstance(lengths, tuple) and all(type(n) is int and n > 0 for n in lengths) else None


def _result(call: ast.Call, scope: Scope) -> Kind:
    name, given = called(call), [kind(node, scope) for node in operands(call, scope)]
    first = given[0] if given else Kind(Role.OTHER)
    whole = "int" in ast.unparse(call.keywords[0] if call.keywords else call.args[-1]) if call.args else False
    if name in ("program_id", "num_programs"):
        return Kind(Role.INDEX if name == "program_id" else Role.SIZE)
    if name == "arange" and len(given) == 2:
        return Kind(Role.INDEX, _shape((_joined(given[1], first, ast.Sub()).value,)))
    if name in ("zeros", "full"):
        return Kind(Role.INDEX if whole else Role.DATA, _shape(first.value))
    if name == "make_block_ptr":
        base = kind(argument(call, scope, 0, "base"), scope)
        return replace(base, shape=_shape(kind(argument(call, scope, 4, "block_shape"), scope).value))
    if name == "advance":
        return first
    if name == "load" or name.startswith("atomic_"):
        is_whole = isinstance(first.value, Tensor) and not first.value.is_float
        return Kind(Role.INDEX if is_whole else Role.DATA, first.shape)
    if name in ("to", "cast"):
        counts = first.role in (Role.SIZE, Role.POINTER) and whole
        return first if counts else Kind(Role.INDEX if whole else Role.DATA, first.shape)
    if name == "trans":
        return _transposed(first)
    if name == "dot" and len(given) > 1:
        return Kind(Role.DATA, first.shape and given[1].shape and (*first.shape[:-1], given[1].shape[-1]))
    if name in REDUCTIONS and isinstance(call.func, ast.Attribute):
        axis, role = kind(argument(call, scope, 1, "axis"), scope).value, Role.INDEX if "arg" in name else first.role
        if not (first.shape and isinstance(axis, int)):
            return Kind(role, None if isinstance(axis, int) else ())
        kept = [1] * any(keyword.arg == "keep_dims" for keyword in call.keywords)
        return Kind(role, (*first.shape[: axis % len(first.shape)], *kept, *first.shape[axis % len(first.shape) + 1 :]))
    if name in ("reshape", "view", "permute", "join", "split", "expand_dims", "broadcast_to", "interleave"):
        return Kind(first.role, None)
    result = Kind(Role.OTHER)
    for each in given:
        result = _joined(result, each)
    if name == "cdiv" and len(given) == 2 and all(type(each.value) is int and each.value for each in given):
        return replace(result, value=-(-first.value // given[1].value))
    if name in _WHOLE or name in SCANS:
        return result
    return Kind(Role.DATA, result.shape if isinstance(call.func, ast.Attribute) or name == "float" else None)
