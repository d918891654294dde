"""Watches a job that runs on the CPU machine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...machine.execution import Execution
from ...machine.paging import zeros
from ...model.launch import Launch
from ...sanitizer.shadow.memory import UNWRITTEN
from ...saved.contents import Unwritten
from ...session.plugins import Plugin
from ...session.session import Session
from ...toolchain.compiler import Compiled
from .accesses import accesses_of
from .keeper import Keeper
from .nans import fresh_nans
from .snapshots import Snapshot, current_stack, frame_at

_PIECE = 1 << 20


class CpuWatcher(Plugin):
    """Takes a snapshot before each launch. An access outside its allocation stands for a fault."""

    def __init__(self, session: Session, keeper: Keeper) -> None:
        self._session, self._keeper = session, keeper
        self._snapshot: Snapshot | None = None

    def on_launch(self, launch: Launch) -> None:
        keeper, self._snapshot = self._keeper, None
        if keeper.wants(launch.name) and keeper.wish.when != "mismatch":
            with keeper.harmlessly():
                self._accesses, self._overruns = accesses_of(launch, keeper.arch), self._count_overruns()
                snapshot = Snapshot(
                    launch, self._accesses, keeper.circumstances(keeper.launches, current_stack()), self._lookup
                )
                for storage, allocation in snapshot.allocations.items():
                    allocation.unwritten = self._unwritten(storage)
                self._snapshot = snapshot

    def on_launch_end(self, launch: Launch, compiled: Compiled | None, raised: bool) -> None:
        keeper, snapshot, self._snapshot = self._keeper, self._snapshot, None
        if snapshot is None:
            return
        with keeper.harmlessly():
            saved = snapshot.saved if raised else snapshot.finish()
            trapped = raised and "promise" in self._session.report.launches[-1]["kinds"]
            if keeper.wish.when == "always":
                keeper.keep(saved)
            elif keeper.wish.when == "nan":
                keeper.take_nan(saved, fresh_nans(saved, self._accesses, self._rerun))
            elif trapped or self._count_overruns() > self._overruns:
                keeper.keep(saved, "an assertion in it failed" if trapped else "it reached outside an allocation")

    def _count_overruns(self) -> int:
        errors = (each for each in self._session.report.findings if each.severity == "error")
        return sum(each.count for each in errors if each.kind in ("out-of-bounds", "int-overflow"))

    def _lookup(self, addresses: Sequence[int]) -> list[Any]:
        return [each for each in map(self._session.placement.storage_at, addresses) if each is not None]

    def _rerun(self, launch: Launch) -> dict[str, torch.Tensor]:
        execution = Execution(launch, self._session.compile(launch, "ttir"), self._session.settings.limits)
        execution.execute(execution.module)
        return execution.launch.tensors()

    def _unwritten(self, storage: Any) -> Unwritten | None:
        if (shadow := self._session.shadows.shadow(storage)) is None:
            return None
        written = zeros(len(shadow.codes), np.uint8)
        for start in range(0, len(written), _PIECE):
            if (piece := shadow.codes[start : start + _PIECE]).any():
                written[start : start + _PIECE] = piece != UNWRITTEN
        return Unwritten(
            written, shadow.granule, shadow.poison, shadow.distinctive, shadow.allocated and frame_at(*shadow.allocated)
        )
