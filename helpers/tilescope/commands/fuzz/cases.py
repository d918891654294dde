"""Makes a case of a script, or of each test of a pytest subject, and instruments its text."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ...util.rewriting import Change, Rewriter, Wrap, find_all
from ..literals import is_kernel, name_of
from .runs import LENIENT, PROBE, Site, Test

_NEED_THEIR_FRAME = frozenset({"super", "locals", "globals", "vars", "dir", "eval", "exec"})


@dataclass(eq=False)
class Case:
    """Holds one input that passes: a script, or a test with one set of parameters written into its text."""

    name: str
    source: Rewriter
    node: str | None = None  # the test, without its parameters
    fixtures: bool = False  # it needs a `conftest.py`

    def calls(self) -> dict[Site, ast.Call]:
        """Finds the calls that run on the host."""
        calls = (node for node in host_code(self.source.tree) if isinstance(node, ast.Call))
        return {self.source.span(call): call for call in calls if name_of(call) not in _NEED_THEIR_FRAME}

    def probes(self, sites: Collection[Site] | None = None, own: Collection[Site] = ()) -> list[Wrap]:
        """Has these calls recorded, or all. Those at the `own` sites call nothing but the wrapper."""
        calls = [(site, call.func) for site, call in self.calls().items() if sites is None or site in sites]
        roles = [(f, f"{site}, {{}}, {isinstance(f, ast.Subscript)}, {site in own}") for site, f in calls]
        return [self.source.wrapping(function, f"{PROBE}({role})") for function, role in roles]

    def lenient(self, statement: ast.Assert) -> Wrap:
        return self.source.wrapping(statement.test, f"{LENIENT}({{}})")


def host_code(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the nodes that are in no kernel, no decorator and no f-string."""
    if not isinstance(node, ast.JoinedStr) and not is_device_code(node):
        yield node
        for inner in ast.iter_child_nodes(node):
            if inner not in getattr(node, "decorator_list", ()):
                yield from host_code(inner)


def is_device_code(node: ast.AST) -> bool:
    """Whether it is a function whose source a compiler reads."""
    if not isinstance(node, ast.FunctionDef):
        return False
    compiled = any(name_of(each) in ("kernel", "script") for each in node.decorator_list)
    own = (
        inner for statement in node.body if not isinstance(statement, ast.FunctionDef) for inner in ast.walk(statement)
    )
    return is_kernel(node) or compiled or any(isinstance(n, ast.Call) and name_of(n) == "program_id" for n in own)


def cases_of_tests(name: str, text: str, tests: Sequence[Test]) -> list[Case]:
    """Gives each test function's smallest case first, then each one's next, and so on.

    Functions with no parameters come last in the first round, since their size is not known.
    """
    source, by_function = Rewriter(text), dict[str, list[Test]]()
    for test in sorted(tests, key=lambda test: (not test.parameters, test.weight)):
        by_function.setdefault(test.node.partition("[")[0], []).append(test)
    ordered = filter(None, itertools.chain(*itertools.zip_longest(*map(_varied_first, by_function.values()))))
    cases: dict[tuple[str, str], Case] = {}
    for test in ordered:
        node = test.node.partition("[")[0]
        narrowed = source.edited(_narrowing(source, node, test))
        if (node, narrowed) not in cases:
            cases[node, narrowed] = Case(f"{name}::{test.node}", Rewriter(narrowed), node, test.fixtures)
    return list(cases.values())


def _varied_first(tests: list[Test]) -> list[Test]:
    """Puts those tests first that give some parameter a value that it has not had."""
    seen, novel = set[tuple[str, str | None]](), list[Test]()
    for test in tests:
        if not novel or not seen >= set(test.parameters.items()):
            seen |= set(test.parameters.items())
            novel.append(test)
    return novel + [test for test in tests if test not in novel]


def definitions(tree: ast.Module, node: str) -> list[ast.FunctionDef | ast.ClassDef]:
    """Finds a test's function, after the classes around it."""
    found: list[ast.FunctionDef | ast.ClassDef] = []
    for name in node.split("::"):
        body = found[-1].body if found else tree.body
        found += [each for each in body if isinstance(each, ast.FunctionDef | ast.ClassDef) and each.name == name][-1:]
    return found


def _narrowing(source: Rewriter, node: str, test: Test) -> Iterator[Change]:
    """Leaves each `parametrize` only the test's own values. Every line keeps its number."""
    marks = (
        call for each in definitions(source.tree, node) for d in each.decorator_list for call in find_all(d, ast.Call)
    )
    for call in (call for call in marks if name_of(call) == "parametrize"):
        names = parameter_names(call)
        values = [test.parameters.get(name) for name in names]
        if names and None not in values and not any(each.arg == "indirect" for each in call.keywords):
            row = values[0] if len(names) == 1 else f"({', '.join(map(str, values))})"
            padding = "\n" * ((call.end_lineno or 0) - call.lineno)
            yield source.replacing(call, f'{source.code(call.func)}("{", ".join(names)}", [{row}]{padding})')


def parameter_names(call: ast.Call) -> list[str]:
    """Gives the names that a call of `parametrize` sets, if they are written in it."""
    try:
        names = ast.literal_eval(call.args[0])
    except (ValueError, IndexError):
        return []
    return names.replace(",", " ").split() if isinstance(names, str) else list(names)
