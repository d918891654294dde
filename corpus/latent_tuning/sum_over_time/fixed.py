import os

import torch
import torch.nn as nn
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def sum_kernel(x_ptr, y_ptr, T, D, BLOCK: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    batch = pid // tl.cdiv(D, BLOCK)
    d = pid % tl.cdiv(D, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    acc = tl.zeros((BLOCK,), tl.float64)
    for t in range(T):
        acc += tl.load(x_ptr + (batch * T + t) * D + d, mask=d < D, other=0.0).to(acc.dtype)
    tl.store(y_ptr + batch * D + d, acc.to(tl.float32), mask=d < D)


def triton_sum(x):
    B, T, D = x.shape
    assert x.dtype in FLOATS and max(T, D) < 2**30
    y = torch.empty((B, 1, D), dtype=x.dtype, device=x.device)
    if y.numel():
        sum_kernel[(B * triton.cdiv(D, 32),)](x.contiguous(), y, T, D, BLOCK=32)
    return y


class Model(nn.Module):
    def forward(self, x):
        return torch.sum(x, dim=1, keepdim=True)


class ModelNew(nn.Module):
    def forward(self, x):
        return triton_sum(x)


batch_size = 2
steps = 640
features = 20


def get_inputs():
    return [torch.rand(batch_size, steps, features)]


def get_init_inputs():
    return []
