"""Declares what the stand-ins for Inductor need from the session."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..torch.placement import Placement
from ..triton.autotuning import ConfigChecker
from ..triton.launches import Launcher


@dataclass(frozen=True)
class Hooks:
    """The parts of the session that generated code and its tracing use."""

    placement: Placement
    launcher: Launcher
    trials: ConfigChecker
    release: tuple[int, ...]  # of the Triton that compiles the kernels
    not_generated: Callable[[str], None]  # hears why some GPU work ran as torch's own ops


def in_brief(error: BaseException) -> str:
    while inner := getattr(error, "inner_exception", None):
        error = inner
    first = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first[:200]}"
