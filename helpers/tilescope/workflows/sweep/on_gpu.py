"""For a sweep on a machine with a GPU: runs each of a script's launches there too, and compares with the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...capture.patching import Patches
from ...core.errors import TilescopeError
from ...core.facts import Fact
from ...core.launch import Launch
from ...core.outcome import Array, as_array, distance
from ...gpu import driver
from ...ir.traits import ATOMICS
from ...session.session import Session
from ...toolchain.compiler import Compiled

_LARGEST = 1 << 30
# A GPU's exponentials and divisions are approximate, in ways that the CPU does not model. So only this much counts:
_SHARE_OF_LARGEST, _SHARE_OF_ELEMENTS = 0.05, 0.005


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
                    if compiled and session.report.exit_status() == 0 and not _hangs_on_order(compiled):
                        pair = as_array(tensor), as_array(tensors[name])
                        session.verdict.admit(_disagreement(compiled, name, *pair, error, result["gpu"]))
        except TilescopeError as error:
            result["skipped"] = str(error)
        return compiled

    patches.set(session, "observer", observe)
    return result


def _hangs_on_order(compiled: Compiled) -> bool:
    """An atomic's result depends on which program is first, and an argmax among near ties on how sums were ordered."""
    ops = compiled.module("ttir").root.walk()
    return any(
        op.name in ATOMICS or (op.name == "tt.reduce" and len({v.type.is_float for v in op.results}) > 1) for op in ops
    )


def _disagreement(compiled: Compiled, name: str, right: Array, found: Array, error: Array, gpu: str) -> list[Fact]:
    """For a launch against which the checks have nothing."""
    rounds = any(var.type.is_float for op in compiled.module("ttir").root.walk() for var in op.results)
    largest = np.abs(right[np.isfinite(right)].astype(np.float64)).max(initial=0)
    wrong = error > (_SHARE_OF_LARGEST * largest if rounds else 0)
    if not wrong.any() or (rounds and wrong.mean() < _SHARE_OF_ELEMENTS):
        return []
    index = [int(i) for i in np.unravel_index(np.argmax(error), error.shape)]
    where = [(compiled.place(compiled.module("ttir").kernel), "")]
    message = f"the GPU stores other values in {name} than the source means (Triton {compiled.triton}, {gpu})"
    fact = Fact("miscompile", "error", compiled.kernel, where, message, count=int(wrong.sum()))
    fact.example = f"{name}{index} is {right[tuple(index)]:.7g} on the CPU, and {found[tuple(index)]:.7g} on the GPU"
    fact.advice = (
        "the IR that the CPU executed is right, so look at the lowering and the assembler; try another release"
    )
    fact.details = {"stage": "ptx", "pass": None, "tensor": name, "index": index, "triton": compiled.triton}
    return [fact]
