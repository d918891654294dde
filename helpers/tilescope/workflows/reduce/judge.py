"""Decides whether a blueprint still has the finding, by checking the very script that would be handed out."""

from __future__ import annotations

import contextlib
import io
import linecache
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...core.files import write_atomically
from ...core.findings import COMPILER_KINDS, Finding, Report
from ...core.launch import Launch
from ...core.outcome import as_array
from ...core.settings import Settings
from ...machine.access import Access
from ...machine.events import Listener
from ...session.script import run_script
from ...session.session import Session
from ...toolchain.compiler import Compiled
from ..running import stored
from .blueprint import Blueprint


def signature(finding: Finding) -> tuple[str, ...]:
    """What must stay the same: the kind, the severity, and the message without its names and numbers."""
    if finding.kind == "compiler-hang":
        return finding.kind, finding.details["stage"]
    if finding.kind in COMPILER_KINDS:
        text = finding.details["diagnostic"]
        return finding.kind, finding.details["stage"], text if "Assertion" in text else re.sub(r"\d+", "", text)
    if finding.kind == "miscompile":
        return finding.kind, str(finding.details["pass"])
    tensor = finding.details.get("tensor")
    message = finding.message.replace(tensor, "") if tensor and len(tensor) > 3 else finding.message
    return finding.kind, finding.severity, *re.sub(r"\d+", "", message).split()[:3]


class Judge:
    def __init__(self, target: Finding, settings: Settings, folder: Path) -> None:
        self.target, self.settings, self.folder = target, settings, folder
        self.tolerated: set[str] | None = None  # the kinds that the first script had; no others may appear
        self.visible: bool | None = None  # whether a pipelining fault changed the first results; it must go on to
        self.finding = target  # as last seen
        self.tried = 0
        self._rejected: set[str] = set()

    def script(self, plan: Blueprint, about: str = "") -> str:
        return plan.script(about, self.target.kind == "pipeline", printing=self.target.kind == "miscompile")

    def accepts(self, plan: Blueprint) -> bool:
        text = self.script(plan)
        key = f"{self.settings.limits}{text}"
        if key in self._rejected:
            return False
        report, launches = self._check(text)
        same = [finding for finding in report.findings if signature(finding) == signature(self.target)]
        # A finding that ends the launch, as a failed assert does, is also the reason why the script stopped.
        gaps = [entry for entry in report.unchecked if not any(entry.reason.endswith(f.message) for f in same)]
        if not same or gaps or (self.tolerated is not None and not report.kinds <= self.tolerated):
            self._rejected.add(key)
            return False
        if self.target.kind == "pipeline" and self.visible is not False:
            visible = _shows_in_results(*launches[-1])
            if self.visible and not visible:
                self._rejected.add(key)
                return False
            self.visible = visible
        self.finding, self.tolerated = same[0], report.kinds
        return True

    def _check(self, text: str) -> tuple[Report, list[tuple[Launch, Compiled]]]:
        self.tried += 1
        path, session = self.folder / f"candidate{self.tried}.py", Session(self.settings)
        launches: list[tuple[Launch, Compiled]] = []

        def observe(launch: Launch, check: Callable[[], Any]) -> Any:
            before = launch.copy()
            launches.append((before, check()))
            return launches[-1][1]

        if self.target.kind == "pipeline":
            session.observer = observe
        write_atomically(path, text)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            run_script(session, path, (), lambda: 2)
        path.unlink()
        linecache.cache.pop(str(path), None)
        return session.report, launches


class _Collisions(Listener):
    found = False

    def accessing(self, access: Access) -> None:
        if access.kind == "store":
            addresses = access.full(access.index)[access.full(access.mask)]
            self.found |= len(np.unique(addresses)) < len(addresses)


def _shows_in_results(launch: Launch, compiled: Compiled) -> bool:
    """Whether some legal schedule changes the output. Lanes that store to one address would change it anyway."""
    collisions = _Collisions()
    right = stored(launch, compiled, "ttir", "earliest", None, collisions)
    return not collisions.found and any(
        not np.allclose(as_array(right[name]), as_array(tensor), 0.02, 0.02, equal_nan=True)
        for schedule in ("mixed", "latest")
        for name, tensor in stored(launch, compiled, "ttgir", schedule, None).items()
    )
