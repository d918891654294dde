import os

import torch
import torch.nn as nn
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def group_norm_kernel(x_ptr, w_ptr, b_ptr, y_ptr, C, L, groups, size, eps, BC: tl.constexpr, BL: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    first = pid % groups * size
    ch = first + tl.arange(0, BC)
    mine = ch < C
    base = (pid // groups * C + ch)[:, None] * L
    total = tl.zeros((BC, BL), tl.float64)
    for start in range(0, L, BL):
        pos = start + tl.arange(0, BL)[None, :]
        total += tl.load(x_ptr + base + pos, mask=mine[:, None] & (pos < L), other=0.0).to(tl.float64)
    mean = tl.sum(total) / size / L
    squares = tl.zeros((BC, BL), tl.float64)
    for start in range(0, L, BL):
        pos = start + tl.arange(0, BL)[None, :]
        live = mine[:, None] & (pos < L)
        d = tl.load(x_ptr + base + pos, mask=live, other=0.0).to(tl.float64) - mean
        squares += tl.where(live, d * d, 0.0)
    rstd = 1.0 / tl.sqrt(tl.sum(squares) / size / L + eps)
    w = tl.load(w_ptr + ch, mask=mine, other=0.0).to(tl.float64)[:, None]
    b = tl.load(b_ptr + ch, mask=mine, other=0.0).to(tl.float64)[:, None]
    for start in range(0, L, BL):
        pos = start + tl.arange(0, BL)[None, :]
        live = mine[:, None] & (pos < L)
        x = tl.load(x_ptr + base + pos, mask=live, other=0.0).to(tl.float64)
        tl.store(y_ptr + base + pos, ((x - mean) * rstd * w + b).to(tl.float32), mask=live)


class Model(nn.Module):
    def __init__(self, num_features, num_groups):
        super().__init__()
        self.gn = nn.GroupNorm(num_groups, num_features)

    def forward(self, x):
        return self.gn(x)


class ModelNew(nn.Module):
    def __init__(self, num_features, num_groups):
        super().__init__()
        self.gn = nn.GroupNorm(num_groups, num_features)

    def forward(self, x):
        gn, (N, C, H, W) = self.gn, x.shape
        size = C // gn.num_groups
        assert x.dtype in FLOATS and gn.num_channels == C and 0 < size <= 128 and H * W < 2**30
        y = x.new_empty(x.shape)
        if y.numel():
            group_norm_kernel[(N * gn.num_groups,)](
                x.contiguous(), gn.weight.contiguous(), gn.bias.contiguous(), y, C, H * W, gn.num_groups, size, gn.eps,
                BC=triton.next_power_of_2(size), BL=32,
            )
        return y


batch_size = 2
features = 12
num_groups = 4
height = 7
width = 9


def get_inputs():
    return [torch.randn(batch_size, features, height, width)]


def get_init_inputs():
    return [features, num_groups]


if __name__ == "__main__":
    models = []
    for kind in (Model, ModelNew):
        torch.manual_seed(0)
        models.append(kind(*get_init_inputs()).to(DEVICE))
    inputs = [t.to(DEVICE) for t in get_inputs()]
    with torch.no_grad():
        ref, out = (model(*inputs) for model in models)
    torch.testing.assert_close(out, ref, rtol=1e-2, atol=1e-2)
