"""Rebuilds, with this process's Triton, the kernel that `description.describe` wrote down."""

from __future__ import annotations

import ast
import collections
import contextlib
import enum
import functools
import importlib
import importlib.machinery
import inspect
import linecache
import operator
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import triton
import triton.language as tl

from ...util import isolation
from ...util.errors import TilescopeError
from . import probes

# Where a name that moved between releases may be found.
_HOMES = ("triton.language", "triton", "triton.language.extra.cuda.libdevice", "triton.language.math")
_LIBDEVICE = ("triton.language.extra.cuda.libdevice", "triton.language.libdevice", "triton.language.math")


class Rebuilder:
    def __init__(self, functions: list[Any], user_path: list[str], placed: bool = False) -> None:
        """With `placed`, each function is defined at its `place`, whose text `linecache` must have."""
        self._user_path, self._placed = user_path, placed
        self.opaque: dict[str, str] = {}  # globals that could not travel, and their types
        self._aggregates: dict[str, Any] = {}  # each is made once, since values are tested against it
        modules = [ModuleType(f"function{number}") for number in range(len(functions))]
        sys.modules.update({module.__name__: module for module in modules})  # old releases find globals through it
        scopes = [vars(module) for module in modules]
        plain = [self._define(entry, scope) for entry, scope in zip(functions, scopes)]
        self.functions: list[Any] = []
        for entry, function in zip(functions, plain):
            function.__defaults__ = self.value(entry["defaults"]) if "'function'" not in str(entry["defaults"]) else ()
            self.functions.append(_decorate(entry, function))
        for entry, scope in zip(functions, scopes):
            scope["__annotations__"] = dict.fromkeys(entry["constexprs"], tl.constexpr)
            for name, encoded in entry["globals"].items():
                try:
                    scope[name] = self.value(encoded)
                except LookupError as error:  # it matters only if the kernel reaches it, and then the compiler says so
                    if encoded["is"] == "opaque":
                        self.opaque[name] = str(error)

    def _define(self, entry: Any, scope: dict[str, Any]) -> Any:
        """Defines the function without evaluating its annotations and defaults, whose names do not exist yet."""
        file, source = entry["file"], entry["source"]
        tree = ast.parse(source)
        if self._placed:
            file = entry["place"][0]
            ast.increment_lineno(tree, entry["place"][1] - 1)
        else:
            linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        definition = tree.body[0]
        assert isinstance(definition, ast.FunctionDef)
        definition.args.defaults, definition.returns = [], None
        constexprs = [a.arg for a in definition.args.args if a.annotation and "constexpr" in ast.unparse(a.annotation)]
        for argument in definition.args.args:
            argument.annotation = None
        exec(compile(tree, file, "exec"), scope)
        function = scope.pop(definition.name)
        function.__annotations__ = dict.fromkeys(constexprs, tl.constexpr)
        return function

    def value(self, encoded: Any) -> Any:
        if not isinstance(encoded, dict):
            return encoded
        match encoded["is"]:
            case "constexpr":
                return tl.constexpr(self.value(encoded["value"]))
            case "dtype":
                return tl.dtype(encoded["name"])
            case "pointer":
                return tl.pointer_type(self.value(encoded["to"]))
            case "list":
                return [self.value(item) for item in encoded["items"]]
            case "tuple":
                return make_tuple([self.value(item) for item in encoded["items"]], encoded.get("fields"))
            case "namedtuple":
                return _record(tuple(encoded["fields"]))
            case "dict":
                return {self.value(key): self.value(item) for key, item in encoded["items"]}
            case "function":
                return self.functions[encoded["number"]]
            case "import":
                return self._imported(encoded["module"], encoded["name"])
            case "layout":
                given = {name: self.value(item) for name, item in encoded["fields"].items()}
                kind = self.value(encoded["class"])
                known = inspect.signature(kind).parameters  # a field that was left empty may be new, or gone
                return kind(**{name: item for name, item in given.items() if item or name in known})
            case "aggregate":
                if str(encoded) not in self._aggregates:
                    self._aggregates[str(encoded)] = self._aggregate(encoded)
                return self._aggregates[str(encoded)]
            case "module":
                module = ModuleType(encoded["name"])
                for name, member in encoded["members"].items():
                    if not (isinstance(member, dict) and member["is"] == "opaque"):
                        setattr(module, name, self.value(member))
                return module
            case "enum":
                members = tuple((name, self.value(member)) for name, member in encoded["members"].items())
                return _enum(encoded["name"], members, encoded["base"])
            case "member":
                return self.value(encoded["enum"])[encoded["name"]]
        raise LookupError(encoded["type"])

    def _aggregate(self, encoded: Any) -> Any:
        members = {name: self.value(member) for name, member in encoded["members"].items()}
        members["__annotations__"] = {name: self._field_type(kinds) for name, kinds in encoded["fields"]}
        members["__module__"] = f"aggregate{len(self._aggregates)}"  # types are told apart by their full names
        return self._imported("triton.language.core", "_aggregate")(type(encoded["name"], (), members))

    def _field_type(self, encoded: Any) -> Any:
        """A field whose type this release does not have takes any value."""
        try:
            return functools.reduce(operator.or_, self.value(encoded))
        except (LookupError, TypeError):
            return object

    def _imported(self, module: str, name: str) -> Any:
        homes: tuple[str, ...] = (module,)
        if "libdevice" in module:
            homes += _LIBDEVICE
        elif module.partition(".")[0] != "triton":
            sys.path += [folder for folder in self._user_path if folder not in sys.path]
            _isolate_from(module)
        elif name:
            homes += _HOMES
        for home in homes:
            try:
                return functools.reduce(getattr, name.split(".") if name else [], importlib.import_module(home))
            except (ImportError, AttributeError):
                continue
        raise LookupError(f"{module}.{name}")


def _isolate_from(module: str) -> None:
    """Importing one of the user's modules runs its code once more, which must not repeat what that does to files."""
    spec = importlib.machinery.PathFinder.find_spec(module.partition(".")[0])
    if spec is not None and spec.name not in sys.modules and "-packages/" not in str(spec.origin):
        with contextlib.suppress(TilescopeError):  # `check` needs no isolation, so it goes on without
            isolation.enter(isolation.method(), Path(tempfile.mkdtemp(dir=".")), [Path.cwd()])


def make_tuple(items: list[Any], fields: list[str] | None) -> Any:
    return _record(tuple(fields))(*items) if fields else tuple(items)


@functools.cache
def _record(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Record", fields)


@functools.cache
def _enum(name: str, members: tuple[tuple[str, Any], ...], base: str | None) -> Any:
    return enum.Enum(name, members, type={"int": int, "str": str}.get(base or ""))


def _decorate(entry: Any, function: Any) -> Any:
    match entry["kind"]:
        case "function":
            return function
        case "builtin":
            return tl.core.builtin(function)
        case "ConstexprFunction":
            decorator = getattr(triton, "constexpr_function", None) or getattr(tl, "constexpr_function", None)
            return decorator(function) if decorator else function
    jit = importlib.import_module("triton.experimental.gluon").jit if "Gluon" in entry["kind"] else triton.jit
    given = {"noinline": entry["noinline"], "do_not_specialize": entry.get("unspecialised")}
    kernel = jit(function, **{name: value for name, value in given.items() if value})
    if "symbol" in entry:
        kernel.repr = lambda specialisation: entry["symbol"]
    if "place" in entry and hasattr(kernel, "starting_line_number"):  # older releases would read the file
        function.__code__ = function.__code__.replace(co_filename=entry["place"][0])
        kernel.starting_line_number = entry["place"][1]
    kernel.parse = functools.partial(_without_defaults, kernel.parse)
    if entry.get("probed"):
        probes.install(kernel, entry["file"])
    if entry.get("marked"):
        probes.allow_marks(kernel)
    return kernel


def _without_defaults(parse: Any) -> Any:
    """The front end evaluates each default again, then overwrites it. What it names may not exist in this process."""
    tree = parse()
    arguments = tree.body[0].args
    arguments.defaults = [ast.copy_location(ast.Constant(None), default) for default in arguments.defaults]
    return tree
