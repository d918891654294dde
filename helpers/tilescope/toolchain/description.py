"""Builds the KernelSpec of a launch, so that a worker with another Triton can rebuild its kernel.

Importing the user's module in the worker would rerun their script, and a notebook cell has no module at all. So each
function travels as source text with the globals that it names. It gets a made-up file name and starts on line 1, which
keeps compile results independent of where it was saved; `Sources` maps locations back.
"""

from __future__ import annotations

import ast
import enum
import functools
import inspect
import linecache
import numbers
import sys
import textwrap
from dataclasses import dataclass, fields, is_dataclass
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, get_args

import torch
import triton.language as tl

from ..model.kernel_spec import Json, KernelSpec, Sources
from ..model.launch import Launch, flatten, tensor_of
from ..util.errors import Unsupported

_ELEMENTS = {
    "bool": "i1", "int1": "i1", "uint1": "i1", "float16": "fp16", "bfloat16": "bf16", "float32": "fp32",
    "float64": "fp64", "float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5", "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2fnuz": "fp8e5b16",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}  # fmt: skip
_IN_A_TUPLE = SimpleNamespace(is_constexpr=False, do_not_specialize=False)  # whatever its parameter says


@dataclass(frozen=True)
class Declared:
    """Stands in `Launch.compiled_for` for a parameter whose type was stated, not inferred from an argument."""

    type: str
    by16: bool = False

    @property
    def pointee(self) -> torch.dtype | None:
        names = (name for name, element in _ELEMENTS.items() if self.type in (f"*{element}", f"*k{element}"))
        return getattr(torch, next(names, ""), None)


@dataclass(frozen=True)
class GivenIR:
    """Holds the IR file that a kernel is compiled from in place of its source, as the kernel's `given_ir`."""

    path: str
    stage: str
    text: str


def describe(launch: Launch) -> KernelSpec:
    """Encodes a launch's kernel, its helpers and the specialisation of its arguments."""
    encoder = Encoder()
    encoder.value(launch.kernel)
    runtime_args: list[tuple[str, Any]] = []
    args = launch.compiled_for or launch.args
    params = {
        param.name: encoder.argument(param, param.name, args[param.name], runtime_args)
        for param in launch.kernel.params
    }
    if launch.compiled_for:
        given = dict(flatten(launch.args))
        runtime_args = [(name, given[name]) for name, _ in runtime_args]
    options = {"debug": True} if getattr(launch.kernel, "debug", None) else {}
    encoded = {name: encoder.value(value) for name, value in {**options, **launch.options}.items()}
    return KernelSpec(encoder.functions, params, encoded, encoder.sources, runtime_args, encoder.spans)


def encoded(value: Any) -> Json:
    """Encodes a constant that holds no function, as it would appear in a KernelSpec."""
    return Encoder().value(value)


def opaque_types(entry: Json) -> list[str]:
    """Lists the types of the values in a parameter that cannot be sent to the compiler."""
    if isinstance(entry, list):
        return [kind for item in entry for kind in opaque_types(item)]
    if not isinstance(entry, dict):
        return []
    if entry.get("is") == "opaque":
        return [entry["type"]]
    return opaque_types([entry.get(key) for key in ("constant", "value", "items")])


def element_type(dtype: Any) -> str:
    """Gives Triton's signature name for a torch or Triton dtype."""
    name = str(dtype).removeprefix("torch.")
    if name not in _ELEMENTS and name not in _ELEMENTS.values() and not isinstance(dtype, tl.dtype):
        raise TypeError(f"Triton kernels cannot take a tensor of {dtype}")
    return _ELEMENTS.get(name, name)


class Encoder:
    """Turns values into JSON, and collects the functions that they name."""

    def __init__(self) -> None:
        self.functions: list[Json] = []
        self.sources = Sources()
        self.spans: dict[str, int] = {}
        self._numbers: dict[int, int] = {}

    def argument(self, param: Any, name: str, value: Any, runtime_args: list[tuple[str, Any]]) -> Json:
        """Specialises as the JIT does: alignment to 16, and integers equal to 1. Pipelining depends on it."""
        if isinstance(value, Declared):
            runtime_args.append((name, value))
            return {"type": value.type, "by16": value.by16}
        if param.is_constexpr:
            return {"constant": self.value(value.value if isinstance(value, tl.constexpr) else value)}
        if isinstance(value, tuple):
            items = [self.argument(_IN_A_TUPLE, f"{name}[{i}]", item, runtime_args) for i, item in enumerate(value)]
            return {"items": items, "fields": getattr(value, "_fields", None)}
        special = not param.do_not_specialize
        align = special and not getattr(param, "do_not_specialize_on_alignment", False)
        annotated = getattr(param, "annotation_type", "")
        entry: Json
        if hasattr(value, "block_shape") and tensor_of(value) is not None:
            if "Im2Col" in type(value).__name__:
                raise Unsupported("im2col descriptors are not modelled", "im2col")
            layout = f",{value.layout!r}" if hasattr(value, "layout") else ""  # Gluon's
            entry = {"type": f"tensordesc<{element_type(value.base.dtype)}{list(value.block_shape)}{layout}>"}
        elif hasattr(value, "data_ptr"):
            pointer = ("*k" if getattr(param, "is_const", False) else "*") + element_type(value.dtype)
            entry = {"type": annotated or pointer, "by16": align and value.data_ptr() % 16 == 0}
            if special and hasattr(value, "ptr_range"):
                self.spans[name] = value.ptr_range()
            elif special and hasattr(value, "untyped_storage"):
                self.spans[name] = value.untyped_storage().nbytes()
        elif isinstance(value, bool):
            entry = {"type": annotated or "i1"}
        elif isinstance(value, numbers.Integral) and not annotated.startswith(("fp", "bf")):
            if value == 1 and special and not annotated:
                return {"constant": 1, "one": True}
            number = int(value)
            width = "i32" if -(2**31) <= number < 2**31 else "u64" if number >= 2**63 else "i64"
            entry = {"type": annotated or width, "by16": align and number % 16 == 0, "by8": align and number % 8 == 0}
        elif isinstance(value, numbers.Real):
            entry = {"type": annotated or "fp32"}
        elif value is None or isinstance(value, str | tl.constexpr | tl.dtype) or hasattr(value, "src"):
            return {"constant": self.value(value.value if isinstance(value, tl.constexpr) else value)}
        else:
            raise TypeError(f"argument {name} is a {type(value).__name__}, which a Triton kernel cannot take")
        runtime_args.append((name, value))
        return entry

    def value(self, value: Any, attributes: frozenset[str] = frozenset(), inside: tuple[str, ...] = ()) -> Json:
        if isinstance(value, enum.Enum) and not _is_shared(type(value)):
            return {"is": "member", "enum": self.value(type(value)), "name": value.name}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value).__module__ == "numpy" and isinstance(value, numbers.Number):
            return value.item()  # type: ignore[attr-defined]
        if isinstance(value, tl.constexpr):
            return {"is": "constexpr", "value": self.value(value.value)}
        if isinstance(value, tl.pointer_type):
            return {"is": "pointer", "to": self.value(value.element_ty)}
        if isinstance(value, tl.dtype):
            return {"is": "dtype", "name": value.name}
        if isinstance(value, tuple | list | tl.__dict__.get("tuple", tuple)):
            items = [self.value(item) for item in value]
            return {"is": "list" if isinstance(value, list) else "tuple", "items": items, **_fields(value)}
        if isinstance(value, dict):
            return {"is": "dict", "items": [[self.value(k), self.value(v)] for k, v in value.items()]}
        if isinstance(value, ModuleType):
            if _is_shared(value):
                return {"is": "import", "module": value.__name__, "name": ""}
            members = {
                name: self.value(vars(value)[name], attributes, (*inside, value.__name__))
                for name in sorted(attributes & vars(value).keys())
                if value.__name__ not in inside
            }
            return {"is": "module", "name": value.__name__, "members": members}
        if _is_layout(value):
            given = {each.name: self.value(getattr(value, each.name)) for each in fields(value) if each.init}
            return {"is": "layout", "class": self.value(type(value)), "fields": given}
        function = getattr(value, "fn", None) if hasattr(value, "src") else value
        if _is_shared(function):
            name = getattr(function, "__qualname__", None) or f"{type(value).__name__}.{getattr(value, 'name', '')}"
            return {"is": "import", "module": function.__module__, "name": name}
        if inspect.isfunction(function):
            return {"is": "function", "number": self._function(value, inspect.unwrap(function))}
        if hasattr(value, "run") and hasattr(value, "fn"):  # a callee under @triton.heuristics or @triton.autotune
            return self.value(value.fn)
        if isinstance(value, enum.EnumMeta):
            members = {name: self.value(member.value) for name, member in value.__members__.items()}  # type: ignore[var-annotated]
            base = next((kind.__name__ for kind in (int, str) if issubclass(value, kind)), None)
            return {"is": "enum", "name": value.__name__, "members": members, "base": base}
        if isinstance(value, type) and hasattr(value, "__triton_aggregate__"):
            return self._aggregate(value)
        if isinstance(value, type) and hasattr(value, "_fields"):
            return {"is": "namedtuple", **_fields(value)}
        if isinstance(value, type) and value.__module__ != "__main__" and "<locals>" not in value.__qualname__:
            source = inspect.getsource(sys.modules[value.__module__])  # only so that an edit changes the cache key
            return {"is": "import", "module": value.__module__, "name": value.__qualname__, "source": source}
        return {"is": "opaque", "type": getattr(value, "__name__", type(value).__name__)}

    def _aggregate(self, wrapper: Any) -> Json:
        """A class of values that kernels pass around. Only its constructor's closure holds the class as written."""
        written = inspect.getclosurevars(wrapper.__new__).nonlocals["cls"]
        annotations = inspect.get_annotations(wrapper) or inspect.get_annotations(written)
        members = dict(getattr(wrapper, "__aggregate_defaults__", {}))
        for name, member in inspect.getmembers(written):
            function = member.fn if hasattr(member, "src") else member
            if inspect.isfunction(function) and not _is_shared(function) and not name.startswith("__annotate"):
                members[name] = member
        return {
            "is": "aggregate",
            "name": wrapper.__name__,
            "fields": [[name, self.value(get_args(kind) or (kind,))] for name, kind in annotations.items()],
            "members": {name: self.value(member) for name, member in members.items()},
        }

    def _function(self, wrapper: Any, function: Any) -> int:
        if id(wrapper) in self._numbers:
            return self._numbers[id(wrapper)]
        number = self._numbers[id(wrapper)] = len(self.functions)
        try:
            source, start = source_of(function.__code__, function.__code__.co_filename)
        except OSError:
            if not hasattr(wrapper, "src"):
                raise Unsupported(
                    f"the source of {function.__name__} is not available", f"source:{function.__name__}"
                ) from None
            source, start = "", function.__code__.co_firstlineno
        source = getattr(wrapper, "src", source)
        kind = "builtin" if getattr(wrapper, "__triton_builtin__", False) else type(wrapper).__name__
        file = f"{function.__name__}.{number}.py"
        entry: Json = {"name": function.__name__, "file": file, "source": source, "kind": kind}
        entry["noinline"] = bool(getattr(wrapper, "noinline", False))
        self.functions.append(entry)
        self.sources.files[file] = (function.__code__.co_filename, start)
        if given := getattr(wrapper, "given_ir", None):
            entry.update(starts_at=given.stage, ir=given.text)
            self.sources.files[file] = self.sources.files[f"given.{given.stage}"] = (given.path, 1)
        if unspecialised := [p.name for p in getattr(wrapper, "params", ()) if p.is_constexpr and _is_exempt(p)]:
            entry["unspecialised"] = unspecialised  # a contradiction, which some releases refuse
        names, attributes = _names(source)
        scope = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            scope[name] = cell.cell_contents
        entry["globals"] = {name: self.value(scope[name], attributes) for name in sorted(scope)}
        annotations = function.__globals__.get("__annotations__", {})
        entry["constexprs"] = [name for name in sorted(scope) if "constexpr" in str(annotations.get(name))]
        entry["defaults"] = self.value(function.__defaults__)
        return number


def _is_exempt(param: Any) -> bool:
    return bool(param.do_not_specialize or getattr(param, "do_not_specialize_on_alignment", False))


def symbol(launch: Launch) -> str:
    """Gives the kernel's name in its binary, which `@triton.jit(repr=...)` works out from the specialisation."""
    if getattr(launch.kernel, "_repr", None) is None:
        return launch.name
    params, args = describe(launch).params, launch.compiled_for or launch.args

    def kind(param: Json) -> Any:
        return tuple(map(kind, param["items"])) if "items" in param else param.get("type", "constexpr")

    signature = {name: kind(param) for name, param in params.items()}
    constants = {name: args[name] for name, param in params.items() if "constant" in param}
    return str(launch.kernel.repr(SimpleNamespace(signature=signature, constants=constants)))


def _fields(value: Any) -> Json:
    return {"fields": list(value._fields)} if hasattr(value, "_fields") else {}


def _is_layout(value: Any) -> bool:
    return is_dataclass(value) and type(value).__module__.startswith("triton.experimental.gluon.language")


def _is_shared(value: Any) -> bool:
    """Whether the worker has its own copy: Triton's, or the standard library's."""
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""
    root = module.partition(".")[0]
    return root == "triton" or (root in sys.stdlib_module_names and root != "__main__")


@functools.lru_cache(maxsize=1024)
def source_of(code: CodeType, file: str) -> tuple[str, int]:
    """A function's text from its `def` on, and that line's number. Code objects compare equal across files."""
    linecache.checkcache(file)
    start = code.co_firstlineno  # `inspect.getsourcelines` would look through every module for this one
    lines = inspect.getblock(linecache.getlines(file)[start - 1 :])
    skipped = next((i for i, line in enumerate(lines) if line.lstrip().startswith("def ")), None)
    if skipped is None:
        raise OSError("its file is gone, or it is a lambda")
    return textwrap.dedent("".join(lines[skipped:])), start + skipped


@functools.lru_cache(maxsize=1024)
def _names(source: str) -> tuple[frozenset[str], frozenset[str]]:
    """The global names, and the attribute names, that a function mentions."""
    nodes = list(ast.walk(ast.parse(source)))
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return (
        frozenset(node.id for node in nodes if isinstance(node, ast.Name)) - local,
        frozenset(node.attr for node in nodes if isinstance(node, ast.Attribute)),
    )
