"""Describes one torch op: where its tensors are, and whether the host waits for it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import torch

from ...util.tensors import by_name, tensors_in
from ..cuda.allocator import Allocations

_COPIES = ("aten::_to_copy", "aten::copy_")
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
# torch's CUDA kernels for these read a value back, though no tag says so.
_READ_BACK = ("linalg_", "_linalg_", "histc", "multinomial", "masked_scatter", "_ctc_loss", "isin", "_unique", "unique")


@dataclass(slots=True)
class Operation:
    """One call of a torch op."""

    func: Any
    args: Any
    kwargs: dict[str, Any]
    tensors: list[torch.Tensor]
    storages: list[Any]  # of the tensors; None for one that has none
    on_gpu: bool  # any of the tensors is
    mixed: bool  # some are, and some are not
    target: bool | None  # whether the script asked for the result on the GPU, if it said

    @property
    def is_transfer(self) -> bool:
        """Whether it copies between the host and the GPU."""
        crosses = self.mixed or (self.target is not None and self.target != self.on_gpu)
        return crosses and self.func._schema.name in _COPIES

    @property
    def non_blocking(self) -> bool:
        return bool(by_name(self.func, self.args, self.kwargs).get("non_blocking"))

    def blocks_the_host(self, on_gpu: Allocations, pinned: Allocations) -> bool:
        """Whether the host waits until the current stream has finished it."""
        if self.is_transfer:
            pageable = self.mixed and self.storages[0] not in on_gpu and self.storages[0] not in pinned
            return pageable or not self.non_blocking
        if not self.on_gpu:
            return bool(self.target) and self.func._schema.name == "aten::lift_fresh"  # as in `torch.tensor`
        if (waits := _always_waits(self.func)) is not None:
            return waits
        indices = list(tensors_in(self.args[1]))  # a mask is counted first, and indices from the host are uploaded
        return any(
            index.dtype in (torch.bool, torch.uint8) or index.untyped_storage() not in on_gpu for index in indices
        )


@functools.cache
def is_composite(func: Any) -> bool:
    """Whether torch makes it of other ops. Such an op reaches a dispatch mode whole only in inference mode."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
    known = func.namespace == "aten" and torch._C._dispatch_has_kernel(func.name())
    return bool(known and has("CompositeImplicitAutograd") and not (has("CPU") or has("CompositeExplicitAutograd")))


@functools.cache
def _always_waits(func: Any) -> bool | None:
    """None if that depends on the op's indices."""
    name = func._schema.name.partition("::")[2]
    if name in _INDEXING:
        return None
    tagged = torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags
    return tagged or (name.startswith(_READ_BACK) and name != "linalg_vector_norm")
