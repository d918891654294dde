"""Raises, as a GPU would, for torch ops that take tensors from the host and from the GPU together."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch

from ...util.callers import is_machinery
from ...util.tensors import tensors_in

__tracebackhide__ = True  # for pytest
Test = Callable[[torch.Tensor], bool]
# They move data, look only at a shape, or take their lengths on the host by design.
_ACROSS = (
    "copy", "_copy_from", "_foreach", "_fused", "fill", "set", "is_", "resize_as", "_has_", "_pack_padded", "_ctc_loss",
    "_nested",
)  # fmt: skip
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index", "_unsafe_index_put")
_FILLING = ("masked_fill", "masked_fill_", "index_fill", "index_fill_")


def _by_autograd() -> bool:
    """Whether this op of a backward pass is in one of torch's own formulas, which move their operands unseen."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if frame.f_code.co_name == "run_backward" or not is_machinery(frame.f_code.co_filename):
            return frame.f_code.co_name == "run_backward"
    return True


def refuse_mixing(func: Any, args: Any, kwargs: dict[str, Any], on_gpu: Test, on_host: Test, astray: bool) -> None:
    """Raises what a CUDA build of torch would. Some tensors are in neither place, and go with both.

    `astray` says that a gradient may be on another device than it would be on a GPU.
    """
    tensors = list(tensors_in((args, tuple(kwargs.values()))))
    if func.namespace != "aten" or not any(map(on_host, tensors)) or not any(map(on_gpu, tensors)):
        return
    name = func.overloadpacket.__name__
    if name.startswith(_ACROSS) or (torch._C._current_graph_task_id() != -1 and (astray or _by_autograd())):
        return
    if name in _INDEXING:
        if on_host(args[0]) and any(map(on_gpu, tensors_in(args[1]))):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        tensors = list(tensors_in((args[0], args[2:])))
    elif name in _FILLING:
        tensors = tensors[:2]
        if name.startswith("masked") and on_gpu(args[0]) and on_host(args[1]) and args[1].dim():
            raise RuntimeError(
                "expected self and mask to be on the same device, but got mask on cpu and self on cuda:0"
            )
    written = list(tensors_in((args[0] if name.endswith("_") else None, kwargs.get("out"))))
    operands = [tensor for tensor in tensors if tensor.dim() and tensor.shape != (0,)]  # a scalar goes by value
    if any(map(on_gpu, tensors)) and any(map(on_host, [*written, *operands])):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
        )
