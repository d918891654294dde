"""Proposes smaller reproducers. Most lose the finding, and the interestingness test rejects those."""

from __future__ import annotations

import ast
import builtins
import functools
import math
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...model.source import first_line
from ...util.rewriting import Change, Rewriter, find_all
from .reproducer import Buffer, Reproducer

Candidate = Callable[[], Reproducer]  # built only when its turn comes
Pass = Callable[[Reproducer], Iterator[Candidate]]
_EFFECTS = ("store", "atomic", "barrier", "assert", "print")
_ASSERT = re.compile(r"[\w.]*assert[ (]")
_LONGEST_LINE = 100
_BLOCKS = ast.For | ast.While | ast.If


def _edit(repro: Reproducer, source: Rewriter, changes: Iterable[Change], **fields: Any) -> Candidate:
    """Applies changes, and normalises the text so that spare parentheses go."""
    listed = list(changes)
    return lambda: replace(repro, source=ast.unparse(ast.parse(source.edited(listed))) + "\n", **fields)


def _deleting(source: Rewriter, statements: Sequence[ast.stmt]) -> list[Change]:
    return [source.deleting(statement, along_with=statements) for statement in statements]


def _names(node: ast.AST, context: type) -> Counter[str]:
    return Counter(each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context))


def _uses(function: Any, name: str) -> list[ast.Name]:
    return [node for statement in function.body for node in find_all(statement, ast.Name) if node.id == name]


def is_plausible(repro: Reproducer) -> bool:
    """Says whether every name is still defined, which spares a compile where one is not."""
    functions: list[Any] = ast.parse(repro.source).body
    known = {*vars(builtins), *repro.globals, "tl", "triton", *(function.name for function in functions)}
    return all(
        set(_names(f, ast.Load)) <= {*known, *_names(f, ast.Store), *(node.arg for node in find_all(f, ast.arg))}
        for f in functions
    )


def drop_unused(repro: Reproducer) -> Iterator[Candidate]:
    """Drops the assignments that lead to no effect, the helpers that nobody calls, or the unread parameters."""
    source, dead = Rewriter(repro.source), list[ast.stmt]()
    functions: list[Any] = source.tree.body
    for function in functions:
        assignments = find_all(function, ast.Assign | ast.AugAssign | ast.AnnAssign)
        pure = [line for line in assignments if not any(word in source.code(line) for word in _EFFECTS)]
        live = set(_names(function, ast.Load) - sum((_names(line, ast.Load) for line in pure), Counter()))
        while fresh := [line for line in pure if live & set(_names(line, ast.Store))]:
            live.update(*(_names(line, ast.Load) for line in fresh))
            pure = [line for line in pure if line not in fresh]
        dead += pure
    if dead:
        yield _edit(repro, source, _deleting(source, dead))
    mentioned = {*_names(source.tree, ast.Load), *map(str, repro.args.values())}
    if idle := [function for function in functions[:-1] if function.name not in mentioned]:
        yield _edit(repro, source, (source.replacing_lines(first_line(f), f.end_lineno) for f in idle))
    if unread := [name for name in repro.args if not _uses(functions[-1], name)]:
        yield _without_parameters(repro, source, unread, [])


def _without_parameters(repro: Reproducer, source: Rewriter, names: Sequence[str], changes: list[Change]) -> Candidate:
    kernel: Any = source.tree.body[-1]
    kept = ", ".join(ast.unparse(parameter) for parameter in kernel.args.args if parameter.arg not in names)
    header = source.replacing_lines(kernel.lineno, kernel.lineno, f"def {kernel.name}({kept}):\n")
    return _edit(repro, source, [*changes, header], args={k: v for k, v in repro.args.items() if k not in names})


def _is_elif(source: Rewriter, node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and source.code(node).startswith("elif")


def drop_statements(repro: Reproducer) -> Iterator[Candidate]:
    """Drops runs of statements, the long runs first, from the end."""
    source = Rewriter(repro.source)
    inner = (node for node in find_all(source.tree, ast.stmt) if node.col_offset and not _is_elif(source, node))
    blocks = [block for node in inner if (block := source.siblings(node))[0] is node]
    for length in (16, 4, 1):
        for lines in blocks:
            for stop in range(len(lines), length - 1, -length):
                yield _edit(repro, source, _deleting(source, lines[stop - length : stop]))


def unwrap_blocks(repro: Reproducer) -> Iterator[Candidate]:
    """Replaces a loop with its first iteration, and a branch with one of its sides."""
    source = Rewriter(repro.source)
    for node in find_all(source.tree, _BLOCKS):
        body, orelse = ([ast.unparse(statement) for statement in side] for side in (node.body, node.orelse))
        if isinstance(node, ast.For):
            bounds: list[ast.expr] = getattr(node.iter, "args", [])
            body.insert(0, f"{source.code(node.target)} = {source.code(bounds[0]) if len(bounds) > 1 else 0}")
        for side in () if _is_elif(source, node) else filter(None, (body, orelse)):
            text = textwrap.indent("\n".join(side), source.indent(node)).lstrip()
            yield _edit(repro, source, [source.replacing(node, text)])
        if orelse:
            yield _edit(repro, source, [source.replacing_lines(node.body[-1].end_lineno + 1, node.end_lineno)])


def simplify_expressions(repro: Reproducer) -> Iterator[Candidate]:
    """Replaces an expression with one of its parts. Later statements go first, since cutting there frees the most.

    An assert keeps its condition, since almost any part of that would fail too, and say nothing.
    """
    source, swaps = Rewriter(repro.source), list[tuple[Any, str]]()
    lines = [node for node in find_all(source.tree, ast.stmt) if not hasattr(node, "body")]
    for number, line in reversed(list(enumerate(lines))):
        if _ASSERT.match(source.code(line)):
            continue
        if isinstance(line, ast.AugAssign):
            swaps.append((line, f"{source.code(line.target)} = {source.code(line.value)}"))
        for call in find_all(line, ast.Call):
            if getattr(call.func, "attr", "") == "store" and len(given := [*call.args, *call.keywords]) > 1:
                value = given[1].value if isinstance(given[1], ast.keyword) else given[1]
                earlier = dict.fromkeys(name for other in lines[:number] for name in _names(other, ast.Store))
                swaps += [(value, name) for name in earlier]  # storing an earlier value frees all that came after it
        swaps += _simplifications(source, line)
    for node in find_all(source.tree, _BLOCKS):
        for part in getattr(node.iter, "args", ()) if isinstance(node, ast.For) else [node.test]:
            swaps += _simplifications(source, part)
    return (_edit(repro, source, [source.replacing(node, text)]) for node, text in swaps)


def _simplifications(source: Rewriter, root: ast.AST) -> Iterator[tuple[ast.expr, str]]:
    for node in find_all(root, ast.expr):
        parts: list[ast.expr] = []
        match node:
            case ast.BinOp(left, _, right):
                parts = [*_folded(node), left, right]
            case ast.BoolOp(op, values):
                parts = [ast.BoolOp(op, [v for v in values if v is not dropped]) for dropped in reversed(values)]
            case ast.UnaryOp(operand=inner) | ast.Subscript(value=inner):
                parts = [inner]
            case ast.IfExp(_, body, orelse):
                parts = [body, orelse]
            case ast.Call(func, args, keywords):
                name = source.code(func)
                if not any(word in name for word in (*_EFFECTS, "load", "arange", "program_id", "float")):
                    of_a_module = name.startswith(("tl.", "gl.", "triton.", "libdevice."))
                    positional = [arg for arg in args if not isinstance(arg, ast.Starred)]
                    parts = [func.value] if isinstance(func, ast.Attribute) and not of_a_module else positional
                parts += [ast.Call(func, args, [])] * (len(keywords) + (len(args) > 1) > 1)
                parts += [ast.Call(func, args, [k for k in keywords if k is not dropped]) for dropped in keywords]
                parts += [ast.Call(func, args[:-1], keywords)] * (len(args) > 1)
        yield from ((node, f"({ast.unparse(part)})") for part in parts)


def _folded(node: ast.BinOp) -> list[ast.expr]:
    """Gives the value of an expression of literals, if it has one that is cheap to compute."""
    code = ast.unparse(node)
    if find_all(node, ast.Name) or "**" in code or "<<" in code:
        return []
    try:
        value = eval(code, {"__builtins__": {}})
    except (ArithmeticError, TypeError):
        return []
    return [ast.Constant(value)] if isinstance(value, int | float) and math.isfinite(value) else []


def inline_arguments(repro: Reproducer) -> Iterator[Candidate]:
    """Replaces scalar parameters with their values: all of them, or one."""
    source = Rewriter(repro.source)
    kernel = source.tree.body[-1]
    assigned = _names(kernel, ast.Store)
    mentions = {k: _names(ast.parse(str(v)), ast.Load) for k, v in repro.args.items()}
    scalars = [name for name in repro.args if name not in assigned and not mentions[name].keys() & repro.buffers]
    for names in [scalars] * (len(scalars) > 1) + [[name] for name in scalars]:
        changes = [source.replacing(use, f"({repro.args[name]})") for name in names for use in _uses(kernel, name)]
        yield _without_parameters(repro, source, names, changes)


def inline_variables(repro: Reproducer) -> Iterator[Candidate]:
    """Replaces a variable that is an alias, or is used once, with its value, as long as the line stays readable."""
    source = Rewriter(repro.source)
    for function in source.tree.body:
        assigned = _names(function, ast.Store)
        for line in find_all(function, ast.Assign):
            name, value = ", ".join(map(source.code, line.targets)), line.value
            uses = [use for use in _uses(function, name) if isinstance(use.ctx, ast.Load)]
            is_alias = isinstance(value, ast.Name | ast.Constant)
            if assigned[name] == 1 and name not in _names(value, ast.Load) and (len(uses) == 1 or is_alias):
                changes = [source.replacing(use, f"({source.code(value)})") for use in uses]
                candidate = _edit(repro, source, [source.deleting(line), *changes])
                added = set(candidate().source.splitlines()) - set(repro.source.splitlines())
                if all(len(text) <= _LONGEST_LINE for text in added):
                    yield candidate


def shrink_sizes(repro: Reproducer) -> Iterator[Candidate]:
    """Lowers a number wherever it appears, since sizes must agree with each other, and then in each place alone."""
    source = Rewriter(repro.source)
    literals = [node for node in find_all(source.tree, ast.Constant) if type(node.value) is int]
    buffers = repro.used_buffers
    numbers = {node.value for node in literals} | {v for v in repro.args.values() if isinstance(v, int)}
    for name in repro.options:
        yield functools.partial(
            replace, repro, options={key: value for key, value in repro.options.items() if key != name}
        )
    for axis, size in enumerate(repro.grid):
        for smaller in _smaller(size):
            grid = (*repro.grid[:axis], smaller, *repro.grid[axis + 1 :])
            yield functools.partial(replace, repro, grid=grid[:-1] if len(grid) > 1 and grid[-1] == 1 else grid)
    for number in sorted(numbers, reverse=True):
        for smaller in _smaller(number):
            changes = [source.replacing(node, str(smaller)) for node in literals if node.value == number]
            args = {name: smaller if value == number else value for name, value in repro.args.items()}
            resized = {
                name: _resized(b, [smaller if n == number else n for n in b.shape]) for name, b in buffers.items()
            }
            yield _edit(repro, source, changes, args=args, buffers=resized)
            yield _edit(repro, source, changes, args=args)
    for name, value in repro.args.items():
        for smaller in _smaller(value) if isinstance(value, int) else ():
            yield functools.partial(replace, repro, args={**repro.args, name: smaller})
        if isinstance(value, str) and (base := value.partition(".")[0]) in buffers and base != value:
            yield functools.partial(replace, repro, args={**repro.args, name: base})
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
            yield functools.partial(replace, repro, buffers={**buffers, name: other})


def _smaller(number: int) -> list[int]:
    return sorted({n for n in (1, 2, number // 16, 1 << max((number - 1).bit_length() - 1, 0)) if 0 < n < number})


def _resized(buffer: Buffer, shape: Sequence[int]) -> Buffer:
    listed = buffer.fills[0].startswith(("torch.tensor", "torch.frombuffer"))
    return buffer if listed else replace(buffer, shape=tuple(shape))


# Cheap and sweeping ones first. Inlining comes last, because it makes statements harder to drop.
SHRINKING: tuple[Pass, ...] = (drop_statements, unwrap_blocks, simplify_expressions, inline_arguments, shrink_sizes)
POLISHING: tuple[Pass, ...] = (inline_variables,)
