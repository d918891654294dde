"""Check: what every kind of check has in common."""

from __future__ import annotations

from ..machine.events import Listener
from .context import Context


class Check(Listener):
    """Made anew for each launch, before it runs. It listens to the run, and notes diagnostics in its context."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.diagnostics, self.taints, self.examples = context.diagnostics, context.taints, context.examples

    def follow_up(self) -> None:
        """After a whole run. After `context.rewind()` it may execute the launch again, and must undo its stores."""

    def finish(self) -> None:
        """Last of all, even if the run stopped short."""
