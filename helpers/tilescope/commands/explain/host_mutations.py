"""Makes the mutants of the code that launches a kernel."""

from __future__ import annotations

import ast
import functools
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...model.source import Place
from . import common_mutations, roles
from .constants import Prior
from .mutants import Family, Mutant, Source, confusable
from .observations import Call, Caller, Tensor
from .roles import called

_MAKERS = re.compile(r"(new_)?(empty|zeros|ones|full)(_like)?")
_DETACHED = "the kernel then writes to a copy, and no longer to the caller's `{}`"
_RANDOM = re.compile(r"rand|seed|normal|uniform")


class HostMutations:
    """Yields the mutants of one function that is running at a launch."""

    def __init__(self, source: Source, caller: Caller, call: Call, compares: bool) -> None:
        """A caller that `compares` is the test. There, only what leads to the launch is in question."""
        self.source, self.call, self.variables = source, call, caller.variables
        self.function = source.function_at(caller.place[1])
        body = self.function or source.tree
        own = [node for node in ast.walk(body) if isinstance(node, ast.stmt) and self._belongs(node)]
        covering = [node for node in own if node.lineno <= caller.place[1] <= (node.end_lineno or 0)]
        self.statement = max(covering, key=lambda node: (node.lineno, node.col_offset))
        self.launches, self.compares = caller is call.callers[0], compares
        self.statements = (self._leading_to(own) if self.launches else [self.statement]) if compares else own

    def __iter__(self) -> Iterator[Mutant]:
        mutants = [mutant for node in self.statements for mutant in self._of_statement(node)]
        mutants += [*common_mutations.repeated(mutants), *self._in_helpers()]
        if self.compares and not self.launches:  # what a test asks for is seldom the fault
            mutants = [replace(mutant, prior=mutant.prior * Prior.FAR_FETCHED**2) for mutant in mutants]
        copies = list(self._copies())
        if len(strided := [copy for copy in copies if copy.family == Family.LAYOUT and len(copy.changes) == 1]) > 1:
            together = functools.reduce(lambda a, b: a.plus(b) or a, strided)
            copies.append(replace(together, prior=Prior.LIKELY, words="contiguous copies of all arguments"))
        return iter([*mutants, *copies])

    def _belongs(self, node: ast.stmt) -> bool:
        return node is not self.function and self.source.function_at(node.lineno) is self.function

    def _leading_to(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        wanted, found = roles.names(self.statement), [self.statement]
        for node in sorted(statements, key=lambda node: -node.lineno):
            simple = isinstance(node, ast.Assign | ast.AugAssign) and node.lineno < self.statement.lineno
            if simple and roles.assigned(node) & wanted and not _RANDOM.search(self.source.code(node)):
                wanted |= roles.names(node)
                found.append(node)
        return found

    def _of_statement(self, node: ast.stmt) -> Iterator[Mutant]:
        source = self.source
        for each in common_mutations.expressions(node):
            for text, prior in (*common_mutations.rewrites(source, each), *self._other_values(each)):
                yield source.swap(each, text, Family.HOST, Prior.INDIRECT * prior)
            if isinstance(each, ast.Call):
                yield from self._of_call(each)
        yield from common_mutations.statement_mutants(source, node, Family.HOST)
        if isinstance(node, ast.AugAssign) or (isinstance(node, ast.Expr) and called(node.value).endswith("_")):
            yield common_mutations.without(source, node, Family.HOST, Prior.PLAUSIBLE)

    def _other_values(self, node: ast.expr) -> Iterator[tuple[str, float]]:
        code, parent = self.source.code(node), self.source.parents[node]
        if called(node) in ("max", "min") and isinstance(node, ast.Call) and len(node.args) == 2:
            yield ", ".join(map(self.source.code, node.args)), Prior.PLAUSIBLE  # two values that were wrongly made one
        if isinstance(node, ast.Subscript) and isinstance(self._value(node.value), Tensor):
            yield self.source.code(node.value), Prior.PLAUSIBLE
        if isinstance(node, ast.Attribute) and node.attr in ("T", "mT"):
            yield self.source.code(node.value), Prior.PLAUSIBLE
        if isinstance(node, ast.Constant) and type(node.value) is int and self._picks_an_axis(node):
            yield from ((str(axis), Prior.COMMON) for axis in range(4) if axis != node.value)
        elif isinstance(node, ast.Constant) and type(node.value) is int and node.value > 2:
            yield from ((str(other), Prior.PLAUSIBLE) for other in (node.value // 2, node.value * 2))
        if not isinstance(node, ast.Name) or (old := self.variables.get(code)) is None:
            return
        for name, other in self.variables.items():
            if type(other) is type(old) and other != old and self._is_set_before(name, node):
                alike = not isinstance(old, Tensor) or len(other.shape) == len(old.shape)
                asks_layout = isinstance(parent, ast.Attribute) and parent.attr in ("stride", "shape", "size", "dtype")
                if alike:
                    yield name, Prior.COMMON if asks_layout else Prior.RARE + confusable(code, name)
        if type(old) is int:
            yield from ((f"{code} {sign} 1", Prior.RARE) for sign in "+-")
        if type(old) is bool:
            yield f"not {code}", Prior.PLAUSIBLE
        if type(old) is float:
            yield from ((text, Prior.RARE) for text in ("1.0", f"1 / {code}", f"-{code}"))
        if isinstance(old, Tensor) and isinstance(parent, ast.Call) and node is not parent.func:
            slices = (n.slice for s in self.statements for n in ast.walk(s) if isinstance(n, ast.Subscript))
            ranges = [index for index in slices if ":" in ast.unparse(index) and roles.names(index)]
            yield from (
                (text, Prior.COMMON) for text in sorted({ast.unparse(ast.Subscript(node, index)) for index in ranges})
            )

    def _value(self, node: ast.expr) -> Any:
        return self.variables.get(node.id) if isinstance(node, ast.Name) else None

    def _picks_an_axis(self, node: ast.expr) -> bool:
        parent = self.source.parents[node]
        of_shape = isinstance(parent, ast.Subscript) and getattr(parent.value, "attr", "") == "shape"
        return of_shape or called(parent) in ("stride", "size")

    def _is_set_before(self, name: str, node: ast.expr) -> bool:
        setters = [
            each.lineno for each in self.statements if not hasattr(each, "body") and name in roles.assigned(each)
        ]
        parameters = (
            [each.arg for each in ast.walk(self.function.args) if isinstance(each, ast.arg)] if self.function else []
        )
        return name in parameters or min(setters, default=0) < node.lineno

    def _of_call(self, call: ast.Call) -> Iterator[Mutant]:
        source = self.source
        narrow = any(isinstance(value, Tensor) and value.is_narrow for value in self.variables.values())
        if narrow and _MAKERS.fullmatch(called(call)):
            yield self._in_float32(call)
        for a, b in itertools.pairwise(call.args):
            alike = type(self._value(a)) is type(self._value(b)) and type(a) is type(b)
            if alike and not isinstance(a, ast.Starred | ast.Constant) and source.code(a) != source.code(b):
                as_named = (source.code(a), source.code(b)) in itertools.pairwise(self.call.arguments)
                prior = Prior.RARE if as_named else Prior.PLAUSIBLE + confusable(source.code(a), source.code(b))
                yield common_mutations.exchanged(source, a, b, Family.HOST, prior)
        for callee in self._callees(call):
            optional = callee.args.args[max(len(call.args), len(callee.args.args) - len(callee.args.defaults)) :]
            for option in {each.arg for each in (*optional, *callee.args.kwonlyargs)} - {k.arg for k in call.keywords}:
                values = self._meant_for(option)
                yield from (source.with_keyword(call, option, text, Family.HOST, Prior.FIRST) for text in values)

    def _callees(self, call: ast.Call) -> list[ast.FunctionDef]:
        functions = (node for node in ast.walk(self.source.tree) if isinstance(node, ast.FunctionDef))
        return [function for function in functions if function.name in roles.names(call.func)][:1]

    def _meant_for(self, option: str) -> Iterator[str]:
        """Yields values for an option that is not passed on: a variable of that name, or what another call passes."""
        yield from (name for name in self.variables if name.lower().rpartition(".")[2] == option.lower())
        for node in ast.walk(self.source.tree):
            if isinstance(node, ast.keyword) and node.arg == option:
                text = self.source.code(node.value)
                for name in (name for name in roles.names(node.value) if f"ctx.{name}" in self.variables):
                    text = re.sub(rf"(?<![\w.]){name}\b", f"ctx.{name}", text)
                yield text

    def _in_float32(self, maker: ast.Call) -> Mutant:
        """Torch's in-place products refuse to mix types, so what is added to the buffer is widened too."""
        mutant = self.source.with_keyword(maker, "dtype", "torch.float32", Family.PRECISION, Prior.LIKELY)
        names = roles.assigned(self.source.parents[maker])
        calls = (node for statement in self.statements for node in common_mutations.expressions(statement))
        updates = [c for c in calls if isinstance(c, ast.Call) and called(c).startswith(("addm", "addb", "badd"))]
        operands = [each for call in updates if roles.names(call.func) & names for each in roles.positional(call)]
        casts = [self.source.replacing(each, f"{self.source.operand(each)}.float()") for each in operands]
        return replace(mutant, changes=(*mutant.changes, *casts))

    def _in_helpers(self) -> Iterator[Mutant]:
        """Mutates the functions that have returned by the time of the launch. Their variables are not known."""
        calls = (node for statement in self.statements for node in common_mutations.expressions(statement))
        helpers = (f for call in calls if isinstance(call, ast.Call) for f in self._callees(call) if not self.compares)
        for function in (f for f in helpers if not any("jit" in ast.unparse(each) for each in f.decorator_list)):
            for statement in (node for node in ast.walk(function) if isinstance(node, ast.stmt)):
                for node in common_mutations.expressions(statement):
                    rewrites = common_mutations.rewrites(self.source, node)
                    yield from (
                        self.source.swap(node, text, Family.HOST, Prior.INDIRECT * prior) for text, prior in rewrites
                    )

    def _copies(self) -> Iterator[Mutant]:
        """Passes a contiguous copy of an argument, or a private copy of one that is overwritten."""
        for name, tensor in self.variables.items():
            passed = [p for p, value in self.call.arguments.items() if value == tensor and p in self.call.traffic]
            if not (isinstance(tensor, Tensor) and passed and name.isidentifier() and self.launches):
                continue
            loads = [place for parameter in passed for place in self.call.traffic[parameter].loads]
            stores = [place for parameter in passed for place in self.call.traffic[parameter].stores]
            if not tensor.contiguous:
                remark = f"this line addresses `{name}` without regard to its strides, which are {tensor.strides}"
                blames = [(place, remark) for place in loads or stores]
                copy = self._copy(name, "contiguous()", Family.LAYOUT, "a contiguous copy of", blames)
                if stores and self._is_a_parameter(name):
                    yield from self._written_back(copy, name)
                    copy = replace(copy, drawback=_DETACHED.format(name))
                yield copy
            if stores and (loads or self._is_a_parameter(name)):
                blames = [
                    (place, f"this store overwrites `{name}`, which something else still needs") for place in stores
                ]
                copy = self._copy(name, "clone()", Family.ALIASING, "a private copy of", blames)
                if not tensor.contiguous and self._is_a_parameter(name):  # then it may help by its layout alone
                    copy = replace(copy, drawback=_DETACHED.format(name))
                yield copy

    def _written_back(self, copy: Mutant, name: str) -> Iterator[Mutant]:
        """Copies the result back into the caller's tensor, so that a function that works in place still does."""
        (change,), source, given = copy.changes, self.source, f"given_{name}"
        simple = [node for node in self.statements if source.span(node)[0] <= change.start]
        block = source.siblings(max(simple, key=source.span)) if simple else []
        around = (node for node in block if node.lineno <= self.statement.lineno <= (node.end_lineno or 0))
        if (last := next(around, None)) and not isinstance(last, ast.Return):
            text = change.text.replace(f"{name} = {name}.", f"{given}, {name} = {name}, {name}.")
            changes = replace(change, text=text), source.appending(last, f"{name} = {given}.copy_({name})")
            yield replace(copy, changes=changes, words=f"{copy.words} that is copied back")

    def _is_a_parameter(self, name: str) -> bool:
        return bool(self.function) and not any(
            _MAKERS.search(self.source.code(s))
            for s in self.statements
            if isinstance(s, ast.Assign) and name in roles.assigned(s)
        )

    def _copy(self, name: str, method: str, family: Family, words: str, blames: list[tuple[Place, str]]) -> Mutant:
        """Makes the copy as soon as the tensor exists, so that any strides are taken from the copy."""
        earlier = [
            node for node in self.statements if node.lineno < self.statement.lineno and not hasattr(node, "body")
        ]
        setter = max((node for node in earlier if name in roles.assigned(node)), key=lambda n: n.lineno, default=None)
        text = f"{name} = {name}.{method}"
        if setter is not None:
            change, place = self.source.appending(setter, text), self.source.place(setter)
        else:
            users = [node for node in self.statements if name in roles.names(node) and not isinstance(node, ast.Assert)]
            first = min(users, key=lambda node: node.lineno, default=self.statement)
            change, place = self.source.inserting(first, text), self.source.place(self.statement)
        return Mutant((change,), place, family, Prior.FIRST, f"{words} `{name}`", tuple(blames[:2]))


def rescaled_results(source: Source, caller: Caller, factor: float) -> Iterator[Mutant]:
    """Scales what the launching function returns, by one of its own numbers that matches `factor`."""
    function = source.function_at(caller.place[1])
    numbers = {name: value for name, value in caller.variables.items() if type(value) in (int, float) and value}
    for node in ast.walk(function) if function else ():
        if isinstance(node, ast.Return) and node.value and node.lineno > caller.place[1]:
            share = Prior.IN_A_BRANCH if isinstance(source.parents[node], ast.If) else Prior.FAR_FETCHED
            for name, value in numbers.items():
                for sign, made in (("*", value), ("/", 1 / value)):
                    if math.isclose(factor, made, rel_tol=0.01):
                        text = f"{source.operand(node.value)} {sign} {name}"
                        yield source.swap(node.value, text, Family.HOST, Prior.LIKELY * share)


def block_sizes(source: Source, call: Call) -> Iterator[Mutant]:
    """Tries other sizes for the kernel's tiles, where the launch names them."""
    line = call.callers[0].place[1]
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Call) and node.lineno <= line <= (node.end_lineno or 0):
            for keyword in node.keywords:
                size = call.arguments.get(keyword.arg or "")
                if keyword.arg in call.constants and type(size) is int and size >= 8 and size & (size - 1) == 0:
                    for other in (size // 2, size * 2, size * 8):
                        mutant = source.swap(keyword.value, str(other), Family.BLOCKS, Prior.COMMON)
                        yield replace(mutant, words=f"`{keyword.arg}={other}` in place of {size}")
