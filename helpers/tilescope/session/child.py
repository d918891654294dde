"""A Python that a checked script starts gets a session of its own as it imports Triton, and reports to its parent."""

from __future__ import annotations

import atexit
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..mockgpu.subprocesses.children import SETTINGS, tell
from ..model.launch import Launch
from .session import Session


def join(notes: str) -> None:
    """Opens the child's session, for `child_site`. It is resident, so that the child's own check can take over."""
    path, pid, launched = Path(notes), os.getpid(), False
    session = Session(pickle.loads(path.with_name(SETTINGS).read_bytes()), resident=True)

    def observe(launch: Launch, check: Callable[[], Any]) -> Any:
        nonlocal launched
        if not launched:  # should it never report, that must not read as clean
            launched = True
            tell(path, {"owes": pid})
        return check()

    def leave() -> None:
        if os.getpid() != pid:
            return
        if launched and (error := getattr(sys, "last_value", None)) is not None:
            session.ended_by("a child process", error)
        session.resident = False  # nobody will look at its tensors again
        session.__exit__()
        if path.exists():
            tell(path, {"paid": pid, "report": session.report.to_json()})

    session.observer = observe
    session.__enter__()
    atexit.register(leave)
