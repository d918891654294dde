"""Decides whether a reproducer still has the finding, by checking the very script that would be handed out."""

from __future__ import annotations

import linecache
import math
import re

import numpy as np

from ...model.findings import COMPILER_KINDS, Finding, Report
from ...model.launch import Launch
from ...model.options import Settings
from ...model.outcome import as_array
from ...runner.pool import Pool
from ...runner.python_text import Piece
from ...runner.script import rerun_script
from ...runner.subject import Script
from ...sanitizer.stores import Stores
from ...session.plugins import Plugin
from ...session.session import Session
from ...toolchain.compiler import Compiled, naming_passes
from ...util.numerics import PLAIN_TO_SEE
from ..run import stored
from .reproducer import Reproducer


def signature(finding: Finding) -> tuple[str, ...]:
    """Gives what a reduction must keep: the rule and the severity, or for the compiler's faults where it failed."""
    if finding.kind == "compiler-hang":
        return finding.kind, finding.details["stage"]
    if finding.kind in COMPILER_KINDS:
        text = finding.details["diagnostic"]
        return finding.kind, finding.details["stage"], text if "Assertion" in text else re.sub(r"\d+", "", text)
    if finding.kind == "miscompile":
        return finding.kind, str(finding.details["pass"])
    return finding.rule, finding.severity


class InterestingnessTest:
    """Accepts a candidate that has the target finding, and no kind of finding that the first candidate lacked."""

    def __init__(self, target: Finding, settings: Settings, pool: Pool) -> None:
        """`pool` holds a CandidateChecker."""
        self.target, self.settings, self._pool = target, settings, pool
        self.tolerated: set[str] | None = None  # the kinds that the first script had; no others may appear
        self.visible: bool | None = None  # whether a pipelining fault changed the first results; it must go on to
        self.finding = target  # as last seen
        self.tried = 0
        self._rejected: set[str] = set()

    def script(self, repro: Reproducer, about: str = "") -> str:
        return repro.script(about, self.target.kind == "pipeline", printing=self.target.kind == "miscompile")

    def accepts(self, repro: Reproducer) -> bool:
        text = self.script(repro)
        key = f"{self.settings.limits}{text}"
        if key in self._rejected:
            return False
        self.tried += 1
        report = self._pool.call("check", text, self.settings, self.target.kind == "pipeline") or Report("", "")
        same = [finding for finding in report.findings if signature(finding) == signature(self.target)]
        # A finding that ends the launch, as a failed assert does, is also the reason why the script stopped.
        gaps = [entry for entry in report.unchecked if not any(entry.reason.endswith(f.message) for f in same)]
        if not same or gaps or (self.tolerated is not None and not report.kinds <= self.tolerated):
            self._rejected.add(key)
            return False
        if self.target.kind == "pipeline" and self.visible is not False:
            visible = bool(self._pool.call("shows_in_results"))
            if self.visible and not visible:
                self._rejected.add(key)
                return False
            self.visible = visible
        self.finding, self.tolerated = same[0], report.kinds
        return True


class CandidateChecker(Plugin):
    """Checks candidates in a worker, since they may import the user's modules."""

    def __init__(self) -> None:
        naming_passes.set(False)
        self._checked = 0

    def check(self, text: str, settings: Settings, keep_the_launch: bool) -> Report:
        self._checked += 1
        name, session = f"candidate{self._checked}.py", Session(settings)
        session.plugins += [self] * keep_the_launch
        rerun_script(session, Script(name, None, (Piece(name, text),), text), ())
        linecache.cache.pop(name, None)
        return session.report

    def on_launch(self, launch: Launch) -> None:
        self._launch = launch.copy()

    def on_launch_end(self, launch: Launch, compiled: Compiled | None, raised: bool) -> None:
        self._compiled = compiled

    def shows_in_results(self) -> bool:
        return self._compiled is not None and _shows_in_results(self._launch, self._compiled)


def _shows_in_results(launch: Launch, compiled: Compiled) -> bool:
    """Whether some legal schedule changes the output. Lanes that store to one address would change it anyway."""
    stores = Stores(compiled.place, budget=math.inf)
    right = stored(launch, compiled, "ttir", "earliest", None, stores)
    written = (
        store.lanes()[0] for each in stores.by_storage.values() for store in each.stores if store.kind == "store"
    )
    return all(len(np.unique(index)) == len(index) for index in written) and any(
        PLAIN_TO_SEE.rejects(as_array(right[name]), as_array(tensor)).any()
        for schedule in ("mixed", "latest")
        for name, tensor in stored(launch, compiled, "ttgir", schedule, None).items()
    )
