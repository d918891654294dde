"""Finds the outputs that a kernel left partly unwritten, and that a script keeps to its end without looking at them.

Unwritten elements may be padding, so this asks for more. The function that launched the kernel allocated the tensor and
handed it out, a variable of the script still holds it, and the script has looked at no value since.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from ...machine.execution import Execution
from ...model.source import Place
from ...sanitizer.shadow.memory import LastWrite, Shadows
from ...util.callers import is_machinery

_DEPTH = 6  # of containers within containers


def note_outputs(execution: Execution, shadows: Shadows) -> None:
    """After a launch, notes what it did with each tensor that still has doubtful elements."""
    launch = execution.launch
    for allocation in execution.memory.allocations.values():
        if allocation.storage is None or (shadow := shadows.shadow(allocation.storage)) is None:
            continue
        written = execution.usage.is_written(allocation)
        shadow.consumed |= execution.usage.is_read(allocation)
        if written and (shadow.writer or not math.prod(launch.grid)) and (frame := _launching_frame()):
            place = frame.f_code.co_filename, frame.f_lineno
            shadow.output = LastWrite(launch.name, launch.grid, place, shadows.looks, _holds(frame, shadow.allocated))


def _launching_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_machinery(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def _holds(frame: FrameType, place: Place | None) -> bool:
    """Whether the frame is that of a function which has this line."""
    code = frame.f_code
    if place is None or place[0] != code.co_filename or code.co_name == "<module>":
        return False
    return any(line == place[1] for *_, line in code.co_lines())


def kept_tensors(variables: dict[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    """Gives the tensors in these variables, also inside lists, tuples and dicts, each with an expression for it."""
    pending, seen = [(name, value, 0) for name, value in variables.items() if not name.startswith("_")], set()
    for name, value, depth in pending:
        if isinstance(value, torch.Tensor):
            yield name, value
        elif isinstance(value, dict | list | tuple) and depth < _DEPTH and id(value) not in seen:
            seen.add(id(value))
            items = value.items() if isinstance(value, dict) else enumerate(value)
            wanted = (torch.Tensor, dict, list, tuple)
            pending += [(f"{name}[{key!r}]", item, depth + 1) for key, item in items if isinstance(item, wanted)]
