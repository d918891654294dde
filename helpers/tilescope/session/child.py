"""Opens a session in a Python that a checked script has started, and reports its findings to the parent."""

from __future__ import annotations

import atexit
import os
import pickle
import sys
from pathlib import Path

from ..mockgpu.subprocesses.children import SETTINGS, tell
from ..model.launch import Launch
from .plugins import Plugin
from .session import Session


class _Announcer(Plugin):
    """Tells the parent at the first launch that a report is due, so that a child that dies never reads as clean."""

    def __init__(self, notes: Path) -> None:
        self.notes, self.pid, self.launched = notes, os.getpid(), False

    def on_launch(self, launch: Launch) -> None:
        if not self.launched:
            self.launched = True
            tell(self.notes, {"owes": self.pid})


def join(notes: str) -> None:
    """Opens the child's session, for `child_site`. It is resident, so that the child's own check can take over."""
    path, pid = Path(notes), os.getpid()
    session = Session(pickle.loads(path.with_name(SETTINGS).read_bytes()), resident=True)
    session.plugins.append(announcer := _Announcer(path))

    def leave() -> None:
        if os.getpid() != pid:
            return
        if announcer.launched and (error := getattr(sys, "last_value", None)) is not None:
            session.ended_by("a child process", error)
        session.resident = False  # nobody will look at its tensors again
        session.__exit__()
        if path.exists():
            tell(path, {"paid": pid, "report": session.report.to_json()})

    session.__enter__()
    atexit.register(leave)
