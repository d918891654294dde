"""Python imports this as it starts, in any process that a checked script runs. It has that process checked, if it can,
and otherwise notes a use of the GPU there. Under `tilescope save`, it has the process watched.

That Python may be another one, without tilescope, and may never import torch. So this uses the standard library alone.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
from typing import Any

_WATCHED = {
    "torch.cuda": ("", "_lazy_init", "asked for the GPU"),
    "triton.runtime.jit": ("JITFunction", "run", "launched a kernel"),
    "triton.runtime.interpreter": ("InterpretedFunction", "run", "launched a kernel"),
}


@functools.lru_cache(None)
def _note(deed: str) -> None:
    checker, _, path = os.environ.get("TILESCOPE_CHILD_NOTES", "").partition(":")
    if path and checker != str(os.getpid()):  # else this process has a check of its own
        with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
            file.write(json.dumps({"deed": deed}).encode() + b"\n")


_saving: list[bool] = []


def _save_too() -> None:
    """Under `tilescope save`, has this process watched from its first use of the GPU."""
    if "TILESCOPE_SAVING" in os.environ and not _saving and importlib.util.find_spec("tilescope"):
        _saving.append(True)
        importlib.import_module("tilescope.commands.save.command").join()


def _watch(module: Any, inner: str, name: str, deed: str) -> None:
    owner = getattr(module, inner, None) if inner else module
    if (real := getattr(owner, name, None)) is None:
        return

    @functools.wraps(real)
    def noted(*args: Any, **kwargs: Any) -> Any:
        _note(deed)
        _save_too()
        return real(*args, **kwargs)

    setattr(owner, name, noted)


def _join() -> None:
    """Only the checker's own Python can. What `multiprocessing` starts is handed tensors that seem to be on the CPU."""
    checker, _, path = os.environ.get("TILESCOPE_CHILD_NOTES", "").partition(":")
    loading = (name for name, module in list(sys.modules.items()) if _is_loading(module))
    if checker == str(os.getpid()) or "tilescope" in sys.modules or any(name.startswith("torch") for name in loading):
        return
    if "--multiprocessing-fork" in getattr(sys, "orig_argv", ()) or not importlib.util.find_spec("tilescope"):
        return
    with contextlib.suppress(OSError), open(os.path.join(os.path.dirname(path), "prefix"), "rb") as file:
        if file.read() == os.fsencode(sys.prefix):
            importlib.import_module("tilescope.session.child").join(path)
            _save_too()


def _is_loading(module: Any) -> bool:
    return bool(getattr(getattr(module, "__dict__", {}).get("__spec__"), "_initializing", False))


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name in (*_WATCHED, "triton") else None
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                _join() if name == "triton" else _watch(module, *_WATCHED[name])

            spec.loader.exec_module = execute_and_watch
        return spec


def _start() -> None:
    if "TILESCOPE_CHILD_NOTES" in os.environ or "TILESCOPE_SAVING" in os.environ:
        sys.meta_path.insert(0, _Finder())
    sys.path[:] = [folder for folder in sys.path if not folder.endswith(os.path.join("subprocesses", "child_site"))]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden is not None and hidden.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(module)


if __name__ == "sitecustomize":
    _start()
