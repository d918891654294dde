"""Defines which findings a project has turned off."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from ..util.files import in_packages
from .baseline import Baseline
from .diagnostics import Diagnostic


@dataclass(frozen=True)
class Waivers:
    """Says whether the settings ignore a diagnostic, or the baseline accepts it."""

    kinds: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # patterns of files or folders: from `root`, from site-packages, or absolute
    root: Path = field(default_factory=Path)
    baseline: Baseline | None = None
    # While this is true the baseline accepts nothing, as for a test that is expected to fail.
    needs_findings: Callable[[], bool] = field(default=bool, compare=False)

    def ignores(self, diagnostic: Diagnostic) -> bool:
        """By its own line alone: a fault in the user's code may well involve a line of a library."""
        return diagnostic.kind in self.kinds or any(
            self._covers(pattern, diagnostic.places[0][0][0]) for pattern in self.paths
        )

    def accepts(self, diagnostic: Diagnostic) -> bool:
        return self.baseline is not None and not self.needs_findings() and self.baseline.accepts(diagnostic)

    def _covers(self, pattern: str, file: str) -> bool:
        pattern = os.path.normpath(pattern)
        spellings = {pattern, pattern.replace("**/", "")}  # which also stands for no folder at all
        names = [os.path.relpath(os.path.realpath(file), self.root.resolve()), in_packages(file)]
        if os.path.isabs(pattern):
            names = [os.path.abspath(file)]
        return any(fnmatchcase(name, p + below) for name in names if name for p in spellings for below in ("", "/*"))
