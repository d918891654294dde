"""Find the faulty line of a Triton kernel by executing the compiler's IR on a CPU.

These names, and those of `tilescope.report`, are the public interface. Every other module may change.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .capture.api import check, checking
    from .checks.findings import Finding, Report
    from .errors import TilescopeError
    from .gpu.recordings import Recordings
    from .gpu.refresh import record
    from .isolate.reducing import reduce
    from .isolate.sweeping import sweep
    from .launch import Launch
    from .limits import Limits
    from .machine.running import run
    from .report.investigation import new
    from .report.verifying import verify
    from .toolchain.compiler import compile
    from .toolchain.releases import RELEASES

__all__ = [
    "RELEASES", "Finding", "Launch", "Limits", "Recordings", "Report", "TilescopeError",
    "check", "checking", "compile", "new", "record", "reduce", "run", "sweep", "verify",
]  # fmt: skip

# Imported on first use, so that `tilescope --help` and the compiler's workers need neither torch nor Numba.
_HOMES = {
    "capture.api": ("check", "checking"),
    "checks.findings": ("Finding", "Report"),
    "errors": ("TilescopeError",),
    "gpu.recordings": ("Recordings",),
    "gpu.refresh": ("record",),
    "isolate.reducing": ("reduce",),
    "isolate.sweeping": ("sweep",),
    "launch": ("Launch",),
    "limits": ("Limits",),
    "machine.running": ("run",),
    "report.investigation": ("new",),
    "report.verifying": ("verify",),
    "toolchain.compiler": ("compile",),
    "toolchain.releases": ("RELEASES",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{home}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext tilescope`."""
    from .capture.extension import load

    load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from .capture.extension import unload

    unload()
