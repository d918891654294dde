"""For a sweep on a machine with a GPU: runs each of a script's launches there too, and compares with the CPU."""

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
from ...model.limits import Limits
from ...model.outcome import Array, as_array
from ...session.session import Session
from ...toolchain import environment
from ...toolchain.compiler import Compiled, compile
from ...util.errors import TilescopeError, Unsupported
from ...util.patching import Patches
from .ptx_envelope import PtxEnvelope, Tensors, gap, last_place

_LARGEST = 1 << 30
_RACES = {"race", "missing-barrier"}  # even as warnings, they leave the result open
_BUDGET = 1e7  # for one kernel's PTX, in the machine's units: about a minute
# The source leaves the order of sums open. So with no word from the PTX, only this much counts:
_SHARE_OF_LARGEST, _SHARE_OF_ELEMENTS = 0.05, 0.005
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


def attach(session: Session, patches: Patches) -> dict[str, Any]:
    """`error` is the largest difference from what the TTIR stores; elements that nobody wrote agree by construction."""
    result: dict[str, Any] = {"gpu": driver.describe()["gpu"]}
    spent = defaultdict[str, float](float)

    def charge(ptx: str, units: float) -> float:
        spent[ptx] += units
        return _BUDGET - spent[ptx]

    def observe(launch: Launch, check: Callable[[], Any]) -> Any:
        if sum(tensor.untyped_storage().nbytes() for tensor in launch.tensors().values()) > _LARGEST:
            result["skipped"] = "its tensors are too large to copy"
            return check()
        before = launch.copy()
        compiled, report = check(), session.report
        if report.kinds & {"out-of-bounds", "int-overflow"} or report.unchecked:
            result["skipped"] = "it might fault or hang there"
            return compiled
        try:
            found, meant = _on_gpu(before, report.triton), _arrays(launch.tensors())
            errors = [float(gap(found[name], meant[name]).max(initial=0)) for name in meant]
            result["error"] = max([result.get("error", 0.0), *errors])
            if compiled and any(errors) and report.exit_status() == 0 and not report.kinds & _RACES:
                assembled = compile(before, report.triton, report.arch, limits=session.settings.limits)
                case, ptx = _Case(before, assembled, launch.tensors(), found, result["gpu"]), assembled.stages["ptx"]
                if case.gross(found):  # however long other launches took, this one is worth its own budget
                    spent[ptx] = 0
                session.verdict.admit(case.diagnostics(session.settings.limits, functools.partial(charge, ptx)))
        except TilescopeError as error:
            result["skipped"] = str(error)
        return compiled

    patches.set(session, "observer", observe)
    return result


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
            witness = PtxEnvelope(self.launch, self.compiled, limits, charge)
            if wrong := self._rejected(witness, self.found):
                unoptimised = self._unoptimised(lambda found: self._rejected(witness, found))
                if self.gross(witness.values):
                    return self._told(wrong, "lowering, ptxas or hardware", unoptimised, " gives yet other values")
                return self._told(wrong, "ptxas" if unoptimised == "right" else "ptxas or hardware", unoptimised)
            # The GPU does what the PTX says. That may still be far from what the source says.
            wrong = self.gross(self.found)
            wrong = {name: wrong[name] for name in wrong if name in witness.rejects(_arrays(self.meant))}
            return self._told(wrong, "lowering", None)
        except Unsupported as error:
            wrong = self.gross(self.found)
            unoptimised = self._unoptimised(self.gross) if wrong else None
            return self._told(wrong, "lowering, ptxas or hardware", unoptimised, f" could not be executed ({error})")

    def gross(self, found: Tensors) -> dict[str, Array]:
        """What no order of sums explains. It may explain any choice of an argmax, or any sum of atomics."""
        ops = list(self.compiled.module("ttir").root.walk())
        rounds = any(var.type.is_float for op in ops for var in op.results)
        chooses = any(op.name == "tt.reduce" and len({v.type.is_float for v in op.results}) > 1 for op in ops)
        if chooses or (rounds and any(op.name in ATOMICS for op in ops)):
            return {}
        wrong = {}
        for name, right in _arrays(self.meant).items():
            largest = np.abs(right[np.isfinite(right)].astype(np.float64)).max(initial=0)
            mask = gap(found[name], right) > _SHARE_OF_LARGEST * largest * rounds
            if mask.any() and mask.mean() >= _SHARE_OF_ELEMENTS * rounds:
                wrong[name] = mask
        return wrong

    def _off(self, name: str, found: Tensors) -> Array:
        return np.asarray(gap(found[name], as_array(self.meant[name])) > last_place(self.meant[name]))

    def _rejected(self, witness: PtxEnvelope, found: Tensors) -> dict[str, Array]:
        """A value that the source gives is right, whatever the PTX gives here."""
        masks = {name: mask & self._off(name, found) for name, mask in witness.rejects(found).items()}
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

    def _told(self, wrong: dict[str, Array], left: str, unoptimised: str | None, why: str = "") -> list[Diagnostic]:
        compiled, diagnostics = self.compiled, []
        where = [(compiled.place(compiled.module("ttir").kernel), "")]
        cause = _BLAME[left] + why + ("" if left == "lowering" else f"; {_UNOPTIMISED[unoptimised]}")
        remedy = "set DISABLE_PTXAS_OPT=1, or name another ptxas in TRITON_PTXAS_PATH"
        for name, mask in wrong.items():
            right, found = as_array(self.meant[name]), self.found[name]
            index = np.unravel_index(np.argmax(np.where(mask, gap(found, right), -1)), mask.shape)
            at = [int(i) for i in index]
            message = (
                f"the GPU stores other values in {name} than the source means (Triton {compiled.triton}, {self.gpu})"
            )
            diagnostic = Diagnostic(
                "miscompile", "error", compiled.kernel, where, f"{message}: {cause}", count=int(mask.sum())
            )
            diagnostic.example = f"{name}{at} is {right[index]:.7g} on the CPU, and {found[index]:.7g} on the GPU"
            diagnostic.advice = remedy if unoptimised == "right" else "try another release, and report it to Triton"
            diagnostic.details = {"stage": "ptx", "pass": None, "tensor": name, "index": at, "triton": compiled.triton}
            diagnostic.details |= {"suspect": left, "unoptimised": unoptimised}
            diagnostics.append(diagnostic)
        return diagnostics
