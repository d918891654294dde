"""Executes a whole launch's PTX on the CPU, to say which of a GPU's values that PTX cannot have meant."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from ...machine.execution import Execution
from ...machine.threads.scheduler import OverBudget
from ...machine.threads.state import ThreadRun
from ...model.launch import Launch
from ...model.options import Limits
from ...model.outcome import as_array
from ...toolchain.compiler import Compiled
from ...util.errors import Unsupported
from ...util.numerics import Array, Tolerance, distance, for_last_place, for_spread

Tensors = Mapping[str, Array]
_PERTURBATIONS = (
    (1, "earliest"),
    (-1, "latest"),
    (-1, "mixed"),
    (1, "earliest"),
)  # the side and the schedule
_EXAGGERATION = 8  # so that a comparison or a rounding that a GPU tips is all but sure to tip here too
_JUMP = 0.05  # of a float's own size


def last_place(tensor: torch.Tensor) -> Tolerance:
    """Allows the step from each element to the next of its type, and nothing for integers."""
    kind = torch.finfo(tensor.dtype) if tensor.is_floating_point() else None
    return for_last_place(kind.eps, kind.tiny, as_array(tensor)) if kind else Tolerance()


class PtxEnvelope:
    """Bounds the values that a launch's PTX can give. Further runs, made on demand, try what it leaves open.

    Those push every inexact instruction to one side, shuffle the programs, and delay what is asynchronous.
    """

    def __init__(self, launch: Launch, compiled: Compiled, limits: Limits, charge: Callable[[float], float]) -> None:
        """`charge` is given what each run spends, in the machine's units, and answers with what is left."""
        self._launch, self._compiled, self._limits, self._charge = launch, compiled, limits, charge
        tensors = self._run(None)
        self.values = {name: as_array(tensor) for name, tensor in tensors.items()}
        self._steps = {name: last_place(tensor).atol for name, tensor in tensors.items()}
        self._spreads = {name: np.zeros(values.shape) for name, values in self.values.items()}
        self._perturbed = 0

    def rejects(self, found: Tensors) -> dict[str, Array]:
        """A mask for each tensor in which `found` has values that the PTX cannot give."""
        while True:
            wrong = {name: mask for name in found if (mask := self._outside(name, found[name])).any()}
            if not wrong or self._perturbed == len(_PERTURBATIONS):
                return wrong
            for name, tensor in self._run(self._perturbed).items():
                moved = distance(as_array(tensor), self.values[name], nan=np.inf)
                self._spreads[name] = np.maximum(self._spreads[name], moved)
            self._perturbed += 1

    def _outside(self, name: str, found: Array) -> Array:
        """One element's spread may be small by chance, so each is also allowed what is usual in its tensor."""
        spread, step = self._spreads[name], self._steps[name]
        finite = spread[np.isfinite(spread)]
        usual = np.quantile(finite, 0.9) if finite.size else 0
        outside = for_spread(np.maximum(spread, usual), step).rejects(found, self.values[name])
        # Where a few elements jump, as an argmax does at a near tie, a GPU may make as many others jump.
        smooth = _JUMP * np.abs(self.values[name]) if found.dtype.kind == "f" else 0
        jumps = np.count_nonzero(spread > for_spread(usual, step).atol + smooth)
        return np.asarray(outside & (np.count_nonzero(outside) > jumps))

    def _run(self, number: int | None) -> dict[str, Any]:
        execution, runs = Execution(self._launch, self._compiled, self._limits), list[ThreadRun]()
        programs, random = np.array(self._launch.numbers), np.random.default_rng(number)
        side, schedule = (0, "earliest") if number is None else _PERTURBATIONS[number]
        if side:
            random.shuffle(programs)

        def configure(run: ThreadRun) -> None:
            def tick(_: int) -> None:
                if run.spent > run.budget:
                    raise OverBudget

            runs.append(run)
            if side:
                run.stray = lambda bound: side * _EXAGGERATION * bound * random.random(bound.shape)
            run.budget, run.tick = self._charge(0), tick
            tick(0)

        try:
            execution.execute_ptx(programs.tolist(), configure, schedule=schedule)
        except OverBudget:
            raise Unsupported("it runs too long") from None
        finally:
            self._charge(sum(run.spent for run in runs))
        return execution.launch.tensors()
