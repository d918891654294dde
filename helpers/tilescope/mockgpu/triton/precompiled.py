"""Intercepts launches of what `triton.compile` gave. Triton's own compile runs as it is."""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import triton.language as tl
from triton.compiler import CompiledKernel
from triton.runtime.jit import JITFunction

from ...model.launch import Launch
from ...toolchain.description import Declared, GivenIR
from ...util.errors import Unsupported
from ...util.patching import Patches
from ..cuda.streams import TIMELINE

_OPTIONS = ("num_warps", "num_ctas", "num_stages", "maxnreg", "enable_fp_fusion", "launch_cooperative_grid", "debug")
_BEFORE_THE_ARGUMENTS = 6  # after the grid: stream, function, two kinds of metadata, and two hooks
_FROM_MLIR = {
    "f16": "fp16", "f32": "fp32", "f64": "fp64",
    "f8E4M3FN": "fp8e4nv", "f8E5M2": "fp8e5", "f8E4M3FNUZ": "fp8e4b8", "f8E5M2FNUZ": "fp8e5b16",
}  # fmt: skip


def intercept_compiled(patches: Patches, start: Callable[[Launch], Any], refuse: Callable[..., NoReturn]) -> None:
    """Nothing is kept on a compiled kernel, which may outlive the session and meet a real GPU."""

    def run(compiled: Any) -> Callable[..., None]:
        def launch(x: int, y: int, z: int, *rest: Any) -> None:
            stream, *_, metadata, enter, leave = rest[:_BEFORE_THE_ARGUMENTS]
            try:
                made = _launch_of(compiled, (x, y, z), rest[_BEFORE_THE_ARGUMENTS:])
            except TypeError as error:
                refuse(compiled.name, error)
            if enter is not None:
                enter(metadata)
            with TIMELINE.on_handle(stream):
                start(made)
            if leave is not None:
                leave(metadata)

        return launch

    if hasattr(CompiledKernel, "launch_metadata"):  # from Triton 3.0 on
        patches.set(CompiledKernel, "_init_handles", lambda compiled: None)
        patches.set(CompiledKernel, "run", property(run))


def _launch_of(compiled: Any, grid: tuple[int, int, int], args: Sequence[Any]) -> Launch:
    source = compiled.src
    if hasattr(source, "fn"):
        kernel, declared = source.fn, _declared(source)
    else:
        kernel = _from_ir(source)
        kinds = (re.sub(r"\w+", lambda word: _FROM_MLIR.get(word[0], word[0]), t) for t in source.signature.values())
        declared = {name: Declared(kind) for name, kind in zip(kernel.arg_names, kinds)}
    names = [name for name, kind in declared.items() if len(args) == len(declared) or isinstance(kind, Declared)]
    if len(args) != len(names):
        raise TypeError(f"{compiled.name}: it takes {len(declared)} arguments, and {len(args)} were given")
    given = dict(zip(names, args))
    options = {name: value for name in _OPTIONS if (value := getattr(compiled.metadata, name, None))}
    options["enable_fp_fusion"] = getattr(compiled.metadata, "enable_fp_fusion", True)
    if "warp_specialize" in compiled.asm.get("ttgir", ""):
        # The metadata counts the warps of every partition.
        options["num_warps"] = int(re.findall(r'num-warps" = (\d+)', compiled.asm["ttgir"])[0])
    values = {name: _passed(given.get(name), kind) for name, kind in declared.items()}
    return Launch(kernel, grid, values, options, compiled_for=declared)


def _declared(source: Any) -> dict[str, Any]:
    """Each parameter's type, or its constant. Releases key these by name, by position or by path."""
    names = source.fn.arg_names

    def path(key: Any) -> tuple[int, ...]:
        return key if isinstance(key, tuple) else (names.index(key) if isinstance(key, str) else key,)

    constants = {path(key): value for key, value in source.constants.items()}
    types = {path(key): kind for key, kind in source.signature.items()}
    if isinstance(source.attrs, dict):
        aligned = {path(key) for key, hints in source.attrs.items() if ["tt.divisibility", 16] in map(list, hints)}
    else:
        listed = getattr(source.attrs, "divisibility_16", None) or getattr(source.attrs, "divisible_by_16", ())
        aligned = set(map(path, listed))

    def walk(kind: Any, at: tuple[int, ...]) -> Any:
        if at in constants or kind in (None, "constexpr"):
            value = constants.get(at)
            whole = len(at) == 1 and source.fn.params[at[0]].is_constexpr
            return value if whole or value is None or isinstance(value, tl.constexpr) else tl.constexpr(value)
        if isinstance(kind, tuple):
            return _like(kind, [walk(item, (*at, i)) for i, item in enumerate(kind)])
        return Declared(kind, at in aligned)

    return {name: walk(types.get((i,)), (i,)) for i, name in enumerate(names)}


def _passed(value: Any, declared: Any) -> Any:
    """A constant is what was compiled in, whatever is given in its place. A pointer may be a bare address."""
    if isinstance(declared, tuple) and isinstance(value, tuple):
        return _like(declared, [_passed(*pair) for pair in zip(value, declared)])
    if not isinstance(declared, Declared):
        return declared
    if type(value) is int and (dtype := declared.pointee) is not None:
        return SimpleNamespace(data_ptr=lambda: value, dtype=dtype)
    return value


def _like(model: tuple[Any, ...], items: list[Any]) -> Any:
    return type(model)(*items) if hasattr(model, "_fields") else tuple(items)


def _from_ir(source: Any) -> Any:
    """An empty kernel with the file's parameters, which carries the file."""
    if source.ext not in ("ttir", "ttgir"):
        raise Unsupported(f"a kernel that was compiled from a .{source.ext} file cannot be checked", "precompiled")
    name = re.sub(r"\W", "_", source.name.lstrip("@"))
    text = f"def {name}({', '.join(f'arg{i}' for i in range(len(source.signature)))}):\n    pass\n"
    file, scope = f"<the parameters of {source.path}>", {"__name__": __name__}
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), scope)
    kernel: Any = JITFunction(scope[name])
    kernel.given_ir = GivenIR(str(source.path), source.ext, source.src)
    return kernel
