"""Follows definitions and uses from a passing mutant to the other lines where the same slip could be fixed."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ...model.source import Place
from . import roles
from .mutants import Family, Mutant, Source
from .observations import Call

_ACCESS = re.compile(r"load|store|atomic_\w+")


def names_changed(sources: Mapping[str, Source], mutant: Mutant) -> tuple[set[str], set[str]]:
    """Gives the names that a mutant takes out, and those that it brings in."""
    gone, new = set[str](), set[str]()
    for change in mutant.changes:
        texts = sources[change.file].replaced_by(change), change.text
        before, after = (Counter(re.findall(r"(?<![\w.])[A-Za-z_]\w*\b(?![.(=])", text)) for text in texts)
        gone, new = gone | set(before - after), new | set(after - before)
    return gone, new


def other_ends(sources: Mapping[str, Source], calls: Sequence[Call], mutant: Mutant) -> Iterator[tuple[Place, str]]:
    """Yields the lines that define or use what a mutant changes, each with a remark that says how."""
    (file, line), (gone, new) = mutant.place, names_changed(sources, mutant)
    source = sources[file]
    function = source.function_at(line)
    statements = _simple(function or source.tree)
    for call in (call for call in calls if call.callers[0].place[0] == file and call.functions[0][0] in sources):
        launch = next((s for s in statements if s.lineno <= call.callers[0].place[1] <= (s.end_lineno or 0)), None)
        if launch is not None:
            yield from _in_the_kernel(sources, call, launch, mutant, statements)
    for node in (node for node in ast.walk(function or source.tree) if isinstance(node, ast.If)):
        skipped = {"False": node.body, "True": node.orelse}.get(mutant.changes[0].text, [])
        if node.lineno == line and skipped:
            yield (file, skipped[0].lineno), "with that edit this line no longer runs"
    for name in sorted(gone):
        setters = [s for s in statements if s.lineno < line and name in roles.assigned(s)]
        yield from (((file, s.lineno), f"this line computes `{name}`, which that edit takes out") for s in setters[-1:])
        for call in calls:
            if not setters and function and call.kernel == function.name and name in call.arguments:
                yield call.callers[0].place, f"this launch passes `{name}`, which that edit takes out"
    for name in sorted(new) if mutant.family == Family.FORMULA else ():
        users = (s for s in statements if _reads(s, name) and not s.lineno <= line <= (s.end_lineno or 0))
        yield from (((file, s.lineno), f"`{name}`, which that edit brings in, is applied here too") for s in users)


def addressing(source: Source, line: int) -> list[ast.stmt]:
    """Gives the statements that set the pointer of the access at a line, the last first, where it is not spelt out."""
    statements = _simple(source.function_at(line) or source.tree)
    here = (node for s in statements if s.lineno <= line <= (s.end_lineno or 0) for node in ast.walk(s))
    accesses = (node for node in here if isinstance(node, ast.Call) and _ACCESS.fullmatch(roles.called(node)))
    pointers = {node.args[0].id for node in accesses if node.args and isinstance(node.args[0], ast.Name)}
    return [s for s in reversed(statements) if s.lineno < line and roles.assigned(s) & pointers]


def _in_the_kernel(
    sources: Mapping[str, Source], call: Call, launch: ast.stmt, mutant: Mutant, host: list[ast.stmt]
) -> Iterator[tuple[Place, str]]:
    """Yields the lines that use the arguments which a mutant on the host changes."""
    file, line = call.functions[0]
    kernel, source = sources[file].function_at(line), sources[mutant.place[0]]
    node = next((n for n in ast.walk(launch) if isinstance(n, ast.Call) and isinstance(n.func, ast.Subscript)), None)
    if kernel is None or node is None or any(isinstance(value, ast.Starred) for value in node.args):
        return
    computed = {name for s in host if s.lineno <= mutant.place[1] <= (s.end_lineno or 0) for name in roles.assigned(s)}
    given = [*zip((each.arg for each in kernel.args.args), node.args), *((k.arg, k.value) for k in node.keywords)]
    for parameter, value in given:
        if source.is_touched(value, mutant) or any(_reads(value, name) for name in computed):
            users = [s for s in _simple(kernel) if parameter and _reads(s, parameter)]
            yield from (((file, s.lineno), f"this line uses `{parameter}`, which that edit changes") for s in users[:1])


def _simple(scope: ast.AST) -> list[ast.stmt]:
    found = (node for node in ast.walk(scope) if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.Return))
    return sorted(found, key=lambda node: node.lineno)


def _reads(node: ast.AST, name: str) -> bool:
    return any(isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Load) for n in ast.walk(node))
