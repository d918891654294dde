"""Keeps a script that is run as an experiment from writing files."""

from __future__ import annotations

import builtins
import io
import os
import sys
from typing import Any

import numpy as np
import torch

from ..core.callers import is_machinery
from .patching import Patches


def discard_writes(patches: Patches) -> None:
    """An edited script must not overwrite the user's files with its results."""
    really_open = io.open

    def guarded(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        frame: Any = sys._getframe(1)
        while frame.f_back and is_machinery(frame.f_code.co_filename) and "/tilescope/" not in frame.f_code.co_filename:
            frame = frame.f_back
        ours = any(part in frame.f_code.co_filename for part in ("/tilescope/", "/numba/", "/_pytest/"))
        keep = ours or isinstance(file, int) or not set(mode) & set("wax+")
        return really_open(file if keep else os.devnull, mode if keep else mode.replace("x", "w"), *args, **kwargs)

    for owner in (builtins, io):
        patches.set(owner, "open", guarded)
    for owner, name in ((torch, "save"), (np, "save"), (np, "savez")):
        patches.set(owner, name, lambda *args, **kwargs: None)
