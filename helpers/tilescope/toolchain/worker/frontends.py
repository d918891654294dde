"""Each family of releases is driven differently. All give the same thing: a list of named steps."""

from __future__ import annotations

import collections
import contextlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import triton

from .rebuild import Rebuilder, make_tuple

VERSION = tuple(int(number) for number in triton.__version__.split(".")[:2])
ir = importlib.import_module("triton._C.libtriton" + (".triton" if VERSION < (3, 0) else "")).ir


class NoBackend(Exception):
    """This release cannot compile for the target."""


@dataclass
class CompilerStages:
    """`steps` run in order, each on the result of the one before. The first is the front end."""

    steps: dict[str, Callable[[Any], Any]]
    metadata: dict[str, Any]
    dialects: Callable[[Any], Any] = field(default=lambda context: None)
    unknown_options: list[str] = field(default_factory=list)

    def make(self, stage: str) -> Any:
        """A module of its own, from the source up to this stage."""
        module = None
        for name, step in self.steps.items():
            module = step(module)
            if name == stage:
                break
        return module

    def parse(self, path: Path) -> Any:
        context = ir.context()
        self.dialects(context)
        module = ir.parse_mlir_module(str(path), context)
        module.context = context
        return module


def warm_up() -> None:
    """Imports, once, what every compile would import for itself."""
    for module in ("triton.compiler.code_generator", "triton.language.extra.cuda.libdevice"):
        with contextlib.suppress(ImportError):
            importlib.import_module(module)


def assembler(arch: int) -> str | None:
    """The ptxas that this release picks for an architecture, where it has a say in that."""
    pick = getattr(sys.modules.get("triton.backends.nvidia.compiler"), "get_ptxas", None)
    chosen = _supply(pick, arch=lambda: arch) if pick else None
    return getattr(chosen, "path", None) or os.environ.get("TRITON_PTXAS_PATH")


def pipeline(request: Any, rebuilder: Rebuilder) -> CompilerStages:
    options = {name: rebuilder.value(value) for name, value in request["options"].items()}
    if VERSION >= (3, 0):
        return _triton3(request, rebuilder, options)
    if "ir" in request["functions"][0]:
        raise NoBackend("a kernel that is given as IR needs Triton 3.0.0 or later")
    if request["target"][0] != "cuda":
        raise NoBackend(f"Triton {triton.__version__} has no AMD back end; use 3.0.0 or later")
    return (_triton23 if VERSION == (2, 3) else _triton2)(request, rebuilder, options)


def _flat(request: Any, rebuilder: Rebuilder) -> tuple[dict[int, str], dict[int, Any], Callable[[str], tuple]]:
    """Up to 3.2, by position: the signature, the constants, and a lookup of the parameters that have a property."""
    params = list(request["params"].values())
    if any("items" in param for param in params):
        raise TypeError("tuple arguments need Triton 3.3 or later")
    signature = {i: param.get("type", "i32") for i, param in enumerate(params) if "type" in param or "one" in param}
    constants = {i: rebuilder.value(param["constant"]) for i, param in enumerate(params) if "constant" in param}
    # A None passed to an ordinary parameter keeps its place in the signature, which numbers the attributes.
    signature |= {i: "*i8" for i in constants if i not in signature and i not in rebuilder.functions[0].constexprs}
    return dict(sorted(signature.items())), constants, lambda key: tuple(i for i, p in enumerate(params) if p.get(key))


def _range_hint(backend: Any) -> list[Any]:
    """What this back end says of a pointer into less than 2 GiB, apart from its alignment."""
    pointer = SimpleNamespace(data_ptr=lambda: 1)
    type(backend).is_within_2gb = staticmethod(lambda pointer: True)  # the real one imports torch, in every fork
    if hasattr(backend, "get_tensor_specialization"):
        return list(backend.parse_attr(backend.get_tensor_specialization(pointer, align=False)))
    return list(backend.parse_attr(backend.get_arg_specialization(pointer, "tensor", align=False)))


def _source(request: Any, rebuilder: Rebuilder, backend: Any = None) -> Any:
    from triton.compiler import compiler

    kernel, names = rebuilder.functions[0], list(request["params"])
    if VERSION >= (3, 3):
        constexprs: dict[tuple[int, ...], Any] = {}
        attrs: dict[tuple[int, ...], Any] = {}

        def walk(param: Any, name: str, path: tuple[int, ...]) -> Any:
            if "items" in param:
                items = [walk(item, f"{name}[{i}]", (*path, i)) for i, item in enumerate(param["items"])]
                return make_tuple(items, param["fields"])
            if "constant" in param:
                constexprs[path] = rebuilder.value(param["constant"])
            elif param.get("by16"):
                attrs[path] = [["tt.divisibility", 16]]
            if name in request["within_2gb"]:
                attrs[path] = [*attrs.get(path, ()), *_range_hint(backend)]
            return param.get("type", "constexpr")

        types = {name: walk(param, name, (i,)) for i, (name, param) in enumerate(request["params"].items())}
        if "Gluon" in type(kernel).__name__:
            return sys.modules[type(kernel).__module__].GluonASTSource(kernel, types, constexprs, attrs)
        return compiler.ASTSource(kernel, types, constexprs, attrs)
    signature, constants, having = _flat(request, rebuilder)
    if VERSION == (3, 2):
        properties = {"tt.divisibility": list(having("by16")), "tt.equal_to": list(having("one"))}
        if small := [names.index(name) for name in request["within_2gb"]]:
            properties["tt.pointer_range"] = small
        kind = "HIPAttrsDescriptor" if small else "AttrsDescriptor"
        hints = compiler.AttrsDescriptor.from_dict({"cls": kind, "arg_properties": properties})
        by_name = [{names[i]: value for i, value in table.items()} for table in (signature, constants)]
        return compiler.ASTSource(kernel, *by_name, hints)
    extra = (tuple(constants), having("by8")) if VERSION < (3, 0) else ()
    return compiler.ASTSource(
        kernel, signature, constants, compiler.AttrsDescriptor(having("by16"), having("one"), *extra)
    )


def _supply(function: Callable[..., Any], **available: Callable[[], Any]) -> Any:
    """Calls `function` with whichever of the `available` arguments this release's version of it takes."""
    return function(*(available[name]() for name in inspect.signature(function).parameters if name in available))


def _steps(stages: dict[str, Any], metadata: dict[str, Any]) -> dict[str, Callable[[Any], Any]]:
    def bind(stage: Any) -> Callable[[Any], Any]:
        return lambda module: stage(module, metadata)

    return {name: bind(stage) for name, stage in stages.items()}


def _triton3(request: Any, rebuilder: Rebuilder, given: dict[str, Any]) -> CompilerStages:
    from triton.backends.compiler import GPUTarget
    from triton.compiler.compiler import make_backend

    target = GPUTarget(*request["target"])
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))  # `tl.target_info` asks it
    backend = make_backend(target)
    options = backend.parse_options(given)
    source = _source(request, rebuilder, backend)
    stages: dict[str, Any] = {}
    _supply(backend.add_stages, stages=lambda: stages, options=lambda: options, language=lambda: source.language)

    def dialects(context: Any) -> Any:
        ir.load_dialects(context)
        backend.load_dialects(context)
        return context

    def front_end(_: None) -> Any:
        return _supply(
            source.make_ir,
            target=lambda: target,
            options=lambda: options,
            codegen_fns=lambda: _supply(backend.get_codegen_implementation, options=lambda: options),
            module_map=lambda: backend.get_module_map(),
            context=lambda: dialects(ir.context()),
        )

    metadata = {"target": target, "hash": "", **options.__dict__}
    unknown = [name for name in given if name not in options.__dict__]
    plan = CompilerStages({"source": front_end, **_steps(stages, metadata)}, metadata, dialects, unknown)
    if first := request["functions"][0].get("starts_at"):
        path = Path(f"given.{first}")
        path.write_text(request["functions"][0]["ir"])
        later = list(plan.steps.items())[list(plan.steps).index(first) + 1 :]
        plan.steps = {first: lambda _: plan.parse(path), **dict(later)}
    return plan


def _triton23(request: Any, rebuilder: Rebuilder, given: dict[str, Any]) -> CompilerStages:
    from triton.compiler.backends.cuda import CUDABackend

    backend = CUDABackend(tuple(request["target"][:2]))
    options = backend.parse_options(given)
    source = _source(request, rebuilder)
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options)
    metadata = {**options.__dict__, **source.metadata()}
    return CompilerStages({"source": lambda _: source.make_ir(options), **_steps(stages, metadata)}, metadata)


class _AnnouncedPasses:
    """The oldest releases print the IR only after a pass. This runs them one at a time, and names each first."""

    real = ir.pass_manager

    def __init__(self, context: Any) -> None:
        self._context = context
        self._passes: list[tuple[str, Any]] = []

    def __getattr__(self, name: str) -> Any:
        return lambda *args: self._passes.append((name, args)) if name.startswith("add_") else None

    def run(self, module: Any) -> None:
        for name, args in self._passes:
            print(f"IR Dump Before {name.removeprefix('add_').removesuffix('_pass')} ", file=sys.stderr, flush=True)
            manager = self.real(self._context)
            getattr(manager, name)(*args)
            manager.run(module)


def _triton2(request: Any, rebuilder: Rebuilder, given: dict[str, Any]) -> CompilerStages:
    c = importlib.import_module("triton.compiler" if VERSION == (2, 0) else "triton.compiler.compiler")
    if os.environ.get("MLIR_ENABLE_DUMP"):
        ir.pass_manager = _AnnouncedPasses
    kernel, arch = rebuilder.functions[0], request["target"][1]
    signature, constants, having = _flat(request, rebuilder)
    hints = collections.namedtuple("hints", "divisible_by_16 equal_to_1 ids_of_folded_args divisible_by_8")
    front = (kernel, signature, hints(having("by16"), having("one"), tuple(constants), having("by8")), constants)
    warps, depth, debug = given.get("num_warps", 4), given.get("num_stages", 3), given.get("debug", False)
    metadata = {"num_warps": warps, "num_stages": depth}
    steps: dict[str, Callable[[Any], Any]]
    if VERSION == (2, 0):
        steps = {
            "source": lambda _: c.build_triton_ir(*front)[0],
            "ttir": c.optimize_triton_ir,
            "ttgir": lambda m: c.ttir_to_ttgir(m, warps, depth, arch),
            "llir": lambda m: c.ttgir_to_llir(m, {}, arch),
        }
    elif VERSION == (2, 1):
        steps = {
            "source": lambda _: c.ast_to_ttir(*front, debug=debug, arch=arch),
            "ttir": lambda m: c.optimize_ttir(m, arch),
            "ttgir": lambda m: c.optimize_ttgir(c.ttir_to_ttgir(m, warps), depth, arch),
            "llir": lambda m: c.ttgir_to_llir(m, {}, arch),
        }
    else:
        arch = c.CudaTargetDescriptor(capability=arch, num_warps=warps, enable_fp_fusion=True)
        plain = (c.ClusterInfo(), False, False, False)  # no warp specialisation, persistence or epilogue tuning
        steps = {
            "source": lambda _: c.ast_to_ttir(*front, debug=debug, target=arch),
            "ttir": lambda m: c.optimize_ttir(m, arch),
            "ttgir": lambda m: c.optimize_ttgir(c.ttir_to_ttgir(m, warps, 1, arch), depth, warps, 1, arch, *plain),
            "llir": lambda m: c.ttgir_to_llir(m, {}, arch, c.TMAInfos()),
        }
    lower = steps["llir"]

    def lower_and_measure(module: Any) -> Any:
        text = lower(module)
        metadata["shared"] = importlib.import_module("triton._C.libtriton.triton").get_shared_memory_size(module)
        return text

    steps["llir"] = lower_and_measure
    steps["ptx"] = lambda text: c.llir_to_ptx(text, arch)
    steps["cubin"] = lambda text: c.ptx_to_cubin(text, arch)
    return CompilerStages(steps, metadata)
