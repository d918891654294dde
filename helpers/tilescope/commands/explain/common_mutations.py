"""Makes the mutants that suit a kernel and the host alike: another operator, a term less, a number one off."""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from .constants import Prior
from .mutants import Family, Mutant, Source
from .roles import called, positional

_OPERATORS: dict[type, dict[str, float]] = {
    ast.Add: {"-": Prior.PLAUSIBLE}, ast.Sub: {"+": Prior.PLAUSIBLE},
    ast.Mult: {"/": Prior.RARE, "+": Prior.RARE}, ast.Div: {"*": Prior.PLAUSIBLE},
    ast.FloorDiv: {"%": Prior.PLAUSIBLE}, ast.Mod: {"//": Prior.PLAUSIBLE},
    ast.BitAnd: {"|": Prior.RARE}, ast.BitOr: {"&": Prior.COMMON},
    ast.LShift: {">>": Prior.RARE}, ast.RShift: {"<<": Prior.RARE},
    ast.Lt: {"<=": Prior.COMMON, ">": Prior.RARE}, ast.LtE: {"<": Prior.COMMON, ">=": Prior.PLAUSIBLE},
    ast.Gt: {">=": Prior.COMMON, "<": Prior.PLAUSIBLE}, ast.GtE: {">": Prior.COMMON, "<=": Prior.PLAUSIBLE},
    ast.Eq: {"!=": Prior.RARE, ">=": Prior.PLAUSIBLE, "<=": Prior.PLAUSIBLE}, ast.NotEq: {"==": Prior.RARE},
}  # fmt: skip
_SIGNS = {ast.Sub: "-", ast.Div: "/", ast.Add: "+", ast.Mult: "*"}
_TWINS = [
    ("exp", "exp2"), ("log", "log2"), ("sqrt", "rsqrt"), ("floor", "ceil"), ("maximum", "minimum"), ("max", "min"),
    ("sin", "cos"), ("argmax", "argmin"), ("empty", "zeros"), ("empty_like", "zeros_like"),
    ("new_empty", "new_zeros"),
]  # fmt: skip
_CHOICES = frozenset({"maximum", "minimum", "max", "min"})
_WRAPPERS = frozenset({"abs", "trans", "sqrt", "exp", "log", "floor", "ceil", "clamp", "sigmoid", "flip"})


def expressions(statement: ast.stmt) -> Iterator[ast.expr]:
    """Yields the expressions that a statement evaluates, leaving out its body, its targets and the names it calls."""
    pending = [node for node in ast.iter_child_nodes(statement) if isinstance(node, ast.expr)]
    while pending and not isinstance(statement, ast.Assert | ast.Raise | ast.FunctionDef):
        node = pending.pop(0)
        if not isinstance(getattr(node, "ctx", None), ast.Store) and not isinstance(node, ast.JoinedStr):
            yield node
            inner = list(ast.iter_child_nodes(node))
            if isinstance(node, ast.Call):
                inner = [*ast.iter_child_nodes(node.func), *node.args, *(keyword.value for keyword in node.keywords)]
            pending += [child for child in inner if isinstance(child, ast.expr)]


def rewrites(source: Source, node: ast.expr) -> Iterator[tuple[str, float]]:
    """Yields other texts for an expression, each with its prior."""
    code, operand = source.code, source.operand
    match node:
        case ast.BinOp(left, op, right):
            yield from (
                (f"{operand(left)} {sign} {operand(right)}", p) for sign, p in _OPERATORS.get(type(op), {}).items()
            )
            yield code(left), Prior.PLAUSIBLE
            commutes = isinstance(op, ast.Add | ast.Mult | ast.BitAnd | ast.BitOr)
            yield code(right), Prior.PLAUSIBLE if commutes and not isinstance(right, ast.Constant) else Prior.REMOTE
            if isinstance(op, ast.Sub | ast.Div):
                yield f"{operand(right)} {_SIGNS[type(op)]} {operand(left)}", Prior.RARE
            if isinstance(op, ast.FloorDiv):
                yield f"({code(left)} + {operand(right)} - 1) // {operand(right)}", Prior.COMMON
        case ast.Compare(left, [op], [right]):
            a, b = operand(left, ast.Compare), operand(right, ast.Compare)
            yield from ((f"{a} {sign} {b}", p) for sign, p in _OPERATORS.get(type(op), {}).items())
        case ast.BoolOp():
            yield from ((code(value), Prior.PLAUSIBLE) for value in node.values)
        case ast.UnaryOp(operand=inner) if not isinstance(inner, ast.Constant):
            yield code(inner), Prior.PLAUSIBLE
        case ast.IfExp():
            yield from ((code(side), Prior.COMMON) for side in (node.body, node.orelse))
        case ast.Constant(bool() as truth):
            yield str(not truth), Prior.COMMON
        case ast.Constant(int() as number):
            yield from ((str(number + step), Prior.RARE) for step in (1, -1))
        case ast.Constant(float() as number):
            yield from ((repr(other), Prior.RARE) for other in {0.0, 1.0, -number, number / 2, number * 2} - {number})
        case ast.Call(func):
            name, given = called(node), positional(node)
            for pair in (pair for pair in _TWINS if name in pair):
                twin = code(func).removesuffix(name) + pair[pair[0] == name]
                yield code(node).replace(code(func), twin, 1), Prior.PLAUSIBLE
            if name in _CHOICES and len(given) == 2:
                yield from ((code(side), Prior.COMMON) for side in given)
            if name in _WRAPPERS and given:
                yield code(given[0]), Prior.PLAUSIBLE


def statement_mutants(source: Source, node: ast.stmt, family: Family) -> Iterator[Mutant]:
    if isinstance(node, ast.AugAssign):
        target, value = source.code(node.target), source.code(node.value)
        yield source.swap(node, f"{target} = {value}", family, Prior.PLAUSIBLE)
        yield from (
            source.swap(node, f"{target} {sign}= {value}", family, p)
            for sign, p in _OPERATORS.get(type(node.op), {}).items()
        )
    if isinstance(node, ast.If):
        yield from (source.swap(node.test, truth, Family.LOGIC, Prior.COMMON) for truth in ("True", "False"))


def without(source: Source, node: ast.stmt, family: Family, prior: float) -> Mutant:
    return Mutant((source.deleting(node),), source.place(node), family, prior, "this statement left out")


def exchanged(source: Source, a: ast.expr, b: ast.expr, family: Family, prior: float) -> Mutant:
    changes = source.replacing(a, source.code(b)), source.replacing(b, source.code(a))
    return Mutant(changes, source.place(a), family, prior, f"`{source.code(a)}` and `{source.code(b)}` exchanged")


def repeated(mutants: Iterable[Mutant]) -> Iterator[Mutant]:
    """Applies one edit in all its places at once, since a slip is often made more than once."""
    alike = defaultdict(list)
    for mutant in mutants:
        if len(mutant.changes) == 1 and "in place of" in mutant.words and mutant.prior >= Prior.PLAUSIBLE:
            alike[mutant.words].append(mutant)
    for first, *others in alike.values():
        changes = sorted({change for mutant in (first, *others) for change in mutant.changes})
        if len(changes) > 1 and all(a.stop <= b.start for a, b in itertools.pairwise(changes)):
            words = f"{first.words}, in all {len(changes)} places"
            yield replace(first, changes=tuple(changes), words=words, prior=first.prior * Prior.INDIRECT)
