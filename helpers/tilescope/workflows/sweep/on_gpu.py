"""For a sweep on a machine with a GPU: runs each of a script's launches there too, and compares with the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...capture.patching import Patches
from ...core.errors import TilescopeError
from ...core.launch import Launch
from ...core.outcome import as_array, distance
from ...gpu import driver
from ...session.session import Session

_LARGEST = 1 << 30


def attach(session: Session, patches: Patches) -> dict[str, Any]:
    """`error` is the largest difference from what the TTIR stores; elements that nobody wrote agree by construction."""
    result: dict[str, Any] = {"gpu": driver.describe()["gpu"]}

    def observe(launch: Launch, check: Callable[[], Any]) -> Any:
        if sum(tensor.untyped_storage().nbytes() for tensor in launch.tensors().values()) > _LARGEST:
            result["skipped"] = "its tensors are too large to copy"
            return check()
        before = launch.copy()
        compiled = check()
        if session.report.kinds & {"out-of-bounds", "int-overflow"} or session.report.unchecked:
            result["skipped"] = "it might fault or hang there"
            return compiled
        try:
            for tensors in driver.launches(before, session.report.triton):
                for name, tensor in launch.tensors().items():
                    error = np.nan_to_num(
                        distance(as_array(tensors[name]), as_array(tensor)), nan=np.inf, posinf=np.inf
                    )
                    result["error"] = max(result.get("error", 0.0), float(error.max(initial=0)))
        except TilescopeError as error:
            result["skipped"] = str(error)
        return compiled

    patches.set(session, "observer", observe)
    return result
