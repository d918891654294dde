"""Stands in for Triton's binding to cuBLAS, which scripts take as a reference."""

from __future__ import annotations

import torch
from triton._C import libtriton

from ...util.patching import Patches


class CublasLt:
    """Multiplies with torch. As in the binding, `b` is transposed, and the result goes into the last tensor."""

    def __init__(self, workspace: torch.Tensor) -> None:
        pass

    def matmul(self, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
        c.copy_(a.float() @ b.float().T)

    def gemm(
        self, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, d: torch.Tensor, alpha: float, beta: float
    ) -> None:
        d.copy_(torch.addmm(c.float(), a.float(), b.float().T, alpha=alpha, beta=beta))


def stand_in(patches: Patches) -> None:
    if binding := getattr(getattr(libtriton, "nvidia", None), "cublas", None):
        patches.set(binding, "CublasLt", CublasLt)
