"""Python imports this as it starts, in any process that a checked script runs. It notes a use of the GPU there.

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


def _watch(module: Any, inner: str, name: str, deed: str) -> None:
    owner = getattr(module, inner, None) if inner else module
    if (real := getattr(owner, name, None)) is None:
        return

    @functools.wraps(real)
    def noted(*args: Any, **kwargs: Any) -> Any:
        _note(deed)
        return real(*args, **kwargs)

    setattr(owner, name, noted)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name in _WATCHED else None
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                _watch(module, *_WATCHED[name])

            spec.loader.exec_module = execute_and_watch
        return spec


def _start() -> None:
    if "TILESCOPE_CHILD_NOTES" in os.environ:
        sys.meta_path.insert(0, _Finder())
    sys.path[:] = [folder for folder in sys.path if not folder.endswith(os.path.join("capture", "child_site"))]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden is not None and hidden.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(module)


if __name__ == "sitecustomize":
    _start()
