"""Declares the hooks by which a command extends a session."""

from __future__ import annotations

from typing import Any

from ..machine.memory import Memory
from ..model.comparison import Comparison
from ..model.launch import Launch
from ..toolchain.compiler import Compiled


class Plugin:
    """Is told of a session's launches and comparisons. Override some hooks, and add it to `Session.plugins`."""

    def on_launch(self, launch: Launch) -> None:
        """Called before a launch, while its tensors still hold its inputs."""

    def execute(self, launch: Launch, memory: Memory) -> Compiled | None:
        """Executes the launch in place of the checks, and gives its compile. With None, the checks run as usual."""
        return None

    def on_launch_end(self, launch: Launch, compiled: Compiled | None, raised: bool) -> None:
        """Called after a launch, even one that `raised` into the script. `compiled` is None if it did not get far."""

    def on_comparison(self, comparison: Comparison) -> None:
        """Called when the script compares a kernel's result with another value."""

    def on_assertion_failure(self, comparison: Comparison) -> None:
        """Called when an exception has been traced to a comparison, which `on_comparison` has had already."""

    def result(self) -> Any:
        """Gives what the plugin has gathered. A job sends it to the process that asked, so it must pickle."""
        return None
