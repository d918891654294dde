"""Find the faulty line of a Triton kernel by executing the compiler's IR on a CPU.

These names, and those of `tilescope.report`, are the public interface. Every other module may change.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from . import render  # noqa: F401  (lets results display themselves)
from .core.errors import needing_triton as _needing_triton

if TYPE_CHECKING:
    from .core.errors import TilescopeError
    from .core.findings import Finding, Report
    from .core.launch import Launch
    from .core.limits import Limits
    from .gpu.recordings import Recordings
    from .toolchain.compiler import compile
    from .toolchain.releases import RELEASES
    from .workflows.checking import check, checking
    from .workflows.explain.explaining import explain
    from .workflows.new.writing import new
    from .workflows.recording import record
    from .workflows.reduce.reducing import reduce
    from .workflows.running import run
    from .workflows.sweep.sweeping import sweep
    from .workflows.tracing import trace
    from .workflows.verifying import verify

__all__ = [
    "RELEASES", "Finding", "Launch", "Limits", "Recordings", "Report", "TilescopeError",
    "check", "checking", "compile", "explain", "new", "record", "reduce", "run", "sweep", "trace", "verify",
]  # fmt: skip

# Imported on first use, so that `tilescope --help` and the compiler's workers need neither torch nor Numba.
_HOMES = {
    "core.errors": ("TilescopeError",),
    "core.findings": ("Finding", "Report"),
    "core.launch": ("Launch",),
    "core.limits": ("Limits",),
    "toolchain.compiler": ("compile",),
    "toolchain.releases": ("RELEASES",),
    "gpu.recordings": ("Recordings",),
    "workflows.checking": ("check", "checking"),
    "workflows.explain.explaining": ("explain",),
    "workflows.new.writing": ("new",),
    "workflows.recording": ("record",),
    "workflows.reduce.reducing": ("reduce",),
    "workflows.running": ("run",),
    "workflows.sweep.sweeping": ("sweep",),
    "workflows.tracing": ("trace",),
    "workflows.verifying": ("verify",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            with _needing_triton():
                return getattr(importlib.import_module(f".{home}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext tilescope`."""
    with _needing_triton():
        from .session.extension import load

    load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from .session.extension import unload

    unload()
