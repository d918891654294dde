"""Runs a launch again on the GPU, on copies, to see which elements it writes."""

from __future__ import annotations

from typing import Any

import torch
from triton.runtime.jit import JITFunction

from ...model.launch import Launch
from ...saved.contents import view_like, with_tensors


def rerun_on_gpu(launch: Launch) -> dict[str, torch.Tensor]:
    """Takes a launch whose tensors are on the host, and gives them as it leaves them."""
    copies: dict[Any, Any] = {}

    def uploaded(tensor: torch.Tensor) -> torch.Tensor:
        if (storage := tensor.untyped_storage()) not in copies:
            copies[storage] = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).cuda().untyped_storage()
        return view_like(tensor, copies[storage])

    on_gpu = with_tensors(launch, uploaded)
    options = {name: value for name, value in launch.options.items() if name in ("num_warps", "num_stages", "num_ctas")}
    JITFunction.run(launch.kernel, grid=launch.grid, warmup=False, **{**options, **on_gpu.args})
    return {name: tensor.cpu() for name, tensor in on_gpu.tensors().items()}
