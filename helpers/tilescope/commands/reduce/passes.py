"""The steps of a reduction. A pass lists smaller blueprints to try; most are wrong, and the judge sorts them out."""

from __future__ import annotations

import ast
import builtins
import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import libcst as cst
import libcst.matchers as m

from .blueprint import Blueprint, Buffer

Candidate = Callable[[], Blueprint]  # built only when its turn comes
Pass = Callable[[Blueprint], Iterator[Candidate]]
_EFFECTS = ("store", "atomic", "barrier", "assert", "print")
_ASSERT = re.compile(r"[\w.]*assert[ (]")
_LONGEST_LINE = 100


class _Swap(cst.CSTTransformer):
    def __init__(self, changes: dict[Any, Any]) -> None:
        self.changes = changes

    def on_visit(self, node: Any) -> bool:
        return node not in self.changes

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        change = self.changes.get(original_node, updated_node)
        if isinstance(change, list):
            return cst.FlattenSentinel(change) if change else cst.RemoveFromParent()
        return change


def _edit(plan: Blueprint, tree: cst.Module, changes: dict[Any, Any], **fields: Any) -> Candidate:
    """A list in `changes` replaces a statement with any number of others."""
    return lambda: replace(plan, source=ast.unparse(ast.parse(tree.visit(_Swap(changes)).code)) + "\n", **fields)


@functools.lru_cache(maxsize=4)
def _tree(source: str) -> cst.Module:
    return cst.parse_module(source)


def _all(node: Any, matcher: Any) -> list[Any]:
    return list(m.findall(node, matcher))


def _code(node: Any) -> str:
    return cst.Module([]).code_for_node(node)


def _grouped(expression: Any) -> Any:
    """Safe to put anywhere. Spare parentheses go when the source is normalised."""
    return cst.parse_expression(f"({_code(expression)})")


def _names(code: Any, context: type) -> Counter[str]:
    tree = ast.parse(code if isinstance(code, str) else _code(code).strip())
    return Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context))


def _uses(node: Any, name: str) -> list[Any]:
    """The Name nodes that are variables, not attributes, keywords or parameters."""
    labels = {found.attr for found in _all(node, m.Attribute())} | {found.keyword for found in _all(node, m.Arg())}
    labels |= {found.name for found in _all(node, m.Param())}
    return [found for found in _all(node, m.Name(name)) if found not in labels]


def is_plausible(plan: Blueprint) -> bool:
    """Spares a compile where a name has lost its definition."""
    tree = ast.parse(plan.source)
    known = {*vars(builtins), *plan.globals, "tl", "triton", *(node.name for node in tree.body)}  # type: ignore[attr-defined]
    for function in tree.body:
        text = ast.unparse(function)
        own = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)} | set(_names(text, ast.Store))
        if not set(_names(text, ast.Load)) <= known | own:
            return False
    return True


def drop_unused(plan: Blueprint) -> Iterator[Candidate]:
    """All at once: assignments that lead to no effect, helpers that nobody calls, and parameters that nobody reads."""
    tree, changes = _tree(plan.source), dict[Any, Any]()
    functions: list[Any] = list(tree.body)
    helpers = [function.name.value for function in functions[:-1]]
    for function in functions:
        pure = {
            line: (set(_names(line, ast.Store)), set(_names(line, ast.Load)))
            for line in _all(function, m.SimpleStatementLine([m.Assign() | m.AugAssign() | m.AnnAssign()]))
            if not any(word in _code(line) for word in _EFFECTS)
        }
        live = set(_names(function.visit(_Swap({line: [] for line in pure})), ast.Load))
        while fresh := [line for line, (written, _) in pure.items() if written & live]:
            live.update(*(pure.pop(line)[1] for line in fresh))
        changes |= {line: [] for line in pure}
    if changes:
        yield _edit(plan, tree, changes)
    mentioned = set(_names(plan.source, ast.Load)) | set(map(str, plan.args.values()))
    if idle := {function: [] for function, name in zip(functions, helpers) if name not in mentioned}:  # type: ignore[var-annotated]
        yield _edit(plan, tree, idle)
    if unread := [name for name in plan.args if not _uses(functions[-1].body, name)]:
        yield _without_parameters(plan, tree, unread, {})


def _without_parameters(plan: Blueprint, tree: cst.Module, names: Sequence[str], changes: dict[Any, Any]) -> Candidate:
    parameters = tree.body[-1].params  # type: ignore[union-attr]
    kept = [p.with_changes(comma=cst.MaybeSentinel.DEFAULT) for p in parameters.params if p.name.value not in names]
    args = {name: value for name, value in plan.args.items() if name not in names}
    return _edit(plan, tree, {**changes, parameters: parameters.with_changes(params=kept)}, args=args)


def drop_statements(plan: Blueprint) -> Iterator[Candidate]:
    """Runs of statements, the long runs first, from the end."""
    tree = _tree(plan.source)
    blocks = [list(block.body) for block in _all(tree, m.IndentedBlock())]
    for length in (16, 4, 1):
        for lines in blocks:
            for stop in range(len(lines), length - 1, -length):
                yield _edit(plan, tree, {line: [] for line in lines[stop - length : stop]})


def unwrap_blocks(plan: Blueprint) -> Iterator[Candidate]:
    """A loop becomes its first iteration, and a branch one of its sides."""
    tree = _tree(plan.source)
    for node in _all(tree, m.For() | m.While() | m.If()):
        body = list(node.body.body)
        if isinstance(node, cst.For):
            bounds = [arg.value for arg in getattr(node.iter, "args", ()) if arg.keyword is None]
            body.insert(0, cst.parse_statement(f"{_code(node.target)} = {_code(bounds[0]) if len(bounds) > 1 else 0}"))
        if not any(branch.orelse is node for branch in _all(tree, m.If())):
            yield _edit(plan, tree, {node: body})
            if isinstance(node.orelse, cst.Else | cst.If):
                yield _edit(
                    plan,
                    tree,
                    {node: [node.orelse] if isinstance(node.orelse, cst.If) else list(node.orelse.body.body)},
                )
        if node.orelse is not None:
            yield _edit(plan, tree, {node: node.with_changes(orelse=None)})


def simplify_expressions(plan: Blueprint) -> Iterator[Candidate]:
    """An expression becomes one of its parts. Later statements go first, since cutting there frees the most.

    An assert keeps its condition, since almost any part of that would fail too, and say nothing.
    """
    tree = _tree(plan.source)
    lines = _all(tree, m.SimpleStatementLine())
    for number, line in reversed(list(enumerate(lines))):
        if _ASSERT.match(_code(line).strip()):
            continue
        for node in _all(line, m.AugAssign()):
            yield _edit(plan, tree, {node: cst.Assign([cst.AssignTarget(node.target)], node.value)})
        for node in _all(line, m.Call(m.Attribute(attr=m.Name("store")), [m.Arg(), m.Arg(), m.ZeroOrMore()])):
            for name in dict.fromkeys(name for earlier in lines[:number] for name in _names(earlier, ast.Store)):
                if _code(node.args[1].value) != name:  # storing an earlier value frees all that came after it
                    yield _edit(plan, tree, {node.args[1].value: cst.Name(name)})
        yield from _simplifications(plan, tree, line)
    for node in _all(tree, m.For() | m.While() | m.If()):
        for part in [arg.value for arg in getattr(node.iter, "args", ())] if isinstance(node, cst.For) else [node.test]:
            yield from _simplifications(plan, tree, part)


def _simplifications(plan: Blueprint, tree: cst.Module, root: Any) -> Iterator[Candidate]:
    for node in _all(
        root, m.BinaryOperation() | m.BooleanOperation() | m.UnaryOperation() | m.Call() | m.Subscript() | m.IfExp()
    ):
        parts = [
            getattr(node, field)
            for field in ("left", "right", "expression", "value", "body", "orelse")
            if hasattr(node, field)
        ]
        if isinstance(node, cst.BinaryOperation) and not _all(node, m.Name()):
            parts.insert(0, _folded(node))
        if isinstance(node, cst.Call):
            positional = [arg for arg in node.args if arg.keyword is None and not arg.star]
            method = isinstance(node.func, cst.Attribute) and not _code(node.func).startswith(
                ("tl.", "gl.", "triton.", "libdevice.")
            )
            parts = [node.func.value] if method else [arg.value for arg in positional]  # type: ignore[attr-defined]
            parts = (
                []
                if any(word in _code(node.func) for word in (*_EFFECTS, "load", "arange", "program_id", "float"))
                else parts
            )
            spare = [[arg] for arg in node.args if arg.keyword is not None] + [positional[-1:]] * (len(positional) > 1)
            for dropped in [[arg for (arg,) in spare if arg.keyword]] * (len(spare) > 1) + spare:
                args = [arg.with_changes(comma=cst.MaybeSentinel.DEFAULT) for arg in node.args if arg not in dropped]
                parts.append(node.with_changes(args=args))
        for part in parts:
            yield _edit(plan, tree, {node: _grouped(part)})


def _folded(node: Any) -> Any:
    """`node` holds only literals and operators."""
    try:
        value = eval(_code(node), {"__builtins__": {}}) if "**" not in _code(node) and "<<" not in _code(node) else None
    except (ArithmeticError, TypeError):
        return node
    return cst.parse_expression(repr(value)) if isinstance(value, int | float) and math.isfinite(value) else node


def inline_arguments(plan: Blueprint) -> Iterator[Candidate]:
    """A scalar parameter becomes its value: all of them, or one."""
    tree = _tree(plan.source)
    body, assigned = tree.body[-1].body, _names(tree.body[-1], ast.Store)
    scalars = [
        name
        for name, value in plan.args.items()
        if name not in assigned and not set(_names(str(value), ast.Load)) & set(plan.buffers)
    ]
    for names in [scalars] * (len(scalars) > 1) + [[name] for name in scalars]:
        changes = {use: cst.parse_expression(f"({plan.args[name]})") for name in names for use in _uses(body, name)}
        yield _without_parameters(plan, tree, names, changes)


def inline_variables(plan: Blueprint) -> Iterator[Candidate]:
    """A variable that is a mere alias, or is used once, makes way for its value while the line stays readable."""
    tree = _tree(plan.source)
    for function in tree.body:
        assigned = _names(function, ast.Store)
        for line in _all(function, m.SimpleStatementLine([m.Assign([m.AssignTarget(m.Name())])])):
            target, value = line.body[0].targets[0].target, line.body[0].value
            uses = [use for use in _uses(function, target.value) if use is not target]
            if assigned[target.value] == 1 and (len(uses) == 1 or isinstance(value, cst.Name | cst.BaseNumber)):
                candidate = _edit(plan, tree, {line: [], **{use: _grouped(value) for use in uses}})
                added = set(candidate().source.splitlines()) - set(plan.source.splitlines())
                if all(len(text) <= _LONGEST_LINE for text in added):
                    yield candidate


def shrink_sizes(plan: Blueprint) -> Iterator[Candidate]:
    """First a number wherever it appears, since sizes must agree with each other; then each place alone."""
    tree = _tree(plan.source)
    literals = _all(tree, m.Integer())
    buffers = plan.used_buffers
    numbers = {node.evaluated_value for node in literals} | {v for v in plan.args.values() if isinstance(v, int)}
    for name in plan.options:
        yield functools.partial(
            replace, plan, options={key: value for key, value in plan.options.items() if key != name}
        )
    for axis, size in enumerate(plan.grid):
        for smaller in _smaller(size):
            grid = (*plan.grid[:axis], smaller, *plan.grid[axis + 1 :])
            yield functools.partial(replace, plan, grid=grid[:-1] if len(grid) > 1 and grid[-1] == 1 else grid)
    for number in sorted(numbers, reverse=True):
        for smaller in _smaller(number):
            changes = {node: cst.Integer(str(smaller)) for node in literals if node.evaluated_value == number}
            args = {name: smaller if value == number else value for name, value in plan.args.items()}
            resized = {
                name: _resized(b, [smaller if n == number else n for n in b.shape]) for name, b in buffers.items()
            }
            yield _edit(plan, tree, changes, args=args, buffers=resized)
            yield _edit(plan, tree, changes, args=args)
    for name, value in plan.args.items():
        for smaller in _smaller(value) if isinstance(value, int) else ():
            yield functools.partial(replace, plan, args={**plan.args, name: smaller})
        if isinstance(value, str) and (base := value.partition(".")[0]) in buffers and base != value:
            yield functools.partial(replace, plan, args={**plan.args, name: base})
    for name, buffer in buffers.items():
        shapes = [
            (*buffer.shape[:i], n, *buffer.shape[i + 1 :])
            for i, size in enumerate(buffer.shape)
            for n in _smaller(size)
        ]
        others = [replace(buffer, fills=(fill,)) for fill in ("torch.randn(SHAPE, DTYPE)", *buffer.fills[1:])]
        for other in [
            *others,
            _resized(buffer, [n for n in buffer.shape if n > 1] or [1]),
            *(_resized(buffer, s) for s in shapes),
        ]:
            yield functools.partial(replace, plan, buffers={**buffers, name: other})


def _smaller(number: int) -> list[int]:
    return sorted({n for n in (1, 2, number // 16, 1 << max((number - 1).bit_length() - 1, 0)) if 0 < n < number})


def _resized(buffer: Buffer, shape: Sequence[int]) -> Buffer:
    listed = buffer.fills[0].startswith(("torch.tensor", "torch.frombuffer"))
    return buffer if listed else replace(buffer, shape=tuple(shape))


# Cheap and sweeping ones first. Inlining comes last, because it makes statements harder to drop.
SHRINKING: tuple[Pass, ...] = (drop_statements, unwrap_blocks, simplify_expressions, inline_arguments, shrink_sizes)
POLISHING: tuple[Pass, ...] = (inline_variables,)
