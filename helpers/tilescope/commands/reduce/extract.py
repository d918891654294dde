"""Turns each distinct launch of a script into a Reproducer, from its KernelSpec and its arguments."""

from __future__ import annotations

import ast
import base64
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ...model.launch import Launch, RawPointer, tensor_of
from ...sanitizer.shadow.memory import UNWRITTEN
from ...session.plugins import Plugin
from ...session.session import Session
from ...toolchain import description
from ...toolchain.compiler import Compiled
from ...util.errors import Unsupported
from ...util.rewriting import Change, Rewriter
from .reproducer import Buffer, Reproducer

_MOST = 24  # for each kernel; a launch with a new kind of finding is always kept
_LISTED, _EMBEDDED, _HUGE = 2048, 1 << 20, 1 << 28


@dataclass
class Extract:
    """Holds the reproducer of one launch, or the reason why it has none."""

    kernel: str
    reproducer: Reproducer | None = None
    reason: str = ""  # why there is no reproducer
    kinds: set[str] = field(default_factory=set)  # that were found or suspected in the launch


class Extractor(Plugin):
    """Writes down each distinct launch, with the kinds of fault that it had."""

    def __init__(self, session: Session) -> None:
        self._session, self._found = session, list[Extract]()

    def on_launch(self, launch: Launch) -> None:
        self._entry = Extract(launch.name)
        try:
            self._entry.reproducer = reproducer_of(launch, self._buffer)
        except (Unsupported, TypeError) as error:  # the launch check reports an argument that no kernel can take
            self._entry.reason = str(error)

    def on_launch_end(self, launch: Launch, compiled: Compiled | None, raised: bool) -> None:
        session, entry, found = self._session, self._entry, self._found
        kinds = session.report.launches[-1]["kinds"]
        entry.kinds = {*kinds, *(s.diagnostic.kind for s in session.shadows.suspicions.values() if s.kinds is kinds)}
        siblings = [other for other in found if other.kernel == launch.name]
        if entry not in found and (len(siblings) < _MOST or all(other.kinds != entry.kinds for other in siblings)):
            found.append(entry)

    def _buffer(self, whole: torch.Tensor) -> Buffer:
        shadow = self._session.shadows.shadow(whole.untyped_storage())
        unwritten = shadow is not None and bool(shadow.codes.min(initial=1) == UNWRITTEN)
        return Buffer(tuple(whole.shape), str(whole.dtype), tuple(_fills(whole.detach(), unwritten)))

    def result(self) -> list[Extract]:
        return self._found


def reproducer_of(launch: Launch, buffer: Callable[[torch.Tensor], Buffer]) -> Reproducer:
    """`buffer` says how the script is to make a tensor that covers a whole storage."""
    return _Writer(launch, buffer).reproducer()


class _Writer:
    def __init__(self, launch: Launch, buffer: Callable[[torch.Tensor], Buffer]) -> None:
        self._buffer, self.launch, self.spec = buffer, launch, description.describe(launch)
        self.globals = {module: f"import {module}" for module in ("base64", "zlib")}
        self.buffers: dict[str, Buffer] = {}
        self._storages: dict[int, tuple[str, torch.Tensor]] = {}
        self.names: list[str] = []
        for entry in self.spec.functions:
            self.names.append(entry["name"] + "_" * sum(name.rstrip("_") == entry["name"] for name in self.names))

    def reproducer(self) -> Reproducer:
        launch, functions = self.launch, self.spec.functions
        sources = [self._function(number) for number in reversed(range(len(functions)))]
        args = {name: self._argument(name, launch.args[name], param) for name, param in self.spec.params.items()}
        grid = list(launch.grid)
        while len(grid) > 1 and grid[-1] == 1:
            grid.pop()
        options = {
            name: self._code(value)
            for name, value in self.spec.options.items()
            if (name, value) != ("num_ctas", 1) and name not in args
        }
        source = "\n\n".join(sources) + "\n"
        return Reproducer(self.names[0], source, self.globals, self.buffers, args, tuple(grid), options)

    def _function(self, number: int) -> str:
        """Gives a function's text, with what it took from the user's other modules brought into one namespace."""
        entry = self.spec.functions[number]
        source = Rewriter(ast.unparse(ast.parse(entry["source"])))

        def renamings(node: Any) -> Iterator[Change]:
            known = _lookup(node, entry["globals"])
            if known is _LOCAL or (isinstance(known, dict) and known["is"] == "module"):
                yield from (change for child in ast.iter_child_nodes(node) for change in renamings(child))
            else:
                yield source.replacing(node, self._global(getattr(node, "attr", None) or node.id, known))

        function: Any = ast.parse(source.edited(renamings(source.tree))).body[0]
        function.name, function.returns = self.names[number], None
        if ast.get_docstring(function) is not None:
            function.body = function.body[1:] or [ast.Pass()]
        if number == 0:
            function.args.defaults = []
        decorators = {
            "function": "",
            "builtin": "@tl.core.builtin\n",
            "ConstexprFunction": "@triton.constexpr_function\n",
        }
        home = self._import("triton.experimental", "gluon") if entry["kind"] == "GluonJITFunction" else "triton"
        jit = f"@{home}.jit{'(noinline=True)' * entry['noinline']}\n"
        return decorators.get(entry["kind"], jit) + ast.unparse(function)

    def _import(self, module: str, name: str) -> str:
        return self._global(name, {"is": "import", "module": module, "name": name})

    def _global(self, name: str, value: Any) -> str:
        if isinstance(value, dict) and value["is"] == "function":
            return self.names[value["number"]]
        if isinstance(value, dict) and value["is"] == "import":
            module, _, member = ".".join(filter(None, (value["module"], value["name"]))).rpartition(".")
            statement = f"from {module} import {member}" if module else f"import {member}"
            if value["module"] == "triton.language" and not value["name"]:
                return "tl"
            statement += f" as {name}" * (name != member)
        else:
            statement = f"{name} = {self._code(value)}"
        if self.globals.setdefault(name, statement) != statement:
            return self._global(name + "_", value)
        return name

    def _code(self, value: Any) -> int | str:
        if not isinstance(value, dict):
            return value if type(value) is int else _literal(value)
        match value["is"]:
            case "constexpr":
                return f"tl.constexpr({self._code(value['value'])})"
            case "dtype":
                return "tl." + value["name"].replace("bf", "bfloat").replace("fp", "float")
            case "tuple" | "list" if "fields" not in value:
                return "(" + "".join(f"{self._code(item)}, " for item in value["items"]).rstrip() + ")"
            case "function":
                return self.names[value["number"]]
            case "import":
                return self._global(value["name"].rpartition(".")[2], value)
            case "member":
                return self._code(value["enum"]["members"][value["name"]])
            case "layout":
                fields = ", ".join(f"{name}={self._field(item)}" for name, item in value["fields"].items())
                return f"{self._code(value['class'])}({fields})"
        raise Unsupported(f"it uses a value that cannot be written into a script ({value.get('type', value['is'])})")

    def _field(self, value: Any) -> int | str:
        """A layout that holds a list does not equal one that holds a tuple."""
        if isinstance(value, dict) and value["is"] == "list":
            return "[" + ", ".join(str(self._field(item)) for item in value["items"]) + "]"
        return self._code(value)

    def _argument(self, name: str, value: Any, param: Any) -> int | str:
        if "constant" in param:
            return self._code(param["constant"])
        if "items" in param:
            items = [self._argument(f"{name}_{i}", *pair) for i, pair in enumerate(zip(value, param["items"]))]
            return "(" + "".join(f"{item}, " for item in items).rstrip() + ")"
        tensor = tensor_of(value)
        if tensor is None:
            return value if type(value) is int else _literal(value.item() if hasattr(value, "item") else value)
        code = self._tensor(name, tensor)
        if isinstance(value, RawPointer):
            return f"{code}[{value.byte_offset // tensor.element_size()}:]" if value.byte_offset else code
        if hasattr(value, "block_shape"):
            given = [code, *(str(list(each)) for each in (value.shape, value.strides, value.block_shape))]
            home = "triton.tools.tensor_descriptor"
            if hasattr(value, "layout"):  # Gluon's
                home = type(value).__module__
                given.append(str(self._code(description.encoded(value.layout))))
            return f"{self._import(home, 'TensorDescriptor')}({', '.join(given)})"
        return (
            code
            if value is tensor
            else f"triton.reinterpret({code}, {self._code({'is': 'dtype', 'name': value.dtype.name})})"
        )

    def _tensor(self, name: str, tensor: torch.Tensor) -> str:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._storages:
            plain = tensor.is_contiguous() and tensor.numel() * tensor.element_size() == storage.nbytes()
            whole = tensor if plain else torch.empty(0, dtype=tensor.dtype).set_(storage)
            name += "_" * (name in ("torch", "triton", "tl", "run", *self.names, *self.globals))
            self.buffers[name] = self._buffer(whole)
            self._storages[storage.data_ptr()] = name, whole
        name, first = self._storages[storage.data_ptr()]
        code = name if tensor.dtype == first.dtype else f"{name}.view({tensor.dtype})"
        if (tensor.shape, tensor.stride(), tensor.storage_offset()) != (first.shape, first.stride(), 0):
            code += f".as_strided({tuple(tensor.shape)}, {tensor.stride()}, {tensor.storage_offset()})"
        return code


_LOCAL = object()


def _lookup(node: Any, scope: dict[str, Any]) -> Any:
    """What a name, or an attribute of one of the user's modules, refers to."""
    if isinstance(node, ast.Name):
        return scope.get(node.id, _LOCAL)
    owner = _lookup(node.value, scope) if isinstance(node, ast.Attribute) else None
    return owner["members"].get(node.attr, _LOCAL) if isinstance(owner, dict) and owner["is"] == "module" else _LOCAL


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _fills(tensor: torch.Tensor, unwritten: bool) -> list[str]:
    """Ways to make a tensor like this one: first one that reads well, last one that is exact."""
    size = tensor.numel() * tensor.element_size()
    if unwritten or not size or size > _HUGE:
        return ["torch.empty(SHAPE, DTYPE)"] + ["torch.zeros(SHAPE, DTYPE)"] * (size <= _HUGE)
    values = (tensor if tensor.dtype == torch.int64 else tensor.double()).flatten()  # a double would round those
    finite = values[values.isfinite()] if values.isfinite().any() else values.new_zeros(1)
    low, high, number = finite.min().item(), finite.max().item(), float if tensor.is_floating_point() else int
    if (values == values[0]).all():
        return [
            f"torch.full(SHAPE, {_literal(number(values[0]))}, DTYPE)" if values[0] else "torch.zeros(SHAPE, DTYPE)"
        ]
    if tensor.numel() <= _LISTED:
        rounded = [float(f"{value:.4g}") if number is float else int(value) for value in values.tolist()]
        exact = [f"torch.tensor({_literal(rounded)}, DTYPE)" + ".view(SHAPE)" * (tensor.dim() != 1)]
    elif size <= _EMBEDDED:
        packed = base64.b64encode(zlib.compress(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())).decode()
        exact = [
            f'torch.frombuffer(bytearray(zlib.decompress(base64.b64decode("{packed}"))), '
            f"dtype={tensor.dtype}).view(SHAPE).cuda()"
        ]
    else:
        exact = []
    if number is int:
        return exact if tensor.numel() <= 16 else [f"torch.randint({int(low)}, {int(high) + 1}, SHAPE, DTYPE)", *exact]
    maker, scale = ("rand", high) if low >= 0 else ("randn", finite.square().mean().sqrt().item())
    scaled = "" if 0.7 < scale < 1.4 else f" * {scale:.2g}"
    if tensor.element_size() == 1:
        return [f"(torch.{maker}(SHAPE){scaled}).to(DTYPE)", *exact]
    return [f"torch.{maker}(SHAPE, DTYPE){scaled}", *exact]
