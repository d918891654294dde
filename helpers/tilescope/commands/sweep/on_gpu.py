"""Runs each of a script's launches on a real GPU too, for a sweep, and compares that with the CPU."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from ...checks.miscompile.on_gpu import Budget, GpuResult, arrays, leaves_nothing_open, on_gpu
from ...gpu import driver
from ...model.launch import Launch
from ...session.plugins import Plugin
from ...session.session import Session
from ...toolchain.compiler import Compiled, compile
from ...util.errors import TilescopeError
from ...util.numerics import distance

_LARGEST = 1 << 30


class GpuComparison(Plugin):
    """Runs each launch on the GPU too, and reports where that differs from the CPU."""

    def __init__(self, session: Session) -> None:
        self._session, self._budgets = session, defaultdict[str, Budget](Budget)
        self._result: dict[str, Any] = {"gpu": driver.describe()["gpu"]}
        self._before: Launch | None = None

    def result(self) -> dict[str, Any]:
        """`error` is the largest difference from what the TTIR stores. `skipped` says why a launch was left out."""
        return self._result

    def on_launch(self, launch: Launch) -> None:
        fits = sum(tensor.untyped_storage().nbytes() for tensor in launch.tensors().values()) <= _LARGEST
        self._before = launch.copy() if fits else None

    def on_launch_end(self, launch: Launch, compiled: Compiled | None, raised: bool) -> None:
        report, before, self._before = self._session.report, self._before, None
        if before is None:
            self._result["skipped"] = "its tensors are too large to copy"
        elif not raised and (report.kinds & {"out-of-bounds", "int-overflow"} or report.unchecked):
            self._result["skipped"] = "it might fault or hang there"
        elif not raised:
            try:
                self._compare(before, launch, is_compiled=compiled is not None)
            except TilescopeError as error:
                self._result["skipped"] = str(error)

    def _compare(self, before: Launch, after: Launch, is_compiled: bool) -> None:
        report, limits = self._session.report, self._session.settings.limits
        found, meant = on_gpu(before, report.triton), arrays(after.tensors())
        errors = [float(distance(found[name], meant[name], nan=np.inf).max(initial=0)) for name in meant]
        self._result["error"] = max([self._result.get("error", 0.0), *errors])
        if is_compiled and any(errors) and leaves_nothing_open(report):
            assembled = compile(before, report.triton, report.arch, limits=limits)
            case, ptx = (
                GpuResult(before, assembled, after.tensors(), found, self._result["gpu"]),
                assembled.stages["ptx"],
            )
            if case.gross(found):  # however long other launches took, this one is worth its own budget
                self._budgets[ptx].renew()
            self._session.verdict.admit(case.diagnostics(limits, self._budgets[ptx].charge))
