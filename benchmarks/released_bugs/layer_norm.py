"""Liger's layer norm, forward and backward, on rows whose width is no power of two."""

import torch
from liger_kernel.ops.layer_norm import LigerLayerNormFunction

torch.manual_seed(0)
rows, width = 12, 48
x = (torch.randn(rows, width, device="cuda") + 1).requires_grad_()
weight, bias = (torch.randn(width, device="cuda").requires_grad_() for _ in range(2))
up = torch.randn(rows, width, device="cuda")
expected = torch.nn.functional.layer_norm(x, (width,), weight, bias, 1e-6)
gradients = torch.autograd.grad(expected, (x, weight, bias), up)
out = LigerLayerNormFunction.apply(x, weight, bias, 1e-6)
torch.testing.assert_close(out, expected, atol=1e-4, rtol=1e-4)
torch.testing.assert_close(torch.autograd.grad(out, (x, weight, bias), up), gradients, atol=1e-4, rtol=1e-4)
