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
    centered = x - tl.sum(x) / N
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
features = 96


def get_inputs():
    return [torch.rand(batch_size, tokens, features)]


def get_init_inputs():
    return [features]


if __name__ == "__main__":
    models = []
    for kind in (Model, ModelNew):
        torch.manual_seed(0)
        models.append(kind(*get_init_inputs()).to(DEVICE))
    inputs = [t.to(DEVICE) for t in get_inputs()]
    with torch.no_grad():
        ref, out = (model(*inputs) for model in models)
    torch.testing.assert_close(out, ref, rtol=1e-2, atol=1e-2)
