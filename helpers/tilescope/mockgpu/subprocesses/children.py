"""Collects what child processes did with the GPU. They append lines of JSON to one shared file."""

from __future__ import annotations

import json
import os
import pickle
import sys
from pathlib import Path
from typing import Any

from ...model.options import Settings
from ...util.files import temporary_folder
from ...util.patching import Patches
from ...util.process import CHILD_NOTES

SETTINGS = "settings"  # a file beside the notes
SITE = Path(__file__).with_name("child_site")


def tell(notes: Path, note: dict[str, Any]) -> None:
    with notes.open("ab", buffering=0) as file:
        file.write(json.dumps(note).encode() + b"\n")


class Children:
    """The parent's end of that file."""

    def __init__(self, patches: Patches, settings: Settings) -> None:
        self._pid, self._read = os.getpid(), 0
        self.folder = str(patches.enter_context(temporary_folder()))
        self._notes = Path(self.folder, "notes")
        self._notes.touch()
        self._notes.with_name(SETTINGS).write_bytes(pickle.dumps(settings))
        self._notes.with_name("prefix").write_bytes(os.fsencode(sys.prefix))
        patches.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")])))
        patches.setenv(CHILD_NOTES, f"{self._pid}:{self._notes}")

    @property
    def in_a_fork(self) -> bool:
        return os.getpid() != self._pid

    def tell(self, note: dict[str, Any]) -> None:
        tell(self._notes, note)

    def news(self) -> list[dict[str, Any]]:
        """The notes that have come since the last call."""
        if self.in_a_fork or not self._notes.exists():
            return []
        with self._notes.open("rb") as file:
            file.seek(self._read)
            *lines, _ = file.read().split(b"\n")
        self._read += sum(len(line) + 1 for line in lines)
        return [json.loads(line) for line in lines]
