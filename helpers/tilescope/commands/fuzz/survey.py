"""Works out from a case's first run which code is the test, which the wrapper and which the reference."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable
from dataclasses import dataclass

from ...util.rewriting import Wrap, find_all
from ..literals import globals_read_by, is_kernel, test_code
from .cases import Case, definitions, host_code, is_device_code
from .edits import Variation
from .runs import COMPARING, TEST, Call, Judged, Operand, Outcome, Run, Site
from .words import BACKWARD, CONSTANTS, DRAWS

Above = tuple[ast.AST, ...]


@dataclass(eq=False)
class Survey:
    """Holds a case with what its first run showed."""

    case: Case
    first: Outcome
    baseline: Outcome | None = None  # a second run, with the probes that variations get
    skips_pytest: bool = False  # the test is called directly, which takes a fraction of the time

    def __post_init__(self) -> None:
        self.source, self.nodes = self.case.source, self.case.calls()
        calls = [c for c in self.first.calls if not any(each.function in BACKWARD for each in c.ancestors())]
        launching = (call for call in calls if call.launches and _is_wrapper(call))
        self.wrappers = [call for call in launching if not any(map(_is_wrapper, call.ancestors()))]
        inside = set(self.wrappers)
        self.outer = [call for call in calls if inside.isdisjoint(call.ancestors())]  # the test's own
        self.direct = [call for call in self.outer if call.is_launch]
        self.backward = [call for call in self.outer if call.function in BACKWARD]
        self.take(self.first)

    def take(self, outcome: Outcome) -> None:
        """Sorts the comparisons of a run of the case as it is. The baseline shows better which of them are tested."""
        self.judges = [each for each in outcome.comparisons if self._is_judge(each)]
        self.no_judges = {each.lines for each in outcome.comparisons} - {each.lines for each in self.judges}
        self.references = [each for each in self.judges if not each.with_itself]

    def _is_judge(self, comparison: Judged) -> bool:
        """Whether it says what the result should be. A loss does not, nor does a statistical test."""
        by_design = self.first.lossy or any(call.draws for call in self.wrappers)
        close = comparison.excess <= 1 or (comparison.held and not by_design)
        return comparison.usable and comparison.held is not False and bool(close)

    @functools.cached_property
    def operands(self) -> list[Operand]:
        """Lists the tensors that the test hands over, incoming gradients included."""
        calls = [*self.wrappers, *self.direct, *(call for call in self.backward if call.launches)]
        return [operand for call in calls for operand in (*call.tensors, *call.state)]

    @functools.cached_property
    def draws(self) -> list[Call]:
        """Lists the calls that make those tensors' values, one for each site."""
        sites = {site for operand in self.operands for site, _ in operand.draws}
        return distinct(call for call in self.outer if call.site in sites and call.function in DRAWS | CONSTANTS)

    @functools.cached_property
    def modules(self) -> list[Call]:
        """Lists the calls with which the test builds a module that has parameters, one for each site."""
        return [call for call in distinct(self.outer) if call.builds and not (call.parent and call.parent.builds)]

    @functools.cached_property
    def subjects(self) -> list[Call]:
        """Lists the calls through which options reach the code under test: the wrappers, and their constructors."""
        modules = {call.module for call in self.wrappers if call.module}
        return distinct([*self.wrappers, *(c for c in self.outer if c.builds is not None and c.module in modules)])

    def is_handed_to_one_side(self, literal: ast.AST) -> bool:
        """Whether it is an argument of the wrapper or of the reference itself, so that its twin must change too."""
        while isinstance(literal := self.source.parents[literal], ast.keyword | ast.Tuple | ast.List):
            pass
        sites = {call.site for call in self.outer if call.tensors or call.builds is not None}
        judging = {call.site for call in self.outer if call.compares and call.launches}
        return isinstance(literal, ast.Call) and self.source.span(literal) in sites - judging

    @property
    def wrapper_lines(self) -> list[int]:
        return [self.nodes[call.site].lineno for call in self.wrappers]

    def scope(self, node: ast.AST) -> ast.AST:
        """Gives the function around a node, or else the module."""
        while not isinstance(node := self.source.parents[node], ast.FunctionDef | ast.Module):
            pass
        return node

    def statement(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self.source.parents[node]
        return node

    @functools.cached_property
    def implementation(self) -> set[ast.AST]:
        """Finds the functions and classes that are under test."""
        tree, outer = self.source.tree, set(self.outer)
        inner = {self.scope(self.nodes[call.site]) for call in self.first.calls if call not in outer}
        found = (inner - self.test_scopes) | {node for node in ast.walk(tree) if is_device_code(node)}
        classes = {self.source.parents[node] for node in found if isinstance(self.source.parents[node], ast.ClassDef)}
        return found | (classes - {self.source.parents.get(node) for node in self.test_scopes})

    @functools.cached_property
    def test_scopes(self) -> set[ast.AST]:
        """Finds the module, and the functions that make inputs or hand them over."""
        calls = [*self.wrappers, *self.direct, *self.backward, *self.draws]
        scopes = {self.scope(self.nodes[each.site]) for call in calls for each in (call, *call.ancestors())}
        functions = [node for node in self.source.tree.body if isinstance(node, ast.FunctionDef)]
        return scopes | {self.source.tree} | {f for f in functions if not f.args.args and not self._is_other_test(f)}

    def _is_other_test(self, node: ast.AST) -> bool:
        own = definitions(self.source.tree, self.case.node) if self.case.node else None
        return own is not None and node not in own and (getattr(node, "name", "") or "").lower().startswith("test")

    @functools.cached_property
    def literals(self) -> list[tuple[ast.AST, Above, bool]]:
        """Lists the nodes outside the implementation, with those around each, and whether it is the test's own."""
        tree = self.source.tree
        kept = globals_read_by({*self.implementation, *filter(is_kernel, ast.walk(tree))})
        nodes = test_code(tree, lambda node: node in self.implementation or self._is_other_test(node), kept)
        return [(node, above, node is tree or self.scope(node) in self.test_scopes) for node, above in nodes]

    @functools.cached_property
    def implementation_text(self) -> str:
        own = (self.source.code(node) for node in self.implementation if isinstance(node, ast.stmt))
        return "\n".join([*sorted(own), *dict.fromkeys(call.source for call in self.wrappers)])

    @functools.cached_property
    def _instruments(self) -> list[Wrap]:
        sites: set[Site] = {call.site for call in (*self.subjects, *self.direct)}
        starts: dict[ast.AST, int] = {}  # an `assert` before a function's first launch is a precondition
        for call in (each for c in (*self.wrappers, *self.direct) for each in (c, *c.ancestors())):
            node = self.nodes[call.site]
            starts[self.scope(node)] = min(starts.get(self.scope(node), node.lineno), self.statement(node).lineno)
        asserts = [node for node in host_code(self.source.tree) if isinstance(node, ast.Assert)]
        compared = {line for each in self.first.comparisons for line in each.lines}
        tests = [
            each
            for each in asserts
            if each.lineno >= starts.get(self.scope(each), each.lineno + 1)
            or (
                self.scope(each) not in self.implementation
                and compared & _lines(self.scope(each))
                and self.scope(each) not in starts
            )
        ]
        judging = distinct(call for call in self.outer if call.compares and not call.launches)
        comparing = [self.source.wrapping(self.nodes[call.site].func, f"{COMPARING}({{}})") for call in judging]
        shared = {call.site for call in self.outer if not call.launches}  # a helper may call the reference there too
        return [
            *self.case.probes(sites, own={call.site for call in self.wrappers} - shared),
            *map(self.case.lenient, tests),
            *comparing,
        ]

    def run(self, variation: Variation = (), seconds: float = 0.0) -> Run:
        """Asks for a run with these edits."""
        made = [*(change for edit in variation for change in edit.changes), *self._instruments]
        if self.skips_pytest:
            text = f"{self.source.edited(made)}\n{TEST}({self.case.node})\n"
            return Run(text, as_it_is=not variation, seconds=seconds)
        return Run(self.source.edited(made), self.case.node, as_it_is=not variation, seconds=seconds)

    def repeats_the_first(self, outcome: Outcome | None) -> bool:
        """Whether another run of the case as it is has launched the same, on the same values."""
        runs = (self.first, outcome) if outcome else ()
        facts = [(run.shapes, len(run.report.launches), [each.expected for each in run.comparisons]) for run in runs]
        return bool(facts) and facts[0] == facts[1] and bool(self.first.comparisons)

    def name_of_draw(self, draw: Call) -> str:
        """Gives the variable that takes a draw, or else the parameter that it is passed as."""
        statement = self.statement(self.nodes[draw.site])
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            drawn = [
                call for call in find_all(statement, ast.Call) if self.source.span(call) in {d.site for d in self.draws}
            ]
            if len(drawn) == 1 and not isinstance(statement.value, ast.Lambda):
                return statement.targets[0].id
        given = (each for call in (*self.wrappers, *self.direct) for each in (*call.tensors, *call.state))
        names = [each.name for each in given if draw.site in dict(each.draws) and each.name.isidentifier()]
        return " and ".join(dict.fromkeys(names)) or f"the tensor of line {statement.lineno}"


def distinct(calls: Iterable[Call]) -> list[Call]:
    """Keeps the first execution of each site."""
    found: dict[Site, Call] = {}
    for call in calls:
        found.setdefault(call.site, call)
    return list(found.values())


def _is_wrapper(call: Call) -> bool:
    """Whether a call that launches is the code under test, and not a part of the test."""
    takes_tensors = bool(call.tensors or call.state)
    judges = call.compares or call.differentiates
    return not call.is_launch and not judges and (takes_tensors or (bool(call.results) and not call.draws))


def _lines(node: ast.AST) -> set[int]:
    return set(range(getattr(node, "lineno", 0), getattr(node, "end_lineno", -1) + 1))
