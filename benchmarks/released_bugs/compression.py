"""The compression branch of flash-linear-attention's sparse attention: four kernels, forward and backward."""

import torch
from fla.ops.nsa.compression import parallel_nsa_compression

torch.manual_seed(0)
T, HEADS, K, V, BLOCK = 64, 16, 16, 256, 32
q = torch.randn(1, T, HEADS, K, device="cuda").requires_grad_()
k = torch.randn(1, T // BLOCK, 1, K, device="cuda").requires_grad_()
v = torch.randn(1, T // BLOCK, 1, V, device="cuda").requires_grad_()
up = torch.randn(1, T, HEADS, V, device="cuda")
seen = (torch.arange(T // BLOCK, device="cuda") < (torch.arange(T, device="cuda")[:, None] + 1) // BLOCK)[:, None]
scores = torch.einsum("bthk,bck->bthc", q, k[:, :, 0]) * K**-0.5
expected = torch.einsum("bthc,bcv->bthv", scores.masked_fill(~seen, -1e4).softmax(-1) * seen, v[:, :, 0])
out, _ = parallel_nsa_compression(q, k, v, BLOCK)
torch.testing.assert_close(out, expected, atol=2e-2, rtol=2e-2)
torch.testing.assert_close(torch.autograd.grad(out, v, up), torch.autograd.grad(expected, v, up), atol=0.2, rtol=2e-2)
