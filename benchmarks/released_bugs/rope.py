"""Liger's rotary embedding, for sequences that each have their own positions."""

import torch
from liger_kernel.ops.rope import LigerRopeFunction


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]


torch.manual_seed(0)
B, H, T, D = 3, 2, 10, 16
q, k = torch.randn(B, H, T, D, device="cuda"), torch.randn(B, H, T, D, device="cuda")
positions = torch.randint(0, 100, (B, T), device="cuda")
angles = (positions[..., None] * 10000 ** -(torch.arange(0, D, 2, device="cuda") / D)).repeat(1, 1, 2)
cos, sin = angles.cos(), angles.sin()
expected = rotated(q, cos, sin), rotated(k, cos, sin)
torch.testing.assert_close(LigerRopeFunction.apply(q, k, cos, sin), expected, atol=1e-4, rtol=1e-4)
