"""Runs each of a script's launches on a real GPU too, for a sweep, and compares that with the CPU."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...gpu import driver
from ...ir.mlir.traits import ATOMICS
from ...model.diagnostics import Diagnostic
from ...model.launch import Launch
from ...model.options import Limits
from ...model.outcome import as_array
from ...session.plugins import Plugin
from ...session.session import Session
from ...toolchain import environment
from ...toolchain.compiler import Compiled, compile
from ...util.errors import TilescopeError, Unsupported
from ...util.numerics import Array, Tolerance, distance, for_any_order
from .ptx_envelope import PtxEnvelope, Tensors, last_place

_LARGEST = 1 << 30
_RACES = {"race", "missing-barrier"}  # even as warnings, they leave the result open
_BUDGET = 1e7  # for one kernel's PTX, in the machine's units: about a minute
_SHARE_OF_ELEMENTS = 0.005  # of floats that must be far off, where the PTX cannot say how sums are ordered
_UNOPTIMISED = {
    "right": "assembled with -O0, the same PTX is right on the GPU",
    "wrong": "assembled with -O0, it is wrong too",
    None: "it could not be tried with -O0",
}
_BLAME = {
    "ptxas": "the PTX is right on the CPU, which leaves ptxas or the hardware",
    "ptxas or hardware": "the PTX is right on the CPU, which leaves ptxas or the hardware",
    "lowering": "the PTX is wrong on the CPU too, so the fault is in the lowering to PTX",
    "lowering, ptxas or hardware": "the lowering is not cleared, since on the CPU the PTX",
}


class GpuComparison(Plugin):
    """Runs each launch on the GPU too, and reports where that differs from the CPU."""

    def __init__(self, session: Session) -> None:
        self._session, self._spent = session, defaultdict[str, float](float)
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
        found, meant = _on_gpu(before, report.triton), _arrays(after.tensors())
        errors = [float(distance(found[name], meant[name], nan=np.inf).max(initial=0)) for name in meant]
        self._result["error"] = max([self._result.get("error", 0.0), *errors])
        if is_compiled and any(errors) and report.exit_status() == 0 and not report.kinds & _RACES:
            assembled = compile(before, report.triton, report.arch, limits=limits)
            case, ptx = _Case(before, assembled, after.tensors(), found, self._result["gpu"]), assembled.stages["ptx"]
            if case.gross(found):  # however long other launches took, this one is worth its own budget
                self._spent[ptx] = 0
            self._session.verdict.admit(case.diagnostics(limits, functools.partial(self._charge, ptx)))

    def _charge(self, ptx: str, units: float) -> float:
        self._spent[ptx] += units
        return _BUDGET - self._spent[ptx]


def _arrays(tensors: dict[str, Any]) -> Tensors:
    return {name: as_array(tensor) for name, tensor in tensors.items()}


def _on_gpu(launch: Launch, triton: str) -> Tensors:
    (tensors,) = driver.launches(launch, triton)
    return _arrays(tensors)


def _hangs_on_order(compiled: Compiled) -> bool:
    """What an atomic returns, and what an exchange leaves, depend on which thread is first. Any order is right."""
    atomics = [op for op in compiled.module("ttir").root.walk() if op.name in ATOMICS]
    exchanges = re.search(r"\batom\.\S*(exch|cas)\b", compiled.stages["ptx"])
    return bool(exchanges) or any(result.users for op in atomics for result in op.results)


@dataclass
class _Case:
    """A launch against which the checks have nothing, and whose result on the GPU is not quite the source's."""

    launch: Launch  # as it was before it ran
    compiled: Compiled
    meant: dict[str, Any]  # the tensors as the source leaves them
    found: Tensors
    gpu: str

    def diagnostics(self, limits: Limits, charge: Callable[[float], float]) -> list[Diagnostic]:
        if _hangs_on_order(self.compiled) or not any(self._off(name, self.found).any() for name in self.meant):
            return []
        try:
            envelope = PtxEnvelope(self.launch, self.compiled, limits, charge)
            if wrong := self._rejected(envelope, self.found):
                unoptimised = self._unoptimised(lambda found: self._rejected(envelope, found))
                if self.gross(envelope.values):
                    return self._worded(wrong, "lowering, ptxas or hardware", unoptimised, " gives yet other values")
                return self._worded(wrong, "ptxas" if unoptimised == "right" else "ptxas or hardware", unoptimised)
            # The GPU does what the PTX says. That may still be far from what the source says.
            wrong = self.gross(self.found)
            wrong = {name: wrong[name] for name in wrong if name in envelope.rejects(_arrays(self.meant))}
            return self._worded(wrong, "lowering", None)
        except Unsupported as error:
            wrong = self.gross(self.found)
            unoptimised = self._unoptimised(self.gross) if wrong else None
            return self._worded(wrong, "lowering, ptxas or hardware", unoptimised, f" could not be executed ({error})")

    def gross(self, found: Tensors) -> dict[str, Array]:
        """What no order of sums explains. It may explain any choice of an argmax, or any sum of atomics."""
        ops = list(self.compiled.module("ttir").root.walk())
        rounds = any(var.type.is_float for op in ops for var in op.results)
        chooses = any(op.name == "tt.reduce" and len({v.type.is_float for v in op.results}) > 1 for op in ops)
        if chooses or (rounds and any(op.name in ATOMICS for op in ops)):
            return {}
        wrong = {}
        for name, right in _arrays(self.meant).items():
            mask = (for_any_order(right) if rounds else Tolerance()).rejects(found[name], right)
            if mask.any() and mask.mean() >= _SHARE_OF_ELEMENTS * rounds:
                wrong[name] = mask
        return wrong

    def _off(self, name: str, found: Tensors) -> Array:
        return last_place(self.meant[name]).rejects(found[name], as_array(self.meant[name]))

    def _rejected(self, envelope: PtxEnvelope, found: Tensors) -> dict[str, Array]:
        """A value that the source gives is right, whatever the PTX gives here."""
        masks = {name: mask & self._off(name, found) for name, mask in envelope.rejects(found).items()}
        return {name: mask for name, mask in masks.items() if mask.any()}

    def _unoptimised(self, wrong_in: Callable[[Tensors], dict[str, Array]]) -> str | None:
        """How the same PTX fares when ptxas does not optimise. Releases before 3.0 ignore the knob."""
        try:
            with environment.setting(DISABLE_PTXAS_OPT="1"):
                again = compile(self.launch, self.compiled.triton, self.compiled.arch)
                if again.binary == self.compiled.binary:
                    return None
                found = _on_gpu(self.launch, self.compiled.triton)
            return "wrong" if wrong_in(found) else "right"
        except TilescopeError:
            return None

    def _worded(self, wrong: dict[str, Array], left: str, unoptimised: str | None, why: str = "") -> list[Diagnostic]:
        compiled, diagnostics = self.compiled, []
        where = [(compiled.place(compiled.module("ttir").kernel), "")]
        cause = _BLAME[left] + why + ("" if left == "lowering" else f"; {_UNOPTIMISED[unoptimised]}")
        remedy = "set DISABLE_PTXAS_OPT=1, or name another ptxas in TRITON_PTXAS_PATH"
        for name, mask in wrong.items():
            right, found = as_array(self.meant[name]), self.found[name]
            index = np.unravel_index(np.argmax(np.where(mask, distance(found, right, nan=np.inf), -1)), mask.shape)
            at = [int(i) for i in index]
            message = (
                f"the GPU stores other values in {name} than the source means (Triton {compiled.triton}, {self.gpu})"
            )
            diagnostic = Diagnostic(
                "miscompile/on-gpu", "error", compiled.kernel, where, f"{message}: {cause}", count=int(mask.sum())
            )
            diagnostic.example = f"{name}{at} is {right[index]:.7g} on the CPU, and {found[index]:.7g} on the GPU"
            diagnostic.advice = remedy if unoptimised == "right" else "try another release, and report it to Triton"
            diagnostic.details = {"stage": "ptx", "pass": None, "tensor": name, "index": at, "triton": compiled.triton}
            diagnostic.details |= {"suspect": left, "unoptimised": unoptimised}
            diagnostics.append(diagnostic)
        return diagnostics
