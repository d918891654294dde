"""Defines the base class of the checks that listen to a launch."""

from __future__ import annotations

from dataclasses import dataclass

from ..machine.events import Listener
from ..machine.execution import Execution
from ..sanitizer.diagnostic_log import DiagnosticLog


@dataclass(eq=False)
class Check(Listener):
    """Listens to one launch, and notes what is wrong with it in `diagnostics`. Each launch gets a new instance.

    A check that needs more is a dataclass with further fields, such as `taints: Taints`. Each field receives the
    analysis of that name from `session.context.Context`.
    """

    execution: Execution
    diagnostics: DiagnosticLog

    def __post_init__(self) -> None:
        """Sets up the check's own state, before the launch is executed."""

    def follow_up(self) -> None:
        """Runs after a launch that ended. It may execute the launch again, through `Reruns`."""

    def finish(self) -> None:
        """Runs last of all, even if the launch stopped short."""
