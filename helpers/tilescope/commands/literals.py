"""Finds the numbers in a script's test code, and tells which of them may be sizes."""

from __future__ import annotations

import ast
import itertools
import math
import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

_SHAPED = re.compile(r"(new_)?(empty|zeros|ones|full)|rand(n|int|perm)?|arange|eye|view|reshape|expand|Size")
_NO_SIZE = re.compile(r"seed|rng|tol$|decimal|block|tile|warps|stages|^Config$|^(assert_|all|is)\w*close$", re.I)
_FOLDED = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: operator.lshift,
    ast.Pow: pow,
}
SMALL = 8  # below it a number is as often an axis or an exponent, so its place must show that it is a size


@dataclass(frozen=True)
class Number:
    value: int
    node: ast.expr
    in_shape: bool  # it is written in a call that takes a shape
    stands_alone: bool  # it is a setting, as in `B, T = 2, 128`, and no operand


def behind_others(others: Collection[float], sizes: Collection[int]) -> set[int]:
    """The sizes that another number seems worked out from by hand, as 96 from 128 - 32. It would go stale."""
    large = [size for size in sizes if size >= SMALL]
    derived: dict[tuple[int, ...], tuple[float, ...]] = {(a,): (a, a - 1, a + 1, 1 / a, a**0.5, a**-0.5) for a in large}
    for a, b in itertools.combinations(sorted(large, reverse=True), 2):
        derived[a, b] = a + b, a - b, a - b + 1, a * b
    close = (
        key for key, found in derived.items() if any(math.isclose(x, y, rel_tol=1e-4) for x in found for y in others)
    )
    return {size for key in close for size in key}


def name_of(node: ast.AST) -> str:
    """What a call calls, a keyword sets or an assignment binds."""
    match node:
        case ast.Call(func=inner) | ast.Assign(targets=[inner]) | ast.AnnAssign(target=inner):
            return name_of(inner)
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
            return name
    return ""


def is_kernel(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and any(name_of(each) == "jit" for each in node.decorator_list)


def globals_read_by(functions: Iterable[ast.AST]) -> set[str]:
    names: set[str] = set()
    for function in functions:
        inner = list(ast.walk(function))
        own = {n.arg for n in inner if isinstance(n, ast.arg)}
        own |= {n.id for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        names |= {n.id for n in inner if isinstance(n, ast.Name)} - own
    return names


def test_code(
    node: ast.AST, is_wrapper: Callable[[ast.AST], bool], kept: set[str], above: tuple[ast.AST, ...] = ()
) -> Iterator[tuple[ast.AST, tuple[ast.AST, ...]]]:
    """Gives each node with those around it, innermost first. The globals that are `kept` are left out."""
    if is_kernel(node) or is_wrapper(node) or isinstance(node, ast.JoinedStr):
        return
    if isinstance(node, ast.Assign | ast.AnnAssign) and len(above) == 1 and name_of(node) in kept:
        return
    yield node, above
    if folded(node) is not None:
        return
    for inner in ast.iter_child_nodes(node):
        is_bound = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)
        is_setting = _NO_SIZE.search(name_of(node)) or (is_bound and isinstance(above[0], ast.Assert))
        if not (is_setting and _is_plain(inner) and not _is_own(node, above)):
            yield from test_code(inner, is_wrapper, kept, (node, *above))


def _is_own(node: ast.AST, above: tuple[ast.AST, ...]) -> bool:
    """A call of one of the script's functions, whose name says nothing of its arguments."""
    defined = (each.name for each in ast.iter_child_nodes(above[-1]) if isinstance(each, ast.FunctionDef))
    return isinstance(node, ast.Call) and "seed" not in name_of(node) and name_of(node) in defined


def _is_plain(node: ast.AST) -> bool:
    return not any(isinstance(inner, ast.Call | ast.Subscript) for inner in ast.walk(node))


def folded(node: ast.AST) -> int | None:
    """The value of an integer on one line, which may be written as `4 * 1024` or `1 << 20`."""
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value if node.value < 1 << 63 else None
    if isinstance(node, ast.BinOp) and type(node.op) in _FOLDED and node.lineno == node.end_lineno:
        left, right = folded(node.left), folded(node.right)
        if left is not None and right is not None and (right < 64 or not isinstance(node.op, ast.Pow | ast.LShift)):
            value: int = _FOLDED[type(node.op)](left, right)  # type: ignore[operator]
            return value if 0 <= value < 1 << 63 else None
    return None


def number(value: int, node: ast.AST, above: tuple[ast.AST, ...]) -> Number:
    assert isinstance(node, ast.expr)
    holder = next(each for each in above if not isinstance(each, ast.Tuple | ast.List | ast.Dict | ast.keyword))
    if not isinstance(holder, ast.Call):
        return Number(value, node, False, isinstance(holder, ast.Assign | ast.AnnAssign | ast.For | ast.arguments))
    name = name_of(holder)
    takes_settings = name == "parametrize" or (
        isinstance(holder.func, ast.Name) and name != "range" and _is_settings(holder)
    )
    return Number(value, node, bool(_SHAPED.fullmatch(name)), takes_settings)


def _is_settings(call: ast.Call) -> bool:
    return all(isinstance(each, ast.Constant | ast.Tuple | ast.Attribute | ast.BinOp) for each in call.args)
