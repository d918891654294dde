"""Compares what a GPU stored with what the source and the PTX store on the CPU, and says who is left to blame."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...gpu import driver
from ...ir.mlir.traits import ATOMICS
from ...model.diagnostics import Diagnostic
from ...model.findings import Report
from ...model.launch import Launch
from ...model.options import Limits
from ...model.outcome import as_array
from ...toolchain import environment
from ...toolchain.compiler import Compiled, compile
from ...util.errors import TilescopeError, Unsupported
from ...util.numerics import Array, Tolerance, distance, for_any_order
from .ptx_envelope import PtxEnvelope, Tensors, last_place

_RACES = {"race", "missing-barrier"}  # even as warnings, they leave the result open
_BUDGET = 1e7  # for one kernel's PTX, in the machine's units: about a minute
_SHARE_OF_ELEMENTS = 0.005  # of floats that must be far off, where the PTX cannot say how sums are ordered
_UNOPTIMISED = {
    "right": "assembled with -O0, the same PTX is right on the GPU",
    "wrong": "assembled with -O0, it is wrong too",
    None: "it could not be tried with -O0",
}
_ELSEWHERE = (
    "run the job with DISABLE_PTXAS_OPT=1. If it is then right, the assembler is at fault: keep that setting, "
    "write the arithmetic in another way, or take another Triton release. If not, try another GPU"
)
_BLAME = {
    "ptxas": "the PTX is right on the CPU, which leaves the assembler (ptxas) or the hardware",
    "ptxas or hardware": "the PTX is right on the CPU, which leaves the assembler (ptxas) or the hardware",
    "lowering": "the PTX is wrong on the CPU too, so the fault is in the lowering to PTX",
    "lowering, ptxas or hardware": "the lowering is not cleared, since on the CPU the PTX",
}


@dataclass
class Budget:
    """Limits how much of one kernel's PTX is executed."""

    spent: float = 0.0

    def charge(self, units: float) -> float:
        """Gives what is left."""
        self.spent += units
        return _BUDGET - self.spent

    def renew(self) -> None:
        self.spent = 0.0


def leaves_nothing_open(report: Report) -> bool:
    """Whether a GPU's result is bound to be the CPU's, as far as the checks can tell."""
    return report.exit_status() == 0 and not report.kinds & _RACES


def arrays(tensors: dict[str, Any]) -> Tensors:
    return {name: as_array(tensor) for name, tensor in tensors.items()}


def on_gpu(launch: Launch, triton: str) -> Tensors:
    (tensors,) = driver.launches(launch, triton)
    return arrays(tensors)


def _hangs_on_order(compiled: Compiled) -> bool:
    """What an atomic returns, and what an exchange leaves, depend on which thread is first. Any order is right."""
    atomics = [op for op in compiled.module("ttir").root.walk() if op.name in ATOMICS]
    exchanges = re.search(r"\batom\.\S*(exch|cas)\b", compiled.stages["ptx"])
    return bool(exchanges) or any(result.users for op in atomics for result in op.results)


@dataclass
class GpuResult:
    """A launch against which the checks have nothing, and whose result on the GPU is not quite the source's."""

    launch: Launch  # as it was before it ran
    compiled: Compiled
    meant: dict[str, Any]  # the tensors as the source leaves them
    found: Tensors
    gpu: str
    is_here: bool = True  # the GPU can be asked to run it again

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
            wrong = {name: wrong[name] for name in wrong if name in envelope.rejects(arrays(self.meant))}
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
        for name, right in arrays(self.meant).items():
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
        if not self.is_here:
            return None
        try:
            with environment.setting(DISABLE_PTXAS_OPT="1"):
                again = compile(self.launch, self.compiled.triton, self.compiled.arch)
                if again.binary == self.compiled.binary:
                    return None
                found = on_gpu(self.launch, self.compiled.triton)
            return "wrong" if wrong_in(found) else "right"
        except TilescopeError:
            return None

    def _worded(self, wrong: dict[str, Array], left: str, unoptimised: str | None, why: str = "") -> list[Diagnostic]:
        compiled, diagnostics = self.compiled, []
        where = [(compiled.place(compiled.module("ttir").kernel), "")]
        cause = (
            _BLAME[left] + why + ("" if left == "lowering" or not self.is_here else f"; {_UNOPTIMISED[unoptimised]}")
        )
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
            if left == "ptxas or hardware" and not self.is_here:
                diagnostic.advice = _ELSEWHERE
            diagnostic.details = {"stage": "ptx", "pass": None, "tensor": name, "index": at, "triton": compiled.triton}
            diagnostic.details |= {"suspect": left, "unoptimised": unoptimised}
            diagnostics.append(diagnostic)
        return diagnostics
