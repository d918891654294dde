"""Starts child processes that never outlive us."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

CHILD_NOTES = "TILESCOPE_CHILD_NOTES"  # where the children of a checked script report; ours are none of those
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


def cores() -> int:
    return len(os.sched_getaffinity(0))


@contextlib.contextmanager
def child(command: Sequence[str], **settings: Any) -> Iterator[subprocess.Popen[Any]]:
    """A process in a group of its own. The group is killed on leaving; the process also if we are killed."""
    settings.setdefault("stdin", subprocess.DEVNULL)
    settings["env"] = {key: value for key, value in (settings.get("env") or os.environ).items() if key != CHILD_NOTES}
    process = subprocess.Popen(command, start_new_session=True, preexec_fn=_die_with_parent, **settings)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            with contextlib.suppress(OSError):
                pipe.close()


def unattended(**more: str) -> dict[str, str]:
    """The environment of a child that runs the user's script: no progress, no windows and no colour."""
    kept = {name: value for name, value in os.environ.items() if name != "FORCE_COLOR"}
    return {**kept, "TILESCOPE_QUIET": "1", "MPLBACKEND": "agg", "NO_COLOR": "1", **more}


def python_running(module: str, *first_on_path: Path) -> list[str]:
    """The command that calls `module.main()`, wherever this package was imported from."""
    home = str(Path(__file__).parents[2])
    path = f"sys.path = {[str(folder) for folder in first_on_path]!r} + [p for p in sys.path if p] + [{home!r}]"
    imports = f"from {__name__} import lasting\nwith lasting(): from {module} import main"
    return [sys.executable, "-c", f"import sys; {path}; {imports}\nmain()"]


@contextlib.contextmanager
def lasting() -> Iterator[None]:
    """For a process's first imports. Collecting among the objects that they make takes a third of their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # else Triton's bindings report what was frozen as leaked
        gc.enable()


def how_it_ended(status: int) -> str:
    return f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"


def _die_with_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
