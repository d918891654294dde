"""Find the faulty line of a Triton kernel by executing the compiler's IR on a CPU.

These names, and those of `tilescope.report`, are the public interface. Every other module may change.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from . import render  # noqa: F401  (lets results display themselves)
from .util.errors import needing_triton as _needing_triton

if TYPE_CHECKING:
    from .commands.check.command import check, checking
    from .commands.explain.command import explain
    from .commands.new.command import new
    from .commands.record import record
    from .commands.reduce.command import reduce
    from .commands.run import run
    from .commands.sweep.command import sweep
    from .commands.trace import trace
    from .commands.verify import verify
    from .gpu.recordings import Recordings
    from .model.findings import Finding, Report
    from .model.launch import Launch
    from .model.limits import Limits
    from .toolchain.compiler import compile
    from .toolchain.releases import RELEASES
    from .util.errors import TilescopeError

__all__ = [
    "RELEASES", "Finding", "Launch", "Limits", "Recordings", "Report", "TilescopeError",
    "check", "checking", "compile", "explain", "new", "record", "reduce", "run", "sweep", "trace", "verify",
]  # fmt: skip

# Imported on first use, so that `tilescope --help` and the compiler's workers need neither torch nor Numba.
_HOMES = {
    "util.errors": ("TilescopeError",),
    "model.findings": ("Finding", "Report"),
    "model.launch": ("Launch",),
    "model.limits": ("Limits",),
    "toolchain.compiler": ("compile",),
    "toolchain.releases": ("RELEASES",),
    "gpu.recordings": ("Recordings",),
    "commands.check.command": ("check", "checking"),
    "commands.explain.command": ("explain",),
    "commands.new.command": ("new",),
    "commands.record": ("record",),
    "commands.reduce.command": ("reduce",),
    "commands.run": ("run",),
    "commands.sweep.command": ("sweep",),
    "commands.trace": ("trace",),
    "commands.verify": ("verify",),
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
