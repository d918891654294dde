import os

import torch
import torch.nn as nn
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def argmax_kernel(x_ptr, out_ptr, N, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    best = float("-inf")
    best_at = 0
    nan_at = 1 << 30
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * N + cols, mask=cols < N, other=float("-inf")).to(tl.float32)
        nan_at = tl.minimum(nan_at, tl.min(tl.where(x != x, cols, 1 << 30)))
        top, at = tl.max(tl.where(x != x, float("-inf"), x), 0, return_indices=True)
        best_at = tl.where(top >= best, start + at, best_at)
        best = tl.maximum(best, top)
    tl.store(out_ptr + row, tl.where(nan_at < N, nan_at, best_at))


class Model(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        return torch.argmax(x, dim=self.dim)


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        assert x.dim() > 0 and x.dtype in FLOATS and 0 < x.shape[self.dim] < 2**30
        x = x.movedim(self.dim, -1).contiguous()
        out = torch.empty(x.shape[:-1], dtype=torch.int64, device=x.device)
        argmax_kernel[(out.numel(),)](x, out, x.shape[-1], BLOCK=64)
        return out


batch_size = 3
dim1 = 150
dim2 = 5


def get_inputs():
    return [torch.randn(batch_size, dim1, dim2)]


def get_init_inputs():
    return [1]
