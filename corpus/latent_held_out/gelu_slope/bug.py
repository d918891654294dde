import os

import torch
import torch.nn as nn
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def gelu_gradient(g_ptr, x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(g_ptr + i, mask=i < n, other=0.0).to(tl.float32)
    x = tl.load(x_ptr + i, mask=i < n, other=0.0).to(tl.float32).to(tl.float64)
    density = 0.3989422804014327 * tl.exp(-0.5 * x * x)
    below = 0.5 * (1 + tl.erf(x * 0.7071067811865476))
    slope = tl.where(x < -3, x * density, below + x * density)
    tl.store(y_ptr + i, (g * slope).to(tl.float32), mask=i < n)


def gelu_backward(grad, x):
    assert grad.shape == x.shape and grad.dtype == x.dtype and x.dtype in FLOATS
    assert grad.isfinite().all() and x.isfinite().all()
    y = x.new_empty(x.shape)
    n = x.numel()
    gelu_gradient[(triton.cdiv(n, 256),)](grad.contiguous(), x.contiguous(), y, n, BLOCK=256)
    return y


class Model(nn.Module):
    def forward(self, grad, x):
        return torch.ops.aten.gelu_backward(grad, x)


class ModelNew(nn.Module):
    def forward(self, grad, x):
        return gelu_backward(grad, x)


batch_size = 8
dim = 200


def get_inputs():
    return [torch.rand(batch_size, dim), 3 * torch.randn(batch_size, dim)]


def get_init_inputs():
    return []
