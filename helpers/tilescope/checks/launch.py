"""Finds launches that Triton or the driver would refuse, and compiled kernels that are given unfit arguments.

The exceptions, and their words, are those of the release being checked.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from ..model.diagnostics import Diagnostic
from ..model.launch import Launch, flatten, tensor_of
from ..toolchain import releases, targets
from ..toolchain.compiler import Compiled
from ..toolchain.description import describe
from ..toolchain.registers import registers
from ..toolchain.residency import resident_programs, resident_threads
from ..util.callers import caller
from ..util.errors import mark_refusal

_THREADS, _TENSOR_MEMORY_COLUMNS, _GRID_X, _GRID_YZ = 1024, 512, 2**31 - 1, 65535
_INVALID = "Triton Error [CUDA]: invalid argument"


@dataclass(frozen=True)
class Refusal:
    """Describes a launch that a GPU run would refuse to start."""

    sort: str  # the second half of its rule
    error: Exception  # what the script gets
    message: str
    advice: str

    def noted(self, kernel: str, diagnostics: list[Diagnostic]) -> Exception:
        """Notes the diagnostic, and gives the exception to raise."""
        raised = f"{type(self.error).__name__}: {self.error}"
        diagnostics.append(
            _diagnostic(
                self.sort, kernel, "error", self.message, self.advice, f"a GPU run raises {raised}", raises=raised
            )
        )
        return mark_refusal(self.error)


def of_call(error: TypeError) -> Refusal:
    return Refusal(
        "call", error, "the call does not fit the kernel", "match its parameters; a grid is a tuple of integers"
    )


def of_arguments(launch: Launch, release: str) -> Iterator[Refusal]:
    """Triton picks a type for each argument before it compiles. A compiled handle has its types already."""
    version = releases.order(release)
    for param in launch.kernel.params if launch.compiled_for is None else ():
        if isinstance(launch.args[param.name], torch.Tensor):
            continue
        annotated = getattr(param, "annotation_type", "")
        if param.is_constexpr or annotated == "u1" or annotated.startswith(("fp", "bf")):
            continue
        if version < (3, 3) and param.annotation:
            continue
        for name, value in flatten({param.name: launch.args[param.name]}):
            if isinstance(value, int) and not -(2**63) <= value < 2**64:
                error = OverflowError("integer to be specialized too large to represent")
                yield Refusal(
                    "integer-too-large",
                    error,
                    f"argument {name} does not fit in 64 bits",
                    "pass a smaller integer, or a float",
                )
            elif not _has_a_type(value):
                kind = type(value)
                spelt = f"{kind.__module__}.{kind.__name__}" if kind.__module__ in ("numpy", "torch") else kind.__name__
                words = f"failed to specialize argument of type: {spelt}"
                yield Refusal(
                    "argument-type",
                    TypeError(words if version >= (3, 6) else f"Unsupported type: {kind}"),
                    f"argument {name} is a {spelt}, which a kernel cannot take",
                    "pass a tensor or a Python number (`int(...)`, `float(...)`), or make it a `tl.constexpr`",
                )


def _has_a_type(value: Any) -> bool:
    marks = ("data_ptr", "src", "block_shape", "tma_desc_cpu_ptr")
    return value is None or isinstance(value, int | float | tl.constexpr) or any(hasattr(value, m) for m in marks)


def of_options(compiled: Compiled) -> Iterator[Refusal]:
    # The installed autotuner adds options of its own release, for which the script is not to blame.
    added = inspect.signature(triton.Config).parameters if compiled.triton != releases.installed() else ()
    for name in compiled.unknown_options:
        if name not in added:
            yield Refusal(
                "unknown-option",
                KeyError(f"Keyword argument {name} was specified but unrecognised"),
                f"{name} is neither a parameter of the kernel nor an option on {compiled.arch}",
                "check its spelling; some options exist only for one vendor, or in some releases",
            )


def of_resources(compiled: Compiled) -> Iterator[Refusal]:
    """These depend on the config alone, so an autotuner passes over them."""
    warps, columns = compiled.metadata.get("num_warps", 0), compiled.metadata.get("tmem_size", 0)
    size = targets.target(compiled.arch).warp_size
    if columns > _TENSOR_MEMORY_COLUMNS:
        yield Refusal(
            "tensor-memory",
            triton.OutOfResources(columns, _TENSOR_MEMORY_COLUMNS, "tensor memory"),
            f"the kernel needs {columns} columns of tensor memory, and {compiled.arch} has {_TENSOR_MEMORY_COLUMNS}",
            "use smaller tiles",
        )
    names_threads = releases.order(compiled.triton) >= (3, 4)
    if warps * size > _THREADS:
        yield Refusal(
            "threads",
            triton.OutOfResources(warps * size, _THREADS, "threads") if names_threads else RuntimeError(_INVALID),
            f"{warps} warps are {warps * size:,} threads, and a program can have {_THREADS:,}",
            f"use num_warps={_THREADS // size} or fewer",
        )
    elif compiled.binary and warps * size > (most := resident_threads(compiled)):
        late = RuntimeError("Triton Error [CUDA]: too many resources requested for launch")
        yield Refusal(
            "registers",
            triton.OutOfResources(warps * size, most, "threads") if names_threads else late,
            f"each of {warps * size:,} threads takes {registers(compiled)[0]} registers, and only {most} such fit",
            "lower `maxnreg` or leave it out, or use fewer warps",
        )


def of_grid(launch: Launch, compiled: Compiled) -> Iterator[Refusal]:
    if max(launch.grid) > _GRID_X:
        error = OverflowError("signed integer is greater than maximum")
        yield Refusal(
            "grid-too-large", error, f"the grid {launch.grid} does not fit in 32 bits", "give each program more to do"
        )
    if targets.target(compiled.arch).backend == "cuda" and math.prod(launch.grid) > 0:
        for axis in (1, 2):
            if launch.grid[axis] > _GRID_YZ:
                yield Refusal(
                    "grid-axis",
                    RuntimeError(_INVALID),
                    f"the grid has {launch.grid[axis]:,} programs along axis {axis}, where CUDA allows {_GRID_YZ:,}",
                    f"put the long dimension on axis 0, which takes {_GRID_X:,}",
                )
        count = math.prod(launch.grid)
        if compiled.metadata.get("launch_cooperative_grid") and count > (most := resident_programs(compiled)):
            yield Refusal(
                "cooperative-grid",
                RuntimeError("Triton Error [CUDA]: too many blocks in cooperative launch"),
                f"a cooperative grid must fit on the card at once: this has {count:,} programs, and {most:,} fit",
                "launch no more programs than the card has processors, and loop over the work",
            )


def of_host(launch: Launch, compiled: Compiled, out_of_reach: Callable[[torch.Tensor], bool]) -> Iterator[Refusal]:
    """What only a script's own launch can get wrong: a `Launch` is given its device and its scratch memory."""
    if compiled.metadata.get("global_scratch_size", 0) and (error := _allocation_error()):
        yield Refusal(
            "no-allocator",
            error,
            "the kernel needs scratch memory, as for a tensor descriptor that it makes, and no allocator is set",
            'first call `triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))`',
        )
    passed = {name for name, _ in compiled.spec.runtime_args}
    for index, (name, value) in enumerate(flatten(launch.args)):
        if name in passed and (tensor := tensor_of(value)) is not None and out_of_reach(tensor):
            at = f" (at {index})" if releases.order(compiled.triton) < (3, 7) else ""
            yield Refusal(
                "cpu-tensor",
                ValueError(f"Pointer argument{at} cannot be accessed from Triton (cpu tensor?)"),
                f"argument {name} is a tensor on the CPU",
                'make it with `device="cuda"`, or with the device of another argument',
            )


def _allocation_error() -> Exception | None:
    """What Triton's placeholder for an allocator raises, if that is still in place."""
    allocator: Any = getattr(getattr(triton.runtime, "_allocation", None), "_allocator", None)
    allocator = allocator.get() if hasattr(allocator, "get") else allocator
    try:
        if type(allocator).__name__ == "NullAllocator":
            allocator(0, 0, None)
    except RuntimeError as error:
        return error.with_traceback(None)
    return None


def stale_handle(launch: Launch, compiled: Compiled, recompile: Callable[[Launch], Compiled]) -> Iterator[Diagnostic]:
    """A handle runs the code that it has. Nothing raises, so say where that is not the code for these arguments."""
    if launch.compiled_for is None:
        return
    fresh = Launch(launch.kernel, launch.grid, launch.args, launch.options)
    try:
        wanted = dict(_leaves(describe(fresh).params))
    except TypeError:  # no plain launch would take them, so there is nothing to compare with
        return
    before = dict(flatten(launch.compiled_for))
    for name, had in _leaves(compiled.spec.params):
        needs, severity = wanted.get(name, had), "error"
        types = [entry.get("type", "").replace("*u", "*i") for entry in (had, needs)]  # a sign changes no address
        if "constant" in had and had != needs:
            message = f"{name} = {before[name]!r}, and ignores the value given here"
            severity = "error" if had.get("one") or before[name] is None else "warning"
        elif (
            types[0].startswith(("*", "tensordesc")) and types[1].startswith(("*", "tensordesc")) and len({*types}) > 1
        ):
            message = f"{name} of type {had['type']}, and is given {needs['type']}"
        elif had.get("by16") and not needs.get("by16"):
            if recompile(fresh).stages.get("llir") == compiled.stages["llir"]:
                continue
            message = f"{name} as a multiple of 16, which it no longer is"
            severity = "warning" if needs.get("by8") else "error"  # few vectors are longer than 8
        else:
            continue
        advice = f"launch `{launch.name}[grid](...)`, which compiles again when it must"
        yield _diagnostic("stale-handle", launch.name, severity, f"this handle was compiled for {message}", advice, "")


def _leaves(params: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, param in params.items():
        if "items" in param:
            yield from _leaves({f"{name}[{i}]": item for i, item in enumerate(param["items"])})
        else:
            yield name, param


def _diagnostic(
    sort: str, kernel: str, severity: str, message: str, advice: str, example: str, **details: str
) -> Diagnostic:
    return Diagnostic(
        f"launch/{sort}", severity, kernel, [(caller() or ("", 0), "")], message, example, advice, details, count=1
    )
