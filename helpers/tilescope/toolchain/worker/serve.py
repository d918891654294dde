"""Reads one request a line from standard input, and answers each with a stream of events.

Each compile runs in a fork, so a crash or a corrupt heap costs no restart. Every stage is sent as soon as it
exists, so that the parent has the IR up to a crash or a hang.
"""

from __future__ import annotations

import base64
import contextlib
import ctypes
import functools
import gc
import io
import json
import os
import re
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the compiler prints goes to the log
    from . import frontends  # imports Triton: a failure here is no compile error

    frontends.warm_up()
    gc.freeze()  # a collection in a fork would copy every page that it looks at

    def answer(request: Any) -> None:
        os.environ.update(request["environment"])
        for event in _compile(request):
            print(json.dumps({**event, "pid": os.getpid()}), file=channel, flush=True)
        sys.stdout.flush()

    for request in map(json.loads, sys.stdin):
        server, status = os.getpid(), 0
        if not request["fork"]:
            answer(request)
            for name in request["environment"]:
                os.environ.pop(name, None)
        elif (compiler := os.fork()) == 0:
            try:
                _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
                if os.getppid() == server:
                    answer(request)
                os._exit(0)
            finally:
                os._exit(1)
        else:
            status = os.waitstatus_to_exitcode(os.waitpid(compiler, 0)[1])
        print("\n" + json.dumps({"status": status}), file=channel, flush=True)  # it may have died in mid-line


def _compile(request: Any) -> Iterator[dict[str, Any]]:
    from .frontends import VERSION, NoBackend, pipeline
    from .rebuild import Rebuilder

    rebuilder = None
    yield {"begin": "source"}
    try:
        rebuilder = Rebuilder(request["functions"], request["path"])
        plan = pipeline(request, rebuilder)
        yield {"unknown_options": [name for name in plan.unknown_options if name not in request["params"]]}
        module, ptx, source = None, "", ""
        if request["each_pass"]:
            yield from _each_pass(plan)
        for name, step in () if request["each_pass"] else plan.steps.items():
            yield {"begin": name}
            print("Stage begins", file=sys.stderr, flush=True)
            printed = io.StringIO()
            try:
                with contextlib.redirect_stdout(printed if name == "source" else sys.stdout):
                    module = step(module)
            finally:  # what `tl.static_print` said matters most before a failure
                if printed.getvalue():
                    yield {"printed": printed.getvalue()}
            if name == "ttgir" and request["ttgir"] is not None:
                Path("edited.ttgir").write_text(request["ttgir"])
                module = plan.parse(Path("edited.ttgir"))
            if isinstance(module, bytes):
                yield {"binary": base64.b64encode(module).decode()}
                yield from _inspect_binary(ptx, module, request["until"] == "sass")
            elif isinstance(module, str):
                ptx = module if name == "ptx" else ptx
                yield {"stage": name, "text": module}
            elif name == "source":
                source = module.str()
            else:
                text = module.str()
                yield {"stage": name, "text": text, "generic": _generic(plan, text, functools.partial(plan.make, name))}
            if name == request["until"]:
                break
        if source and VERSION >= (3, 0) and "ttir" in plan.steps and request["until"] != "ttir":
            yield _unoptimised(plan, source)
    except NoBackend as error:
        yield {"done": True, "unsupported": str(error)}
    except Exception as error:
        yield {"done": True, "raised": list(_chain(error)), **_explain(error, rebuilder)}
    else:
        simple = {key: value for key, value in plan.metadata.items() if isinstance(value, int | str)}
        yield {"done": True, "metadata": {**simple, "tensordesc_meta": plan.metadata.get("tensordesc_meta") or []}}


def _unoptimised(plan: Any, source: str) -> dict[str, Any]:
    """The stage `source`. The front end is slow, so its result is read back where that is possible."""
    from .passes import unoptimised

    os.environ.pop("TRITON_REPRODUCER_PATH", None)  # these passes are ours, and would overwrite the compiler's
    Path("source.mlir").write_text(source)
    try:
        module = plan.parse(Path("source.mlir"))
    except (RuntimeError, AttributeError):
        module = plan.make("source")
    text = unoptimised(plan.steps["ttir"], module).str()
    return {"stage": "source", "text": text, "generic": _generic(plan, text)}


def _each_pass(plan: Any) -> Iterator[dict[str, Any]]:
    """A stage "NUMBER STAGE PASS" for each pass that changes the IR, and `source`."""
    from .passes import dumped

    given: list[tuple[str, str, str]] = []
    module = plan.make("source")
    source = module.str()
    for stage in ("ttir", "ttgir"):
        with dumped() as dumps:
            module = plan.steps[stage](module)
        given += [(stage, name, text) for name, text in dumps]
    first = next((i for i, (_, name, _) in enumerate(given) if "Combine" in name), len(given))
    results = [text for _, _, text in given[1:]] + [module.str()] if given else []
    for number, ((stage, name, before), after) in enumerate(zip(given, results)):
        if number >= first and before.strip() != after.strip():
            yield {"stage": f"{number} {stage} {name}", "text": after, "generic": _generic(plan, after)}
    with dumped():
        event = _unoptimised(plan, source)
    yield event


def _inspect_binary(ptx: str, cubin: bytes, disassemble: bool) -> Iterator[dict[str, Any]]:
    """What the assembler said of warp-group dots, which Triton throws away; and on request the machine code."""
    import triton

    from .frontends import assembler

    tools = {path.name: str(path) for path in Path(triton.__file__).parent.glob("*/*/bin/*")}
    target = re.search(r"^\.target (\w+)", ptx, re.MULTILINE)
    commands = {}
    if target and "wgmma" in ptx and (ptxas := assembler(int(target[1][3:].rstrip("af"))) or tools.get("ptxas")):
        Path("kernel.ptx").write_text(ptx)
        commands["ptxas"] = [ptxas, "-v", f"--gpu-name={target[1]}", "kernel.ptx", "-o", "again.cubin"]
    if target and disassemble and "nvdisasm" in tools:
        Path("kernel.cubin").write_bytes(cubin)
        commands["sass"] = [tools["nvdisasm"], "-c", "kernel.cubin"]
    for stage, command in commands.items():
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        yield {"stage": stage, "text": re.sub(r" +/\*[0-9a-f]{4,}\*/ +", "", done.stdout)}


def _generic(plan: Any, text: str, remake: Callable[[], Any] | None = None) -> str | None:
    """The module in MLIR's generic form, which one small parser can read for every op and release.

    The wheels have no flag for it. But MLIR falls back to it when a module fails to verify, and an attribute with no
    dialect prefix makes a copy fail. Where Triton cannot parse what it printed (in 3.6, a shared layout of
    rank 5 over two CTAs), the copy comes from `remake`.
    """
    from .frontends import VERSION, ir

    if VERSION < (2, 1):  # this MLIR prints without verifying
        return None
    Path("copy.mlir").write_text(text)
    try:
        copy = plan.parse(Path("copy.mlir"))
    except RuntimeError:
        if remake is None:
            return None
        copy = remake()
    copy.set_attr("generic", ir.builder(copy.context).get_bool_attr(True))
    return str(copy.str())


def _chain(error: BaseException | None) -> Iterator[dict[str, Any]]:
    """The error and its causes, for `raising.py`."""
    while error is not None:
        by = "__cause__" if error.__suppress_context__ else "__context__"
        link: dict[str, Any] = {
            "types": [[kind.__module__, kind.__name__] for kind in type(error).__mro__],
            "text": str(error),
            "fields": {name: value for name, value in vars(error).items() if isinstance(value, int | str | None)},
            "by": by,
        }
        if (node := getattr(error, "node", None)) is not None:
            link["node"] = {name: getattr(node, name) for name in ("lineno", "col_offset") if hasattr(node, name)}
        yield link
        error = getattr(error, by)


def _explain(error: BaseException, rebuilder: Any) -> dict[str, Any]:
    """The innermost cause of an error, and the innermost place in the user's functions that led to it."""
    files = {f.src: f.fn.__code__.co_filename for f in getattr(rebuilder, "functions", []) if hasattr(f, "src")}
    place = None
    kinds = []
    while True:
        kinds.append(type(error).__name__)
        source, node = getattr(error, "src", None), getattr(error, "node", None)
        if source in files and hasattr(node, "lineno"):
            place = [files[source], getattr(node, "lineno", 1)]
        inner = error.__cause__ or (error.__context__ if node is not None else None)
        if inner is None:
            break
        error = inner
    message = getattr(error, "error_message", None) or f"{type(error).__name__}: {error}"
    for name, kind in getattr(rebuilder, "opaque", {}).items():
        if f"{name} is not defined" in message:
            return {"unsupported": f"the global {name} (a {kind}) cannot be sent to the compiler"}
    if "CompileTimeAssertionFailure" in kinds:
        message = f"static assertion failed: {getattr(error, 'error_message', '')}".rstrip(": ")
    return {"error": message, "place": place}
