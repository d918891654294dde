import os

import torch
import torch.nn as nn
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def normalize_rows(x_ptr, y_ptr, N, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * N + cols, mask=cols < N, other=0.0).to(tl.float32).to(tl.float64)
    centered = tl.where(cols < N, x - tl.sum(x) / N, 0.0)
    var = tl.sum(centered * centered) / N
    tl.store(y_ptr + row * N + cols, (centered / tl.sqrt(var + 1e-5)).to(tl.float32), mask=cols < N)


def feature_norm(x):
    N = x.shape[-1]
    assert x.dtype in FLOATS and 0 < N <= 8192 and x.numel() // N < 2**31
    y = x.new_empty(x.shape)
    normalize_rows[(x.numel() // N,)](x.contiguous(), y, N, BLOCK=triton.next_power_of_2(N))
    return y


class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm = nn.LayerNorm(features, elementwise_affine=False)

    def forward(self, x):
        return self.norm(x)


class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.features = features

    def forward(self, x):
        assert x.shape[-1] == self.features
        return feature_norm(x)


batch_size = 3
tokens = 5
features = 128


def get_inputs():
    return [torch.rand(batch_size, tokens, features)]


def get_init_inputs():
    return [features]
