"""Pairs a kernel's result with another tensor that the script may be comparing it with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from ..model.comparison import Comparison
from ..model.source import Place
from ..util.tensors import unobserved
from . import rounding
from .tape import Ref


@dataclass(eq=False)
class Pair:
    """Refers to two tensors, and copies them only when they are wanted or about to be overwritten."""

    stack: list[Place]
    tensors: list[torch.Tensor]  # actual and expected; empty once they have been let go
    actual: Ref
    expected: Ref
    tolerance: tuple[float, float] | None = None
    equal_nan: bool = False
    held: bool | None = None
    quiet: bool = False  # it may be no test at all, so it counts only if it raises
    stated_outright: bool = False  # by `allclose` or its like, so no later test can change how it came out
    looked_at: bool = False
    _comparison: Comparison | None = None

    @property
    def nbytes(self) -> int:
        return sum(tensor.untyped_storage().nbytes() for tensor in self.tensors)

    def keep_from(self, storages: list[Any] | None) -> None:
        """Takes copies of what lies in these storages, or in any."""
        self.tensors = [
            tensor.clone() if storages is None or any(tensor.untyped_storage() is s for s in storages) else tensor
            for tensor in self.tensors
        ]

    def tested(self, held: bool, tolerance: tuple[float, float] | None) -> None:
        self.held, self.tolerance = held, tolerance or self.tolerance
        if self._comparison is not None:
            self._comparison.held, self._comparison.tolerance = self.held, self.tolerance

    @unobserved()
    def comparison(self) -> Comparison:
        if self._comparison is None:
            origin = self.actual.version.origin
            step = max(self.actual.version.epsilon, self.expected.version.epsilon)
            actual, expected = map(_array, torch.broadcast_tensors(*self.tensors))
            dtype = str(self.actual.dtype).removeprefix("torch.")
            made = self._comparison = Comparison(self.stack[0], self.stack, actual, expected, dtype, self.tolerance)
            made.held, made.equal_nan = self.held, self.equal_nan
            made.rounding = rounding.of_result(step, origin.rounding if origin else 0.0)
        return self._comparison


def _array(tensor: torch.Tensor) -> Any:
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    dtype = torch.float32 if narrow else tensor.dtype
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format).resolve_conj().numpy()
