"""Session: while it is open, torch has a pretended GPU and every kernel launch is checked."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from ..capture.autotuning import ConfigSkipped, intercept_tuning
from ..capture.cuda_api import pretend_gpu
from ..capture.kernels import intercept
from ..capture.patching import Patches
from ..capture.placement import Placement
from ..checks.uninitialised.in_torch import TorchFlow
from ..core.errors import KernelFailed, TilescopeError
from ..core.findings import Report, Unchecked
from ..core.launch import Launch, flatten, map_leaves, tensor_of
from ..core.progress import Progress
from ..core.settings import Settings
from ..core.tensors import unobserved
from ..machine.memory import Memory
from ..toolchain import releases, targets
from ..toolchain.compiler import Compiled, compile
from .device import Device
from .examine import examine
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
        self.may_skip = False  # inside an autotuner that has other configs to try
        self.warned_of_timing = False
        self._trials: list[Memory] | None = None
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
            intercept_tuning(patches, self)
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
        if self.may_skip:
            failure = self.compile(launch, "llir").failure
            if failure is not None and failure.message.startswith(("out of shared memory", "static assertion")):
                raise ConfigSkipped
        with unobserved():
            launch = launch.replace(**{k: map_leaves(v, self.placement.resolved) for k, v in launch.args.items()})
            compiled: Compiled | None = self.observer(launch, lambda: self._examine(launch))
        self.progress.advance()
        return compiled

    def _examine(self, launch: Launch) -> Compiled | None:
        memory = Memory(self.placement.storage_at)
        if self._trials is not None:
            memory.remember()
            self._trials.append(memory)
        try:
            return examine(launch, self.verdict, self.shadows, self.settings, memory)
        except (KernelFailed, TilescopeError, TypeError):
            raise
        except Exception as error:  # ours, so the script goes on and the launch counts as unchecked
            where = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"tilescope itself failed, in {where.name}: {error!r}. Please report this"
            self.verdict.skip(Unchecked(launch.name, reason))
            return None

    @contextlib.contextmanager
    def undone(self, arguments: list[Any]) -> Iterator[None]:
        """Whatever launches do to memory in here is taken back. Their findings stay."""
        shadows = self.shadows
        with unobserved():
            tensors = [tensor_of(self.placement.resolved(value)) for _, value in flatten({"": tuple(arguments)})]
            storages = [tensor.untyped_storage() for tensor in tensors if tensor is not None]
        before = [(storage, shadows.shadow(storage)) for storage in storages]
        for storage, shadow in before:
            if shadow is not None:
                shadows.by_storage[storage] = shadow.copy()
        unread, shadows.unread = shadows.unread, set()
        trials: list[Memory] = []
        self._trials = trials
        try:
            yield
        finally:
            self._trials = None
            for memory in reversed(trials):
                memory.rewind()
            shadows.settle()
            shadows.unread = unread
            for storage, shadow in before:
                shadows.forget(storage) if shadow is None else shadows.by_storage.__setitem__(storage, shadow)
