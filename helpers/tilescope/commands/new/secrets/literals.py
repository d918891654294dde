"""Finds the secret strings of Python code, from the names that they are bound or passed to."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from . import naming

_QUOTED = re.compile(r"""(?s)#[^\n]*|('''|\"\"\"|'|")((?:\\.|.)*?)\1""")
_WITH_A_DEFAULT = ("get", "getenv", "pop", "setdefault")
_STEPS = 2  # how many assignments a value is followed through


def comments(code: str) -> list[str]:
    return [found[0] for found in _QUOTED.finditer(code) if not found[1]]


def without_text(code: str) -> str:
    """The code less its strings and comments."""
    return _QUOTED.sub('""', code)


class Literals:
    """The strings of one module."""

    def __init__(self, code: str) -> None:
        self._code = code
        self._parents: dict[ast.AST, ast.AST] = {}
        self._uses: dict[str, list[ast.AST]] = defaultdict(list)
        self.texts: dict[ast.AST, str] = {}
        for node in ast.walk(ast.parse(code)):
            self._parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, ast.Constant) and (text := _name(node)):
                self.texts[node] = text
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                self._uses[_name(node)].append(node)

    def secrets(self) -> Iterator[str]:
        """Each secret, both as a value and as the source spells it."""
        for node, text in self.texts.items():
            if not naming.could_be_secret(text):
                continue
            names = {name for place in self._places(node) for name in self._names(place)}
            parts = [part for name in names for part in naming.secret_parts(name, text)]
            if (unnamed := naming.unnamed_keys(text)) and not self._is_data(node):
                parts += unnamed
            yield from parts
            if text in parts:
                spelt = ast.get_source_segment(self._code, node) or ""
                is_whole = not isinstance(self._parents[node], ast.JoinedStr)
                yield from (found[2] for found in _QUOTED.finditer(spelt) if found[1] and is_whole)

    def _places(self, node: ast.AST, steps: int = _STEPS) -> list[ast.AST]:
        """The node, and the uses of the variables that it is assigned to."""
        parent = self._parents[node]
        while isinstance(parent, ast.BoolOp | ast.IfExp):
            parent = self._parents[parent]
        targets = parent.targets if isinstance(parent, ast.Assign) else [getattr(parent, "target", None)]
        names = [_name(target) for target in targets if isinstance(target, ast.Name | ast.Attribute) and steps]
        return [node, *(place for name in names for use in self._uses[name] for place in self._places(use, steps - 1))]

    def _names(self, node: ast.AST) -> Iterator[str]:
        """What the value of `node` is called where it stands."""
        match parent := self._parents[node]:
            case ast.Assign(targets=targets):
                yield from map(_name, targets)
            case ast.AnnAssign(target=target) | ast.NamedExpr(target=target) | ast.AugAssign(target=target):
                yield _name(target)
            case ast.Compare(left=left, comparators=[right], ops=[ast.Eq() | ast.NotEq()]):
                other = left if node is right else right
                yield "" if isinstance(other, ast.Constant) else _name(other)
            case ast.keyword(arg="default"):  # argparse, click, dataclasses.field
                call = self._parents[parent]
                yield from map(_name, getattr(call, "args", ()))
                yield from self._names(call)
            case ast.keyword(arg=name):
                yield name or ""
            case ast.Dict(keys=keys, values=values) if node in values:
                yield _name(keys[values.index(node)])
                yield from map(_weakened, self._names(parent))
            case ast.arguments():
                named = [*zip(reversed(parent.posonlyargs + parent.args), reversed(parent.defaults))]
                named += [(arg, value) for arg, value in zip(parent.kwonlyargs, parent.kw_defaults) if value]
                yield from (arg.arg for arg, value in named if value is node)
            case ast.Return():
                while not isinstance(parent, ast.FunctionDef | ast.AsyncFunctionDef | ast.Module):
                    parent = self._parents[parent]
                yield getattr(parent, "name", "")
            case ast.Call(func=function, args=args) if node in args:
                yield _name_before(node, args)
                yield _name(function) if node is args[-1] and _logs_in(function) else _weakened(_name(function))
                is_the_result = (node is not args[0] and _name(function) in _WITH_A_DEFAULT) or _wraps(function)
                yield from self._names(parent) if is_the_result else map(_weakened, self._names(parent))
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                match self._parents[parent]:
                    case ast.Assign(targets=[ast.Tuple(elts=targets)]) if len(targets) == len(items):
                        yield _name(targets[_position(node, items)])
                    case _:
                        before = _name_before(node, items)
                        yield before if before.startswith("-") or len(items) == 2 else ""
                        yield from self._names(parent)
            case ast.BoolOp() | ast.IfExp() | ast.BinOp(op=ast.Add()):
                yield from self._names(parent)
            case ast.Attribute(attr="encode" | "strip"):
                yield from self._names(self._parents[parent])
            case ast.JoinedStr() | ast.FormattedValue():
                yield from map(_weakened, self._names(parent))

    def _is_data(self, node: ast.AST) -> bool:
        """Whether the script computes with the text, or the statements that hold or use it call it a digest."""
        for place in self._places(node):
            parent = statement = self._parents[place]
            if isinstance(parent, ast.Compare | ast.Subscript | ast.For | ast.comprehension):
                return True
            while not isinstance(statement, ast.stmt | ast.keyword | ast.Dict):
                statement = self._parents[statement]
            is_small = not isinstance(statement, ast.Dict) and not hasattr(statement, "body")
            around = [_name(each) for each in ast.walk(statement) if is_small and not isinstance(each, ast.Constant)]
            if naming.is_digest([*around, *self._names(place)]) or {"int", "b64decode", "b85decode"} & {*around}:
                return True
        return False


def _name(node: ast.AST | None) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str() as name):
            return name
        case ast.Constant(value=bytes() as data):
            return data.decode(errors="replace")
        case ast.Subscript(slice=inner) | ast.Call(func=inner):
            return _name(inner)
    return ""


def _position(node: ast.AST, items: Sequence[ast.AST]) -> int:
    return items.index(node)


def _name_before(node: ast.AST, items: list[ast.expr]) -> str:
    """The string that names the item after it, as in `getenv("KEY", value)` or `["--password", value]`."""
    before = [None, *items][_position(node, items)]
    return _name(before) if isinstance(before, ast.Constant) and re.fullmatch(r"[\w.-]+", _name(before)) else ""


def _weakened(name: str) -> str:
    """A name for a part of a value: in `password = read("vault")`, only what looks random is secret."""
    return "key" if naming.is_credential(name) or "token" in naming.words(name) else name


def _logs_in(function: ast.AST) -> bool:
    parts = naming.words(_name(function))
    return naming.is_credential(_name(function)) and parts[0] not in ("get", "read", "load", "fetch", "ask", "prompt")


def _wraps(function: ast.AST) -> bool:
    return _name(function) in ("str", "bytes", "SecretStr", "SecretBytes", "fromhex", "b64decode", "dedent")
