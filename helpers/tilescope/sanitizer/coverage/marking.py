"""Finds the sites in a jit function's source, and puts a mark at each.

The optimised IR cannot speak for the source: ops are folded, merged and copied, and conditions are inverted. A mark
becomes a probe, which no pass drops or moves, so it sees each condition as it was written, constant or not.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...model.coverage import EVERYTHING, FALSE, REACHED, TRUE, Site
from ...model.kernel_spec import Json

_NOT_COMPILED = ("function", "builtin", "ConstexprFunction")
_MASK_POSITIONS = {"load": 1, "store": 2}
_MASK_POSITIONS |= {f"atomic_{name}": 2 for name in ("add", "max", "min", "and", "or", "xor", "xchg")}
_LOOP = {TRUE: "this loop never made a trip", FALSE: "this loop never made a second trip"}
_LONGEST = 200  # characters of a statement that spans lines and is shown whole

Needs = tuple[tuple[int, int], ...]


class Marked(NamedTuple):
    """A function's source with marks in it, each of which names a site by its position."""

    source: str
    sites: tuple[Site, ...]


def marked(entry: Json, start: int) -> Marked | None:
    """Marks a function of a KernelSpec whose `def` is on line `start`. Gives None if its source is not compiled."""
    if entry["kind"] in _NOT_COMPILED or "ir" in entry:
        return None
    imports = {name: it for name, it in entry["globals"].items() if isinstance(it, dict) and it["is"] == "import"}
    tritons = tuple((name, it["name"]) for name, it in imports.items() if it["module"].partition(".")[0] == "triton")
    return _marked(entry["source"], entry["file"], start, tritons)


@functools.lru_cache(maxsize=1024)
def _marked(source: str, file: str, start: int, tritons: tuple[tuple[str, str], ...]) -> Marked:
    marker = _Marker(source, file, start, dict(tritons))
    return Marked(marker.rewritten(), tuple(marker.sites))


class _Marker:
    """Lists the sites of one function. Expressions are wrapped last, so that messages quote them as they were."""

    def __init__(self, source: str, file: str, start: int, tritons: dict[str, str]) -> None:
        """`tritons` has the globals that come from Triton, with their names there. A module has none."""
        self._text, self._file, self._start, self._tritons = source.split("\n"), file, start, tritons
        self._definition: Any = ast.parse(source).body[0]
        self.sites: list[Site] = []
        self._wraps: dict[ast.AST, list[str]] = {}
        self._comparisons: dict[ast.AST, int] = {}
        self._assigned: dict[str, list[Any]] = {}
        for node in ast.walk(self._definition):
            if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value is not None:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    if isinstance(target, ast.Name):
                        self._assigned.setdefault(target.id, []).append(node)

    def rewritten(self) -> str:
        definition = self._definition
        entry = self._site(definition, REACHED, {REACHED: "this function never ran"}, lines=(self._start,))
        body = definition.body[ast.get_docstring(definition) is not None :]
        definition.body = [self._mark(entry), *self._block(body)]
        return ast.unparse(_Wrapper(self._wraps).visit(definition))

    def _line(self, node: Any) -> int:
        return int(self._start + node.lineno - 1)

    def _site(self, statement: Any, wanted: int, messages: dict[int, str], **more: Any) -> int:
        code = self._text[statement.lineno - 1].strip()
        if statement.end_lineno != statement.lineno and len(whole := ast.unparse(statement).split("\n")[0]) <= _LONGEST:
            code = code if hasattr(statement, "body") and code.endswith(":") else whole
        self.sites.append(Site(self._line(statement), code, wanted, messages, **more))
        return len(self.sites) - 1

    def _label(self, site: int, event: str, **more: Any) -> str:
        return json.dumps({"file": self._file, "site": site, "event": event, "truth": event == "truth", **more})

    def _mark(self, site: int, event: str = "reach") -> ast.stmt:
        return ast.Expr(_call(self._label(site, event), ast.Constant(None)))

    def _wrap(self, node: ast.AST, site: int, event: str = "truth", **more: Any) -> None:
        self._wraps.setdefault(node, []).append(self._label(site, event, **more))

    def _block(self, statements: list[Any], needs: Needs = ()) -> list[ast.stmt]:
        """Statements run together up to one that may return. With no `needs`, a gap outside speaks for the first."""
        if not statements:
            return []
        returning = (any(isinstance(inner, ast.Return) for inner in ast.walk(node)) for node in statements)
        count = next((i + 1 for i, returns in enumerate(returning) if returns), len(statements))
        others = (
            len({inner.lineno for node in statements for inner in ast.walk(node) if isinstance(inner, ast.stmt)}) - 1
        )
        after = "" if not others else ", nor did the next" + (f" {others} statements" if others > 1 else " statement")
        messages = {REACHED: f"this line never ran{after}"} if needs else {}
        lines = tuple(map(self._line, statements[:count]))
        site = self._site(statements[0], REACHED, messages, lines=lines, needs=needs)
        block = [self._mark(site)]
        for node in statements[:count]:
            block += self._statement(node)
        return block + self._block(statements[count:], ((site, REACHED),))

    def _statement(self, node: Any) -> list[ast.stmt]:
        if isinstance(node, ast.While) and _polls(node):  # how often it goes round is the schedule's doing
            return [node]
        self._expressions(node)
        if isinstance(node, ast.If):
            messages = {
                TRUE: "this branch was never taken",
                FALSE: "" if node.orelse else "this condition was never false",
            }
            self._wrap(node.test, site := self._site(node, EVERYTHING, messages), none=False)
            node.body, node.orelse = self._block(node.body), self._block(node.orelse, ((site, REACHED),))
        elif isinstance(node, ast.For | ast.While):
            site = self._site(node, EVERYTHING, _LOOP)
            node.body = [self._mark(site, "trip"), *self._block(node.body)]
            return [self._mark(site, "loop"), node]
        elif isinstance(node, ast.With):
            node.body = self._block(node.body)
        return [node]

    def _expressions(self, statement: Any) -> None:
        """Notes the conditions in a statement's own expressions, and not those in its body."""
        own = [getattr(statement, name, None) for name in ("value", "test", "iter")]
        nodes = [node for expression in own if expression is not None for node in ast.walk(expression)]
        found = [condition for node in nodes if (condition := self._condition(node))]
        nouns = Counter(noun for noun, _ in found)
        for noun, node in found:
            subject = f"this {noun}" if nouns[noun] == 1 else f"the {noun} `{ast.unparse(node)}`"
            messages = {TRUE: f"{subject} was never true", FALSE: f"{subject} was never false"}
            if noun == "mask":
                self._wrap(node, site := self._site(statement, TRUE | FALSE, messages))
            else:
                self._wrap(node, site := self._site(statement, TRUE | FALSE, messages), none=False)
            for holder, comparison in self._parts(statement, node, False, frozenset()):
                self._comparison(holder, comparison, site)
        checked = [node for node in nodes if isinstance(node, ast.Call) and node.args and _checked_axes(node) != []]
        for call in checked:
            self._boundary_check(statement, call, alone=len(checked) == 1)

    def _condition(self, node: ast.AST) -> tuple[str, ast.expr] | None:
        if isinstance(node, ast.IfExp):
            return "condition", node.test
        if not isinstance(node, ast.Call):
            return None
        name = self._in_triton(node.func)
        if name == "where":
            condition = _argument(node, "condition", 0)
            return ("`where` condition", condition) if condition else None
        if name is None and getattr(node.func, "attr", "") not in _MASK_POSITIONS:  # which may be a pointer's method
            return None
        mask = _argument(node, "mask", _MASK_POSITIONS.get(name or ""))
        return ("mask", mask) if mask and not isinstance(mask, ast.Constant) else None

    def _in_triton(self, function: ast.expr) -> str | None:
        """Gives Triton's name for what is called, if it is Triton's."""
        root = function
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id not in self._tritons:
            return None
        return function.attr if isinstance(function, ast.Attribute) else self._tritons[root.id]

    def _parts(self, holder: Any, node: Any, joined: bool, names: frozenset[str]) -> Iterator[tuple[Any, ast.Compare]]:
        """Finds the comparisons that `&` joins into a condition, through variables too, each with its statement."""
        match node:
            case ast.Compare(ops=[operator]) if joined and not isinstance(operator, ast.Is | ast.IsNot):
                yield holder, node
            case ast.BinOp(op=ast.BitAnd()) | ast.BoolOp(op=ast.And()):
                for part in ast.iter_child_nodes(node):
                    yield from self._parts(holder, part, True, names)
            case ast.Subscript():
                yield from self._parts(holder, node.value, joined, names)
            case ast.Name(id=name) if name not in names:
                assignments = self._assigned.get(name, [])
                joined |= any(isinstance(getattr(each, "op", None), ast.BitAnd) for each in assignments)
                for each in assignments:
                    if not isinstance(each, ast.AugAssign) or isinstance(each.op, ast.BitAnd):
                        yield from self._parts(each, each.value, joined, names | {name})

    def _comparison(self, statement: Any, node: ast.Compare, whole: int) -> None:
        """If the whole was never false, that says it all."""
        if node not in self._comparisons:
            message = f"the comparison `{ast.unparse(node)}` was never false"
            self._comparisons[node] = self._site(statement, FALSE, {FALSE: message})
            self._wrap(node, self._comparisons[node])
        site = self.sites[number := self._comparisons[node]]
        self.sites[number] = dataclasses.replace(site, needs=(*site.needs, (whole, FALSE)))

    def _boundary_check(self, statement: Any, call: ast.Call, alone: bool) -> None:
        """The compiler makes this mask, so it is read from the access between two marks."""
        subject = "this boundary check" if alone else f"the boundary check of `{ast.unparse(call.args[0])}`"
        messages = {TRUE: f"{subject} never let an element through", FALSE: f"{subject} never left an element out"}
        site, axes = self._site(statement, TRUE | FALSE, messages), _checked_axes(call)
        parts = [
            (
                axis,
                self._site(statement, FALSE, {FALSE: f"{messages[FALSE]} along axis {axis}"}, needs=((site, FALSE),)),
            )
            for axis in (axes if axes and len(axes) > 1 else ())
        ]
        self._wrap(call.args[0], site, "before")
        self._wrap(call, site, "after", axes=parts, op=f"tt.{_called(call)}", sure=axes is not None)


class _Wrapper(ast.NodeTransformer):
    """Puts each chosen expression inside its marks."""

    def __init__(self, wraps: dict[ast.AST, list[str]]) -> None:
        self._wraps = wraps

    def visit(self, node: ast.AST) -> Any:
        result: Any = self.generic_visit(node)
        for label in self._wraps.get(node, ()):
            result = _call(label, result)
        return result


def _call(label: str, value: ast.expr) -> ast.Call:
    return ast.Call(ast.Name("tilescope_mark", ast.Load()), [ast.Constant(label), value], [])


def _argument(call: ast.Call, name: str, position: int | None) -> ast.expr | None:
    if position is not None and position < len(call.args):
        starred = any(isinstance(each, ast.Starred) for each in call.args[: position + 1])
        return None if starred else call.args[position]
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _checked_axes(call: ast.Call) -> list[int] | None:
    """Gives the axes of a call's `boundary_check`, or None if they are not written out."""
    given = _argument(call, "boundary_check", None)
    if given is None or _called(call) not in ("load", "store"):
        return []
    try:
        axes = ast.literal_eval(given)
    except ValueError:
        return None
    return [axes] if isinstance(axes, int) else list(axes or ())


def _polls(loop: ast.While) -> bool:
    """Says whether a loop's test, or what its body assigns to the test's variables, reads memory that others change."""
    tested = {node.id for node in ast.walk(loop.test) if isinstance(node, ast.Name)}
    assignments = (node for node in loop.body if isinstance(node, ast.Assign))
    deciding = [loop.test, *(each for each in assignments if any(getattr(t, "id", "") in tested for t in each.targets))]
    return any(
        getattr(node, "attr", "").startswith("atomic_") or getattr(node, "arg", "") == "volatile"
        for part in deciding
        for node in ast.walk(part)
    )
