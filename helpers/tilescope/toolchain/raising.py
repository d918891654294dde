"""Raises, in the script's process, the exception that the compiler raised in its own."""

from __future__ import annotations

import ast
import functools
import importlib
from collections.abc import Sequence
from typing import Any

import triton

from ..util.errors import KernelFailed

Link = dict[str, Any]  # one exception of a chain, as `worker/serve.py` writes it down


def as_raised(chain: Sequence[Link], summary: str) -> Exception:
    """It has Triton's type, words, source and causes, and is a KernelFailed too. A crash or a hang has no chain."""
    if not chain:
        return KernelFailed(summary)
    error = _revive(list(chain), True)
    vars(error)["__notes__"] = [summary]
    return error


def out_of_shared_memory(required: int, limit: int) -> Link:
    """Triton raises this one as it loads the binary."""
    error = triton.OutOfResources(required, limit, "shared memory")
    return {"types": [["triton", "OutOfResources"]], "text": str(error), "fields": vars(error)}


def _revive(chain: list[Link], outermost: bool) -> Exception:
    link, *causes = chain
    kind = _stand_in(_known(link["types"]), outermost)
    error = kind.__new__(kind)  # constructors differ between types, and between releases
    error.args = (link["text"],)
    vars(error).update(link["fields"], revived_from=(chain, outermost))
    if "node" in link:
        vars(error)["node"] = ast.Pass(**link["node"])
    if causes:
        setattr(error, link["by"], _revive(causes, False))
    return error


def _known(types: list[list[str]]) -> Any:
    """The nearest of its types that the installed Triton has. Releases move them about."""
    for module, name in types:
        for home in (module, "triton.compiler.errors", "triton"):
            if home.partition(".")[0] not in ("triton", "builtins"):
                continue
            try:
                found = getattr(importlib.import_module(home), name)
            except (ImportError, AttributeError):
                continue
            if isinstance(found, type) and issubclass(found, Exception):
                return found
    return Exception


@functools.cache
def _stand_in(kind: type[Exception], failed: bool) -> type[Exception]:
    bases = (kind,) if not failed else (KernelFailed,) if issubclass(KernelFailed, kind) else (kind, KernelFailed)
    members = {
        "__module__": kind.__module__,
        "__str__": lambda error: error.args[0],
        "__reduce__": lambda error: (_revive, error.revived_from),
    }
    return type(kind.__name__, bases, members)
