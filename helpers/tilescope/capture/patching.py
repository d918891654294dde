"""Temporary changes to torch and Triton, and the way back to the user's code from inside them."""

from __future__ import annotations

import contextlib
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from ..shell import cell_name

_MISSING = object()
_MACHINERY = (str(Path(__file__).parents[1]) + "/", str(Path(torch.__file__).parent) + "/", "<frozen")
_STANDARD = sysconfig.get_path("stdlib")


class Patches(contextlib.ExitStack):
    def set(self, owner: Any, name: str, value: Any) -> None:
        """Sets an attribute until the stack closes."""
        old = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)
        self.callback(*((delattr, owner, name) if old is _MISSING else (setattr, owner, name, old)))


def is_machinery(file: str) -> bool:
    return (
        file.startswith(_MACHINERY)
        or "/triton/runtime/" in file
        or (file.startswith(_STANDARD) and "-packages/" not in file)
    )


def caller() -> tuple[str, int] | None:
    """The innermost line that is neither ours, torch's nor the standard library's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_machinery(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is not None and "/IPython/" in frame.f_code.co_filename:  # it displays a value, on a cell's behalf
        while frame is not None and not cell_name(frame.f_code.co_filename):
            frame = frame.f_back
    return frame and (frame.f_code.co_filename, frame.f_lineno)
