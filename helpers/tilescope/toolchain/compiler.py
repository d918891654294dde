"""`compile`: each stage's IR, or the error, crash or hang, as a value."""

from __future__ import annotations

import base64
import contextvars
import dataclasses
import functools
import marshal
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .. import ir
from ..ir.lifting import lift_assembly
from ..ir.ptx.model import Instruction, Kernel
from ..ir.ptx.parser import parse_ptx
from ..model.kernel_spec import Json, KernelSpec, Sources
from ..model.launch import Launch
from ..model.options import Limits
from ..util.cache import cache_load, cache_store
from ..util.errors import TilescopeError, Unsupported
from ..util.files import digest
from . import environment, releases, targets, workers
from .description import describe, opaque_types, symbol
from .raising import Link, as_raised, out_of_shared_memory

_CACHE_LAYOUT = 5  # part of every key: raise it when a worker's answer changes
_PROBES = 1  # likewise, for worker/probes.py
_STOPS = ("ttir", "ttgir", "llir", "ptx", "binary", "sass")
# Naming the pass that failed takes a second compile. A reduction, which fails hundreds of times, turns it off.
naming_passes = contextvars.ContextVar("naming_passes", default=True)
# For the hundreds of throw-away kernels of a search: they stay out of the cache, and the worker compiles them itself.
# That is three times as quick as in a fork, but a crash costs a restart.
drafting = contextvars.ContextVar("drafting", default=False)


@dataclass(frozen=True)
class Failure:
    kind: str  # compile-error, compiler-crash or compiler-hang
    stage: str  # the one being made: source, ttir, ttgir, llir, ...
    message: str
    compiler_pass: str | None
    place: tuple[str, int]  # the user's file and line; the kernel's `def` where the compiler names none
    chain: tuple[Link, ...] = field(default=(), repr=False, compare=False)  # what Triton raises, and its causes

    def error(self, kernel: str) -> Exception:
        """What the script gets."""
        return as_raised(self.chain, f"{kernel} does not compile: {self}")

    def __str__(self) -> str:
        return f"{self.message} (in {f'the pass {self.compiler_pass}' if self.compiler_pass else self.step})"

    @property
    def step(self) -> str:
        return {"source": "the front end", "llir": "the lowering to LLVM"}.get(self.stage, f"making the {self.stage}")


@dataclass(frozen=True, eq=False)
class Compiled:
    """What one release made of one launch. `stages` maps `ttir`, `ttgir`, ... to text, as far as the compiler got."""

    kernel: str
    triton: str
    arch: str
    failure: Failure | None
    stages: dict[str, str] = field(repr=False)
    metadata: dict[str, Any] = field(repr=False)
    binary: bytes | None = field(repr=False)
    _generic: dict[str, str | None] = field(repr=False)
    spec: KernelSpec = field(repr=False)
    unknown_options: tuple[str, ...] = field(default=(), repr=False)  # the compiler ignores them; a launch does not
    printed: str = field(default="", repr=False)  # by `tl.static_print`

    def module(self, stage: str, own: bool = False) -> ir.Module:
        """The parsed IR. Everybody gets the same object, unless they ask for their `own`, to change it.

        `source` is the TTIR before it is optimised, from Triton 3.0 on and if the compiler went past the TTIR.
        A Gluon kernel starts at TTGIR, which therefore stands for the earlier stages too.
        """
        text = self.generic("ttgir" if stage in ("source", "ttir") and self.spec.is_gluon else stage)
        threads = 32 * self.metadata.get("num_warps", 0) * self.metadata.get("num_ctas", 1)
        return _lifted(text, threads) if own else _parse(text, threads)

    def generic(self, stage: str) -> str:
        """The IR in MLIR's generic form."""
        if (text := self._generic.get(stage)) is None:
            raise Unsupported(
                f"Triton {self.triton} compiles this kernel, but its {stage.upper()} cannot be read back",
                f"unreadable:{stage}",
            )
        return text

    def ptx(self) -> Kernel:
        if "ptx" not in self.stages:
            raise Unsupported(f"there is no PTX of this kernel for {self.arch}", "no-ptx")
        return _parse_ptx(self.stages["ptx"])

    def place(self, op: ir.Op | Instruction) -> tuple[str, int]:
        """The innermost line of the user's own code behind an op, else the kernel's `def`."""
        sources = self.spec.sources
        places = (sources.locate(frame.file, frame.line) for frame in op.location)
        return next(filter(None, places), next(iter(sources.files.values())))


def _lifted(text: str, threads: int) -> ir.Module:
    return lift_assembly(ir.parse(text), threads)


_parse = functools.lru_cache(maxsize=256)(_lifted)
_parse_ptx = functools.lru_cache(maxsize=32)(parse_ptx)


def compile(
    launch: Launch,
    triton: str | None = None,
    arch: str | None = None,
    *,
    until: str = "binary",
    ttgir: str | None = None,
    limits: Limits | None = None,
    probed: bool = False,
    marked: Callable[[Json], str | None] | None = None,
    each_pass: bool = False,
    for_show: bool = False,
) -> Compiled:
    """Compiles in a worker process, installing the release on first use. Results are cached.

    `until` stops early, after `ttir`, `ttgir`, `llir` or `ptx`, or goes on to `sass`. `ttgir` is edited IR to use in
    place of the compiler's own. `probed` makes the kernel announce its variables, for tracing. For `each_pass`, see
    `passes.py`. Code `for_show` names the user's files and symbol, as Triton's own does, so `place` cannot read it.
    `marked` may give a function another source, which can call `tilescope_mark` (see `worker/probes.py`).
    """
    if not isinstance(launch, Launch):
        raise TilescopeError(f"this takes a Launch, which `Launch.of` makes, and not a {type(launch).__name__}")
    if until not in _STOPS:
        raise TilescopeError(f"until={until!r} is not one of {', '.join(_STOPS)}")
    release, target, limits = releases.resolve(triton), targets.target(arch), limits or Limits()
    spec = describe(launch)
    if each_pass and "ir" in spec.functions[0]:
        raise Unsupported("a kernel that is given as IR is not followed pass by pass", "given-as-ir")
    if spec.is_gluon:
        if releases.order(release) < (3, 4):
            raise Unsupported(f"Triton {release} has no Gluon; use 3.4.0 or later", "no-gluon")
        if each_pass:
            raise Unsupported("a Gluon kernel starts at TTGIR, so it has no earlier stage", "gluon-stage")
        until = "ttgir" if until == "ttir" else until
    until = "llir" if until == "ptx" and target.backend != "cuda" else until
    knobs = environment.knobs()
    functions = [{**entry, "probed": _PROBES} if probed else entry for entry in spec.functions]
    if marked is not None:
        texts = zip(functions, map(marked, functions))
        functions = [{**entry, "source": text, "marked": _PROBES} if text else entry for entry, text in texts]
    if for_show:
        knobs |= environment.for_show()
        functions = [{**entry, "place": spec.sources.files[entry["file"]]} for entry in functions]
        functions[0]["symbol"] = symbol(launch)
    request = {
        "functions": functions,
        "params": spec.params,
        "options": {**spec.options, **({"debug": True} if knobs.get("TRITON_DEBUG") == "1" else {})},
        "target": target.describe(),
        "within_2gb": [name for name, span in spec.spans.items() if span < 2**31 and target.backend == "hip"],
        "until": until,
        "ttgir": ttgir,
        "environment": {**knobs, "MLIR_ENABLE_DUMP": "1"} if each_pass else knobs,
        "each_pass": each_pass,
    }
    answer = _answer(release, request, limits)
    if "unsupported" in answer:
        raise Unsupported(answer["unsupported"])
    metadata = answer.get("metadata", {})
    for name, param in () if metadata else spec.params.items():
        if kinds := opaque_types(param):  # the failure is ours, and not the kernel's
            raise Unsupported(f"the argument {name} (a {kinds[0]}) cannot be sent to the compiler", f"argument:{name}")
    failure = None if metadata else _failure(answer, spec.sources)
    if metadata.get("shared", 0) > target.shared_bytes:
        message = f"out of shared memory: it needs {metadata['shared']} bytes, {target.name} has {target.shared_bytes}"
        chain = (out_of_shared_memory(metadata["shared"], target.shared_bytes),)
        failure = Failure("compile-error", "llir", message, None, next(iter(spec.sources.files.values())), chain)
    binary = base64.b64decode(answer["binary"]) if "binary" in answer else None
    stages = {name: text for name, text in answer["stages"].items() if name != "source" or each_pass}
    generic = {"source": answer["generic"].get("ttir"), **answer["generic"]}
    unknown = tuple(answer.get("unknown_options", ()))
    printed = answer.get("printed", "")
    return Compiled(
        launch.name, release, target.name, failure, stages, metadata, binary, generic, spec, unknown, printed
    )


def assembled_if_in_doubt(launch: Launch, compiled: Compiled, limits: Limits) -> Compiled:
    """Takes a kernel on from its PTX to its binary, where the assembler or its count of registers can stop a launch.

    Assembling is slow, and Triton's own PTX assembles to a kernel that fits. So it is done only for inline assembly,
    for a limit on registers that the user set, and for a cooperative grid.
    """
    asked = compiled.metadata.get("maxnreg") or compiled.metadata.get("launch_cooperative_grid")
    if compiled.failure is None and "ptx" in compiled.stages and (asked or "inline_asm" in compiled.stages["ttgir"]):
        return compile(launch, compiled.triton, compiled.arch, limits=limits)
    return compiled


def compile_edited(
    launch: Launch,
    triton: str | None,
    arch: str | None,
    until: str,
    edit: tuple[str, str] | None = None,
    limits: Limits | None = None,
) -> Compiled:
    """For running: replaces `edit[0]` with `edit[1]` in the TTGIR, and raises where `compile` returns a failure."""
    compiled = compile(launch, triton, arch, until=until, limits=limits)
    if edit is not None and compiled.failure is None:
        if edit[0] not in compiled.stages["ttgir"]:
            raise TilescopeError(f"the TTGIR of {launch.name} from Triton {compiled.triton} holds no `{edit[0]}`")
        compiled = compile(
            launch, triton, arch, until=until, ttgir=compiled.stages["ttgir"].replace(*edit), limits=limits
        )
    if compiled.failure is not None:
        raise TilescopeError(f"Triton {compiled.triton} does not compile {launch.name}: {compiled.failure}")
    return compiled


_recent: dict[bytes, Any] = {}


def _answer(release: str, request: dict[str, Any], limits: Limits) -> Any:
    """From this process's memory, else from the cache, else from a worker."""
    wanted = [_CACHE_LAYOUT, releases.build(release), request, list(request["params"]), naming_passes.get()]
    spelling = marshal.dumps(wanted, 2)  # every launch comes here, and JSON with its hash takes ten times as long
    if (answer := _recent.get(spelling)) is not None:
        return answer
    answer = cache_load("compiled", key := digest(wanted))
    if answer is None or not _still_holds(answer, limits):
        path = [os.path.abspath(folder) for folder in sys.path]
        answer = _ask(release, {**request, "path": path, "fork": not drafting.get()}, limits)
        if not drafting.get() and answer.get("ended") != "killed by SIGKILL":  # a kill says nothing about the kernel
            cache_store("compiled", key, answer)
    if "ended" not in answer:
        if len(_recent) >= 256:
            _recent.clear()
        _recent[spelling] = answer
    return answer


def _still_holds(answer: dict[str, Any], limits: Limits) -> bool:
    """A hang may end under wider limits."""
    caps = [limits.compile_seconds, limits.compile_megabytes]
    return "metadata" in answer or all(now <= then for now, then in zip(caps, answer.get("stopped_at", caps)))


def _ask(release: str, request: Any, limits: Limits) -> dict[str, Any]:
    answer = workers.ask(release, request, limits)
    if answer.get("ended") in ("time", "memory"):
        answer["stopped_at"] = [limits.compile_seconds, limits.compile_megabytes]
    if naming_passes.get() and "metadata" not in answer and answer["begin"] in ("ttir", "ttgir", "llir"):
        # Once more, printing the IR before each pass: the last one announced is the one that failed.
        patience = min(limits.compile_seconds, 20) if answer.get("ended") == "time" else limits.compile_seconds
        brief = dataclasses.replace(limits, compile_seconds=patience)
        again = workers.ask(
            release, {**request, "environment": {**request["environment"], "MLIR_ENABLE_DUMP": "1"}}, brief
        )
        passes = re.findall(r"IR Dump Before (\S+?):? ", again["log"].rpartition("Stage begins")[2])
        if passes and again["begin"] == answer["begin"] and "metadata" not in again:
            answer["pass"] = passes[-1].rpartition("::")[2]
    log = answer.pop("log")
    answer["diagnostics"] = [line[:500] for line in log.splitlines() if _TELLING.search(line)][:5]
    return answer


_TELLING = re.compile(r"Assertion `|\berror: |LLVM ERROR|UNREACHABLE|terminate called|what\(\):|\(\): |corrupt")


def _failure(answer: dict[str, Any], sources: Sources) -> Failure:
    diagnostic = next(iter(answer["diagnostics"]), "")
    named = [answer["place"]] if answer.get("place") else re.findall(r'([\w.]+\.py)"?:(\d+)', diagnostic)
    places = (sources.locate(file, int(line)) for file, line in named)
    place = next(filter(None, places), next(iter(sources.files.values())))
    diagnostic = re.sub(r"^.*?(?=Assertion `)|^.*?\berror: ", "", diagnostic)
    match answer.get("ended"):
        case None:
            from_passes = answer["begin"] != "source" and diagnostic
            kind, message = "compile-error", diagnostic if from_passes else answer["error"]
            if refused := re.search(r"^ptxas .*?\b(?:error|fatal) *: (.*)", answer["error"], re.MULTILINE):
                message = f"ptxas refuses the PTX: {refused[1]}"  # the rest names temporary files
            if message.startswith("Assertion `"):  # newer releases catch their own abort
                kind = "compiler-crash"
        case "time":
            kind, message = (
                "compiler-hang",
                f"the compiler was still running after {answer['stopped_at'][0]} CPU seconds",
            )
        case "memory":
            kind, message = "compiler-hang", f"the compiler grew past {answer['stopped_at'][1]} MB without finishing"
        case ending:
            kind, message = "compiler-crash", diagnostic or f"the compiler died: {ending}"
    return Failure(kind, answer["begin"], message.strip(), answer.get("pass"), place, tuple(answer.get("raised", ())))
