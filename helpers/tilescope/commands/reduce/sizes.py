"""Finds the numbers in a script's test code that are sizes, and the smaller values that each may take."""

from __future__ import annotations

import ast
import itertools
import math
import operator
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ...util.rewriting import Rewriter

_RANDOM = re.compile(r"rand|normal|uniform")
_SHAPED = re.compile(r"(new_)?(empty|zeros|ones|full)|rand(n|int|perm)?|arange|eye|view|reshape|expand|Size")
_NO_SIZE = re.compile(r"seed|rng|tol$|decimal|block|tile|warps|stages|^Config$|^(assert_|all|is)\w*close$", re.I)
_FOLDED = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: operator.lshift,
    ast.Pow: pow,
}
_SMALL = 8  # below it a number is as often an axis or an exponent, so its place must show that it is a size
_ALIGNMENT = 16  # Triton compiles anew when an argument's divisibility by this changes


@dataclass(frozen=True)
class _Number:
    value: int
    node: ast.expr
    in_shape: bool  # it is written in a call that takes a shape
    stands_alone: bool  # it is a setting, as in `B, T = 2, 128`, and no operand


class Sizes:
    """Finds and changes the sizes of one script. `extents` are the dimensions and integers that its launches got."""

    def __init__(self, text: str, extents: Collection[int]) -> None:
        self._source = Rewriter(text)
        tree = self._source.tree
        nodes = list(_test_code(tree, (), _read_by_kernels(tree)))
        numbers = [_number(value, node, above) for node, above in nodes if (value := _folded(node)) is not None]
        values = {n.value for n in numbers if n.value > 1 and (n.in_shape or n.value in extents)}
        self._places = [n for n in numbers if n.value in values and (n.value >= _SMALL or n.in_shape or n.stands_alone)]
        self._all = {number.value for number in self._places}
        others: set[float] = {n.value for n in numbers if n.value not in self._all and n.value > 2}
        others |= {n.value for n, _ in nodes if isinstance(n, ast.Constant) and isinstance(n.value, float)}
        self.values = sorted(self._all - _behind(others, self._all), reverse=True)

    def smaller(self, size: int, chosen: Mapping[int, int], blocks: Collection[int]) -> list[int]:
        """Lists a few smaller values, smallest first. Each keeps its remainder by the `blocks`, which may matter."""
        step = math.lcm(*(block for block in blocks if 1 < block < size and _is_power_of_two(block)))
        step = max(step, _ALIGNMENT if size > _ALIGNMENT else 2)
        current = chosen.get(size, size)
        if _is_power_of_two(size):
            same_class: Iterator[int] = (1 << n for n in range(step.bit_length() - 1, current.bit_length() - 1))
        else:
            steps = range(size % step, min(current, step << 12), step)
            same_class = (n for n in steps if n < _ALIGNMENT or not _is_power_of_two(n))  # padding stays padding
        multiples = [chosen.get(other, other) for other in self._all if other > size and other % size == 0]
        divisors = [chosen.get(other, other) for other in self._all if other < size and size % other == 0]
        spaced: list[int] = []
        for n in same_class:
            fits = n > 1 and not any(m % n for m in multiples) and not any(n % d for d in divisors)
            if fits and (not spaced or n >= 1.6 * spaced[-1]):
                spaced.append(n)
        return spaced

    def text(self, chosen: Mapping[int, int]) -> str:
        """Gives the script with the chosen sizes in it. Every line keeps its number."""
        source, changed = self._source, (number for number in self._places if number.value in chosen)
        return source.edited(source.replacing(number.node, str(chosen[number.value])) for number in changed)


def _is_power_of_two(n: int) -> bool:
    return n & (n - 1) == 0


def _behind(others: Collection[float], sizes: Collection[int]) -> set[int]:
    """The sizes that another number seems worked out from by hand, as 96 from 128 - 32. It would go stale."""
    large = [size for size in sizes if size >= _SMALL]
    derived: dict[tuple[int, ...], tuple[float, ...]] = {(a,): (a, a - 1, a + 1, 1 / a, a**0.5, a**-0.5) for a in large}
    for a, b in itertools.combinations(sorted(large, reverse=True), 2):
        derived[a, b] = a + b, a - b, a - b + 1, a * b
    close = (
        key for key, found in derived.items() if any(math.isclose(x, y, rel_tol=1e-4) for x in found for y in others)
    )
    return {size for key in close for size in key}


def _name(node: ast.AST) -> str:
    """What a call calls, a keyword sets or an assignment binds."""
    match node:
        case ast.Call(func=inner) | ast.Assign(targets=[inner]) | ast.AnnAssign(target=inner):
            return _name(inner)
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
            return name
    return ""


def _is_kernel(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and any(_name(each) == "jit" for each in node.decorator_list)


def _is_wrapper(node: ast.AST) -> bool:
    """It launches a kernel on data that it is given, so its numbers are part of what is tested."""
    if not isinstance(node, ast.FunctionDef) or node.name.startswith("test") or not node.args.args:
        return False
    calls = [inner for inner in ast.walk(node) if isinstance(inner, ast.Call)]
    return any(isinstance(c.func, ast.Subscript) for c in calls) and not any(_RANDOM.search(_name(c)) for c in calls)


def _read_by_kernels(tree: ast.Module) -> set[str]:
    names: set[str] = set()
    for kernel in filter(_is_kernel, ast.walk(tree)):
        inner = list(ast.walk(kernel))
        own = {n.arg for n in inner if isinstance(n, ast.arg)}
        own |= {n.id for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        names |= {n.id for n in inner if isinstance(n, ast.Name)} - own
    return names


def _test_code(
    node: ast.AST, above: tuple[ast.AST, ...], kept: set[str]
) -> Iterator[tuple[ast.AST, tuple[ast.AST, ...]]]:
    """Each node with those around it, innermost first."""
    if _is_kernel(node) or _is_wrapper(node) or isinstance(node, ast.JoinedStr):
        return
    if isinstance(node, ast.Assign | ast.AnnAssign) and len(above) == 1 and _name(node) in kept:
        return
    yield node, above
    if _folded(node) is not None:
        return
    for inner in ast.iter_child_nodes(node):
        is_bound = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)
        is_setting = _NO_SIZE.search(_name(node)) or (is_bound and isinstance(above[0], ast.Assert))
        if not (is_setting and _is_plain(inner) and not _is_own(node, above)):
            yield from _test_code(inner, (node, *above), kept)


def _is_own(node: ast.AST, above: tuple[ast.AST, ...]) -> bool:
    """A call of one of the script's functions, whose name says nothing of its arguments."""
    defined = (each.name for each in ast.iter_child_nodes(above[-1]) if isinstance(each, ast.FunctionDef))
    return isinstance(node, ast.Call) and "seed" not in _name(node) and _name(node) in defined


def _is_plain(node: ast.AST) -> bool:
    return not any(isinstance(inner, ast.Call | ast.Subscript) for inner in ast.walk(node))


def _folded(node: ast.AST) -> int | None:
    """The value of an integer on one line, which may be written as `4 * 1024` or `1 << 20`."""
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value if node.value < 1 << 63 else None
    if isinstance(node, ast.BinOp) and type(node.op) in _FOLDED and node.lineno == node.end_lineno:
        left, right = _folded(node.left), _folded(node.right)
        if left is not None and right is not None and (right < 64 or not isinstance(node.op, ast.Pow | ast.LShift)):
            value: int = _FOLDED[type(node.op)](left, right)  # type: ignore[operator]
            return value if 0 <= value < 1 << 63 else None
    return None


def _number(value: int, node: ast.AST, above: tuple[ast.AST, ...]) -> _Number:
    assert isinstance(node, ast.expr)
    holder = next(each for each in above if not isinstance(each, ast.Tuple | ast.List | ast.Dict | ast.keyword))
    if not isinstance(holder, ast.Call):
        return _Number(value, node, False, isinstance(holder, ast.Assign | ast.AnnAssign | ast.For | ast.arguments))
    name = _name(holder)
    takes_settings = name == "parametrize" or (
        isinstance(holder.func, ast.Name) and name != "range" and _is_settings(holder)
    )
    return _Number(value, node, bool(_SHAPED.fullmatch(name)), takes_settings)


def _is_settings(call: ast.Call) -> bool:
    return all(isinstance(each, ast.Constant | ast.Tuple | ast.Attribute | ast.BinOp) for each in call.args)
