"""Session: while it is open, torch has a pretended GPU and every kernel launch is checked."""

from __future__ import annotations

import dataclasses
import math
import threading
import traceback
from collections.abc import Callable
from typing import Any

from ..capture.autotuning import intercept_tuning
from ..capture.cuda_api import pretend_gpu
from ..capture.kernels import intercept
from ..capture.patching import Patches
from ..capture.placement import Placement
from ..checks.uninitialised.in_torch import TorchFlow
from ..core.errors import KernelFailed, TilescopeError
from ..core.findings import Report, Unchecked
from ..core.launch import Launch, map_leaves
from ..core.progress import Progress
from ..core.settings import Settings
from ..core.tensors import unobserved
from ..machine.memory import Memory
from ..toolchain import releases, targets
from ..toolchain.compiler import Compiled, compile
from .device import Device
from .examine import examine
from .tuning import Trials
from .verdict import Verdict

# Wraps the check of each launch: called with the launch, and a function that checks it.
Observer = Callable[[Launch, Callable[[], Any]], Any]


class Session:
    active: Session | None = None

    def __init__(self, settings: Settings, device: Device | None = None, resident: bool = False) -> None:
        """A `resident` session stays open between a notebook's cells, and steps aside for any other."""
        device = device or Device()
        self.settings, self.resident = settings, resident
        self.target = targets.target(settings.arch)
        self.verdict = Verdict(Report(releases.resolve(settings.triton), self.target.name))
        self.shadows = device.shadows
        self.placement = Placement(TorchFlow(self.shadows), device.storages)
        self.progress = Progress("", patience=math.inf)  # until `count_launches`
        self.observer: Observer = lambda launch, check: check()
        self.lock = threading.RLock()  # threads take turns, as on one stream
        self.warned_of_timing = False
        self._trials = Trials(self)
        self._patches = Patches()

    @property
    def report(self) -> Report:
        return self.verdict.report

    def __enter__(self) -> Session:
        outer = Session.active
        if outer is not None and not outer.resident:
            raise TilescopeError("a check is already running in this process")
        with self._patches as patches:
            if outer is not None:
                outer.__exit__()
                patches.callback(outer.__enter__)
            self.shadows.tell = lambda fact: self.verdict.admit([fact])
            self.shadows.start_afresh()
            patches.set(Session, "active", self)
            pretend_gpu(patches, self.target)
            intercept(patches, self)
            intercept_tuning(patches, self._trials)
            self.placement.install(patches)
            self._patches = patches.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._patches:
            self._settle()

    def _settle(self) -> None:
        if self.resident:
            self.shadows.spare_the_living()
        self.shadows.settle()

    def count_launches(self) -> Progress:
        """Shows progress over many launches, each of which may be too short to show its own."""
        self.progress.close()
        self.progress = Progress("Checked", None, "launches")
        return self.progress

    def require_a_launch(self, who: str) -> None:
        if not self.report.launches and not self.report.unchecked:
            self.verdict.skip(Unchecked("", f"{who} launched no Triton kernel"))

    def take_report(self, settle: bool) -> Report:
        """What has been found since the last call. With `settle`, suspicions start afresh too."""
        if settle:
            self._settle()
            self.shadows.start_afresh()
        report = self.report
        self.verdict = Verdict(Report(report.triton, report.arch))
        return report

    def compile(self, launch: Launch, until: str) -> Compiled:
        with unobserved():
            return compile(launch, self.report.triton, self.report.arch, until=until, limits=self.settings.limits)

    def launch(self, launch: Launch) -> Compiled | None:
        launch = dataclasses.replace(launch, options={**launch.options, **self.settings.options})
        with self.lock, unobserved():
            launch = launch.replace(**{k: map_leaves(v, self.placement.resolved) for k, v in launch.args.items()})
            if self._trials.divert is not None:
                self._trials.divert(launch)
                return None
            return self.check(launch, self.memory())

    def memory(self) -> Memory:
        return Memory(self.placement.storage_at)

    def check(self, launch: Launch, memory: Memory) -> Compiled | None:
        compiled: Compiled | None = self.observer(launch, lambda: self._examine(launch, memory))
        self.progress.advance()
        return compiled

    def _examine(self, launch: Launch, memory: Memory) -> Compiled | None:
        try:
            return examine(launch, self.verdict, self.shadows, self.settings, memory)
        except (KernelFailed, TilescopeError, TypeError):
            raise
        except Exception as error:  # ours, so the script goes on and the launch counts as unchecked
            where = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"tilescope itself failed, in {where.name}: {error!r}. Please report this"
            self.verdict.skip(Unchecked(launch.name, reason))
            return None
