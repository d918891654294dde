"""Finds the user's own frames on the stack, among ours and torch's."""

from __future__ import annotations

import functools
import sys
import sysconfig
from pathlib import Path
from types import FrameType

import torch

from .ipython import cell_name

_MACHINERY = (str(Path(__file__).parents[1]) + "/", str(Path(torch.__file__).parent) + "/", "<frozen")
_STANDARD = sysconfig.get_path("stdlib")
_HARNESSES = ("/triton/testing.py", "/numpy/", "/_pytest/", "/pluggy/", "/IPython/", "/ipykernel/")


def is_machinery(file: str) -> bool:
    return (
        file.startswith(_MACHINERY)
        or "/triton/runtime/" in file
        or file.endswith("/triton/compiler/compiler.py")  # it launches what `triton.compile` gave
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


@functools.lru_cache(maxsize=1024)
def is_users(file: str) -> bool:
    """Neither machinery, nor a library that compares values or runs tests and cells."""
    return not is_machinery(file) and not any(part in file for part in _HARNESSES)


def user_stack() -> list[tuple[str, int]]:
    """The user's frames, innermost first, up to the script, cell or test that is being run."""
    stack = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if is_users(code.co_filename):
            stack.append((code.co_filename, frame.f_lineno))
        if stack and (code.co_name == "<module>" or "/_pytest/" in code.co_filename):
            break
        frame = frame.f_back
    return stack
